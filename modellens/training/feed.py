"""Getting batches to the device, without making it wait."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from modellens._runtime import send
from modellens.data import Batch, GroupedData
from modellens.data.inputs import Inputs, as_floats

#: The share of a GPU's free memory that one split may take.
SHARE = 0.25


class Feed:
    """Reads a split's batches. On a GPU it keeps the inputs there, if they fit.

    If they do not, a thread reads each batch while the GPU works on the one before. A
    ``Dataset`` is always read within its step, since it may draw random numbers.
    """

    def __init__(self, data: GroupedData, device: torch.device) -> None:
        self.data, self.device = data, device
        self.resident: dict[str, Tensor] = {}
        self.parts = {
            k: v for k, v in {"x": data.x, "copies": data.copies}.items() if v
        }
        self.reader: ThreadPoolExecutor | None = None
        self.ahead: tuple[Tensor, Future[dict[str, Tensor]]] | None = None
        if device.type != "cpu" and all(v.fixed for v in self.parts.values()):
            self.reader = ThreadPoolExecutor(1)  # which starts with its first job
        sizes = (len(v) * v.raw(slice(1)).nbytes for v in self.parts.values())
        if data.x.fixed and sum(sizes) <= room(device):
            self.resident = {k: _moved(v, device) for k, v in self.parts.items()}

    def step(self, sampler: Callable[[int], Tensor], number: int) -> Batch:
        """Return the batch of a step, and start to read that of the next."""
        batch = self(sampler(number))
        if self.reader and not self.resident:
            upcoming = sampler(number + 1)
            self.ahead = upcoming, self.reader.submit(self._read, upcoming)
        return batch

    def __call__(self, index: Tensor) -> Batch:
        """Return the examples at some row numbers, on the device."""
        if not (self.resident or self.reader):
            return self.data.batch(index).to(self.device)
        y, z = self.data.y[index], self.data.z[index]
        codes = torch.stack([y, z, y * self.data.n_subgroups + z, index])
        y, z, group, rows = send(codes, self.device)
        if self.resident:
            raw = {k: v[rows] for k, v in self.resident.items()}
        elif self.ahead and torch.equal(self.ahead[0], index):
            raw = self.ahead[1].result()
        else:
            raw = self._read(index)
        inputs = {k: as_floats(send(v, self.device)) for k, v in raw.items()}
        return Batch(y=y, z=z, group=group, index=rows, **inputs)

    def _read(self, index: Tensor) -> dict[str, Tensor]:
        """Read rows as they are stored: bytes travel four times as fast as floats."""
        raw = {k: v.raw(index) for k, v in self.parts.items()}
        pinned = self.device.type == "cuda"  # only then can a copy overlap other work
        return {k: v.pin_memory() if pinned else v for k, v in raw.items()}


def room(device: torch.device) -> float:
    """Return how many bytes of data may stay on a device."""
    return SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def _moved(inputs: Inputs, device: torch.device) -> Tensor:
    """Copy inputs over a batch at a time, so that the host never holds them all."""
    first = inputs.raw(slice(1))
    moved = first.new_empty((len(inputs), *first.shape[1:]), device=device)
    for start in range(0, len(inputs), inputs.batch_size):
        rows = slice(start, start + inputs.batch_size)
        moved[rows] = inputs.raw(rows).to(device)
    return moved
