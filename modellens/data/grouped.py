"""Examples with their classes and subgroups."""

import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from modellens._digests import digest
from modellens._labels import (
    Column,
    Names,
    as_array,
    check_groups,
    check_lengths,
    encode,
)
from modellens._names import check_name, look_up
from modellens._runtime import generator, send
from modellens.data.inputs import DatasetStore, Index, Inputs


@dataclass(frozen=True)
class Batch:
    """What one step of training sees."""

    x: Tensor  #: inputs, ``(n, ...)``
    y: Tensor  #: class codes, ``(n,)``
    z: Tensor  #: subgroup codes, all 0 where there are no subgroups
    group: Tensor  #: one code for each pair of class and subgroup
    index: Tensor  #: each example's row in its data
    copies: Tensor | None = None  #: stored translations, ``(n, k, ...)``

    def to(self, device: torch.device) -> "Batch":
        """Move every tensor to a device."""
        if self.x.device == device:
            return self
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        moved = {k: send(v, device) for k, v in parts.items() if v is not None}
        return Batch(**moved)


class GroupedData:
    """One split of a data set: inputs, labels and, if known, subgroups.

    A *group* is a pair of class and subgroup. Every such pair exists, but may be
    empty, so classes need not share their subgroups. Indexing selects examples,
    and like every other method here it returns new data.

    Args:
        x: An array or tensor with one row an example. Images are ``(n, channels,
            height, width)``, either 8-bit or floats in [0, 1].
        labels: Each example's class, as a name or a number.
        subgroups: Each example's subgroup, if known.
        class_names: All classes, in order. Default: the sorted labels.
        subgroup_names: All subgroups, in order. Default: the sorted subgroups.
        attributes: Further named columns, which `regroup` can turn into subgroups.
        counterparts: Each example as it truly looks in every subgroup,
            ``(n, subgroups, ...)``.
        masks: Where in each image the object is, ``(n, 1, height, width)``.

    Example:
        >>> x = torch.zeros(3, 1, 8, 8)
        >>> data = GroupedData(x, ["dog", "cat", "dog"], ["in", "in", "out"])
        >>> data.class_names, data.y.tolist(), data.counts.tolist()
        (('cat', 'dog'), [1, 0, 1], [[1, 0], [1, 1]])
    """

    x: Inputs  #: the inputs; ``data.x[:8]`` is a tensor
    y: Tensor  #: positions in `class_names`
    z: Tensor  #: positions in `subgroup_names`; all 0 where there are none
    class_names: Names
    subgroup_names: Names  #: empty where subgroups are unknown
    counterparts: Inputs | None
    masks: Inputs | None
    copies: Inputs | None  #: translations stored by `with_copies`

    def __init__(
        self,
        x: Any,
        labels: Column,
        subgroups: Column | None = None,
        *,
        class_names: Sequence[Hashable] | None = None,
        subgroup_names: Sequence[Hashable] | None = None,
        attributes: Mapping[str, Column] | None = None,
        counterparts: Any | None = None,
        masks: Any | None = None,
    ) -> None:
        self.attributes = {k: as_array(v) for k, v in (attributes or {}).items()}
        check_lengths(
            x=x,
            labels=labels,
            subgroups=subgroups,
            counterparts=counterparts,
            masks=masks,
            **{f"attribute {name!r}": v for name, v in self.attributes.items()},
        )
        self.x = Inputs.of(x)
        y, self.class_names = encode("label", labels, class_names)
        self.y = torch.from_numpy(y).long()
        self.z, self.subgroup_names = torch.zeros_like(self.y), ()
        if subgroups is not None:
            z, self.subgroup_names = encode("subgroup", subgroups, subgroup_names)
            self.z = torch.from_numpy(z).long()
        check_groups(self.class_names, self.subgroup_names)
        self.counterparts = None if counterparts is None else Inputs.of(counterparts)
        self.masks = None if masks is None else Inputs.of(masks)
        self.copies = None

    @classmethod
    def from_dataset(
        cls,
        dataset: Any,
        labels: Column | None = None,
        subgroups: Column | None = None,
    ) -> "GroupedData":
        """Wrap a ``Dataset`` of ``(x, label)`` or ``(x, label, subgroup)`` items.

        Inputs are read when they are needed. Give ``labels`` (and ``subgroups``) to
        save the pass over the data that collects them.
        """
        if labels is None:
            items = [dataset[i][1:] for i in range(len(dataset))]
            labels, *rest = (np.array(column) for column in zip(*items, strict=True))
            if subgroups is None and rest:
                subgroups = rest[0]
        return cls(Inputs(DatasetStore(dataset)), labels, subgroups)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Index) -> "GroupedData":
        rows = torch.arange(len(self))[index].reshape(-1)
        return self._replace(
            x=self.x.take(rows),
            y=self.y[rows],
            z=self.z[rows],
            attributes={k: v[rows.numpy()] for k, v in self.attributes.items()},
            counterparts=self.counterparts.take(rows) if self.counterparts else None,
            masks=self.masks.take(rows) if self.masks else None,
            copies=self.copies.take(rows) if self.copies else None,
        )

    def __repr__(self) -> str:
        return f"GroupedData of {len(self)} examples\n{self.count_table()}"

    @property
    def labels(self) -> NDArray[Any]:
        """Each example's class, by name."""
        return as_array(self.class_names)[self.y.numpy()]

    @property
    def subgroups(self) -> NDArray[Any] | None:
        """Each example's subgroup by name, or ``None`` where they are unknown."""
        names = as_array(self.subgroup_names)
        return names[self.z.numpy()] if self.has_subgroups else None

    @property
    def has_subgroups(self) -> bool:
        """Whether the examples' subgroups are known."""
        return bool(self.subgroup_names)

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return len(self.class_names)

    @property
    def n_subgroups(self) -> int:
        """The number of subgroups. Where they are unknown, each class is one."""
        return max(1, len(self.subgroup_names))

    @property
    def group(self) -> Tensor:
        """Each example's group, as its position in ``counts.flatten()``."""
        return self.y * self.n_subgroups + self.z

    @property
    def counts(self) -> Tensor:
        """The size of each group, ``(classes, subgroups)``."""
        sizes = self.group.bincount(minlength=self.n_classes * self.n_subgroups)
        return sizes.view(self.n_classes, self.n_subgroups)

    @property
    def fingerprint(self) -> str:
        """A digest of everything that training can see."""
        stored = (each and each.fingerprint for each in (self.x, self.counterparts))
        return digest(stored, self.y, self.z)

    def count_table(self) -> pd.DataFrame:
        """Return `counts` with the names of the classes and subgroups."""
        return pd.DataFrame(
            self.counts.numpy(),
            index=pd.Index(self.class_names, name="label"),
            columns=pd.Index(self.subgroup_names or ["all"], name="subgroup"),
        )

    def group_rows(self) -> list[Tensor]:
        """Return the row numbers of each group that has examples."""
        ordered = self.group.argsort(stable=True)
        return [r for r in ordered.split(self.counts.flatten().tolist()) if len(r)]

    def batch(self, index: Tensor) -> Batch:
        """Read the examples at some row numbers."""
        y, z = self.y[index], self.z[index]
        copies = self.copies[index] if self.copies else None
        return Batch(self.x[index], y, z, y * self.n_subgroups + z, index, copies)

    def batches(self, size: int) -> Iterator[Batch]:
        """Read all examples in order."""
        return map(self.batch, torch.arange(len(self)).split(size))

    def where(
        self, *, label: Hashable | None = None, subgroup: Hashable | None = None
    ) -> "GroupedData":
        """Select one class, one subgroup or one group, by name."""
        keep = torch.ones(len(self), dtype=torch.bool)
        if label is not None:
            check_name("class", label, self.class_names)
            keep &= self.y == self.class_names.index(label)
        if subgroup is not None:
            check_name("subgroup", subgroup, self.subgroup_names)
            keep &= self.z == self.subgroup_names.index(subgroup)
        return self[keep]

    def balanced(self, size: int | None = None, *, seed: int = 0) -> "GroupedData":
        """Draw equally many examples from each group that has any.

        That number is the size of the smallest group, or ``size`` if it is less.
        """
        groups = self.group_rows()
        smallest = min(map(len, groups))
        size = smallest if size is None else min(size, smallest)
        rng = generator(seed, "balanced")
        picks = [g[torch.randperm(len(g), generator=rng)[:size]] for g in groups]
        return self[torch.cat(picks)]

    def shuffled(self, *, seed: int = 0) -> "GroupedData":
        """Put the examples in a random order."""
        return self[torch.randperm(len(self), generator=generator(seed, "shuffled"))]

    def regroup(
        self, subgroups: str | Column, names: Sequence[Hashable] | None = None
    ) -> "GroupedData":
        """Replace the subgroups by a named attribute, or by a new column.

        Counterparts and copies belong to the old subgroups, and are dropped.
        """
        if isinstance(subgroups, str):
            subgroups = look_up("attribute", subgroups, self.attributes)
        check_lengths(data=self, subgroups=subgroups)
        z, names = encode("subgroup", subgroups, names)
        return self._replace(
            z=torch.from_numpy(z).long(),
            subgroup_names=names,
            counterparts=None,
            copies=None,
        )

    def hide_annotations(self, *, keep_subgroups: bool = False) -> "GroupedData":
        """Remove everything but the inputs and labels, and the subgroups if asked."""
        bare = self._replace(attributes={}, counterparts=None, masks=None, copies=None)
        if keep_subgroups:
            return bare
        return bare._replace(z=torch.zeros_like(self.z), subgroup_names=())

    def with_inputs(self, x: Any) -> "GroupedData":
        """Replace the inputs, say by their features. Drops counterparts and copies."""
        check_lengths(data=self, x=x)
        return self._replace(x=Inputs.of(x), counterparts=None, copies=None)

    def with_copies(self, copies: Any) -> "GroupedData":
        """Store translations, ``(n, k, ...)``, which every batch then carries."""
        check_lengths(data=self, copies=copies)
        return self._replace(copies=Inputs.of(copies))

    def _replace(self, **changes: Any) -> "GroupedData":
        new = copy.copy(self)
        vars(new).update(changes)
        return new
