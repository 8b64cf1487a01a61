"""Getting batches to the device, without making it wait."""

import torch
from torch import Tensor

from modellens._runtime import send
from modellens.data import Batch, GroupedData
from modellens.data.inputs import Inputs, as_floats

#: The share of a GPU's free memory that one split may take.
SHARE = 0.25


class Feed:
    """Reads a split's batches. On a GPU it keeps the inputs there, if they fit.

    A ``Dataset`` is always read anew, since it may distort its items at random.
    """

    def __init__(self, data: GroupedData, device: torch.device) -> None:
        self.data, self.device = data, device
        self.resident: dict[str, Tensor] = {}
        parts = {k: v for k, v in {"x": data.x, "copies": data.copies}.items() if v}
        sizes = (len(v) * v.raw(slice(1)).nbytes for v in parts.values())
        if data.x.fixed and sum(sizes) <= room(device):
            self.resident = {k: _moved(v, device) for k, v in parts.items()}

    def __call__(self, index: Tensor) -> Batch:
        """Return the examples at some row numbers, on the device."""
        if not self.resident:
            return self.data.batch(index).to(self.device)
        y, z = self.data.y[index], self.data.z[index]
        codes = torch.stack([y, z, y * self.data.n_subgroups + z, index])
        y, z, group, index = send(codes, self.device)
        inputs = {k: as_floats(v[index]) for k, v in self.resident.items()}
        return Batch(y=y, z=z, group=group, index=index, **inputs)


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
