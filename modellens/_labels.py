"""Labels as users give them, turned into integer codes and back."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Names = tuple[Hashable, ...]
Column = Any  # a list, NumPy array, pandas Series or tensor with one value a row
MOST_GROUPS = 100_000


def as_array(values: Column) -> NDArray[Any]:
    """Convert a column to NumPy without turning a list's numbers into text."""
    if hasattr(values, "detach"):  # a tensor, which may be on another device
        values = values.detach().cpu()
    if isinstance(values, list | tuple) and np.ndim(values) == 1:
        values = pd.Series(values)
    return np.asarray(values)


def encode(
    what: str, values: Column, names: Sequence[Hashable] | None = None
) -> tuple[NDArray[np.intp], Names]:
    """Return each value's position among the names, and the names.

    Without ``names``, they are the distinct values in sorted order.
    """
    values = as_array(values)
    if values.ndim != 1:
        raise ValueError(
            f"Expected one {what} a row, but got an array of shape {values.shape}. "
            "An example belongs to one class and one subgroup: they cannot overlap."
        )
    codes, found = _factorize(values)
    if (codes < 0).any():
        raise ValueError(f"The {what} is missing in {name_rows(codes < 0)}.")
    if names is None:
        return codes, tuple(found.tolist())
    position = {name: i for i, name in enumerate(names)}
    if unknown := [name for name in found.tolist() if name not in position]:
        raise ValueError(f"The {what} {unknown[0]!r} is not one of {list(names)}.")
    lookup = np.array([position[name] for name in found.tolist()], dtype=np.intp)
    return lookup[codes], tuple(names)


def _factorize(values: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Return codes, and the sorted values. Small whole numbers need no hashing."""
    if (
        values.dtype.kind != "i"
        or not len(values)
        or not 0 <= values.min() <= values.max() < 10_000
    ):
        return pd.factorize(values, sort=True)
    present = np.bincount(values) > 0
    codes = values.astype(np.intp) if present.all() else (present.cumsum() - 1)[values]
    return codes, np.flatnonzero(present)


def listed(items: Column, most: int = 5) -> str:
    """Name the first few of some items, for a message."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def name_rows(mask: Column) -> str:
    """Name the first few rows where a mask is true, for an error message."""
    rows = np.flatnonzero(as_array(mask))
    return f"{'row' if len(rows) == 1 else 'rows'} {listed(rows)} (counting from 0)"


def check_groups(classes: Names, subgroups: Names) -> None:
    """Refuse more groups than anybody can have meant."""
    if len(classes) * len(subgroups) > MOST_GROUPS:
        raise ValueError(
            f"{len(classes):,} classes and {len(subgroups):,} subgroups make more than "
            f"{MOST_GROUPS:,} groups. Is one of them a column of ids or measurements?"
        )


def check_lengths(**columns: Column) -> None:
    """Refuse columns of different lengths. ``None`` stands for an absent one."""
    lengths = {name: len(c) for name, c in columns.items() if c is not None}
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{name} has {n}" for name, n in lengths.items())
        raise ValueError(f"Every column needs one entry an example, but {sizes}.")
