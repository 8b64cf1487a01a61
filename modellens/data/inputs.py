"""Inputs kept compactly, and decoded one batch at a time."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from modellens._labels import name_rows

Index = int | slice | Sequence[int] | NDArray[Any] | Tensor


class Store(Protocol):
    """Anything that returns a stack of rows for a tensor of row numbers."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Tensor, /) -> Tensor: ...


class Inputs:
    """Rows of a store, read like a tensor: ``inputs[:8]``, ``inputs[index]``.

    8-bit images come out as floats in [0, 1], other floats as float32, and other
    integers (token ids) as they are.
    """

    def __init__(self, store: Store, rows: Tensor | None = None) -> None:
        self._store = store
        self._rows = torch.arange(len(store)) if rows is None else rows

    @classmethod
    def of(cls, values: Any) -> "Inputs":
        """Wrap an array or tensor, after checking that its values are finite."""
        if isinstance(values, Inputs):
            return values
        if not isinstance(values, Tensor):
            values = torch.from_numpy(np.require(values, requirements=["C", "W"]))
        values = values.detach().cpu()
        if values.is_floating_point() and len(values):
            broken = ~values.isfinite().reshape(len(values), -1).all(1)
            if broken.any():
                raise ValueError(f"The input is not finite in {name_rows(broken)}.")
        return cls(values)

    @classmethod
    def join(cls, parts: Sequence["Inputs"]) -> "Inputs":
        """Put inputs end to end, without reading them."""
        if len({part.shape[1:] for part in parts}) > 1:
            shapes = ", ".join(str(part.shape[1:]) for part in parts)
            raise ValueError(f"Inputs should have one shape, but they have {shapes}.")
        return cls(JoinedStore(parts))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Index) -> Tensor:
        rows = self._rows[index]
        values = self._store[rows.reshape(-1)]
        if values.dtype == torch.uint8:
            values = values / 255
        elif values.is_floating_point():
            values = values.float()
        return values.reshape(*rows.shape, *values.shape[1:])

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows, then the shape of one."""
        return (len(self), *self[0].shape)

    def take(self, index: Index) -> "Inputs":
        """Select rows without reading them."""
        return Inputs(self._store, self._rows[index])


class JoinedStore:
    """The rows of several inputs, one after the other."""

    def __init__(self, parts: Sequence[Inputs]) -> None:
        self.parts = parts
        self.starts = torch.tensor([0, *map(len, parts)]).cumsum(0)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, rows: Tensor) -> Tensor:
        owner = torch.bucketize(rows, self.starts, right=True) - 1
        within = rows - self.starts[owner]
        values = torch.cat([self.parts[i][within[owner == i]] for i in owner.unique()])
        if (owner.diff() >= 0).all():  # as in a batch that was dealt pile by pile
            return values
        return values[owner.argsort(stable=True).argsort()]


class DatasetStore:
    """The first element of each item of a map-style PyTorch ``Dataset``."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return torch.stack([torch.as_tensor(self.dataset[i][0]) for i in rows.tolist()])
