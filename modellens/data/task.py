"""A task: its splits, and a card that says what they are."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from modellens._names import Profile
from modellens.data.grouped import GroupedData


@dataclass(frozen=True, kw_only=True)
class Card:
    """Where a task's data comes from, and what a result on it can claim."""

    #: A *benchmark* is the data of a paper. A *sample* is part of one, and a
    #: *stand-in* is other data built to pose the same problem.
    kind: Literal["benchmark", "sample", "stand-in"]
    source: str
    terms: str
    #: The arguments that the data was built with.
    parameters: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, repr=False)
class Task:
    """The splits of one classification problem. Printing it shows its card."""

    name: str
    train: GroupedData
    val: GroupedData
    test: GroupedData
    #: Examples in no other split, for choosing settings without the test split.
    dev: GroupedData | None = None
    #: Other tasks that share this one's shortcut. Their subgroups are *environments*,
    #: between which the shortcut's strength differs.
    sources: tuple[GroupedData, ...] = ()
    card: Card | None = None
    #: The size that the task was built at, and that its recipes default to.
    profile: Profile = "quick"

    def count_table(self) -> pd.DataFrame:
        """Return the size of every group in every split."""
        splits = {name: getattr(self, name) for name in ("train", "val", "test", "dev")}
        sizes = {k: v.count_table().stack() for k, v in splits.items() if v is not None}
        return pd.DataFrame(sizes).astype("Int64")

    def __repr__(self) -> str:
        lines = [self.name]
        if card := self.card:
            parameters = ", ".join(f"{k}={v}" for k, v in card.parameters.items())
            lines = [
                f"{self.name} ({card.kind}; {parameters})",
                f"From: {card.source}",
                f"Terms: {card.terms}",
            ]
        for source in self.sources:
            sizes = source.count_table().sum().items()
            lines.append(
                f"Source task: classes {', '.join(map(str, source.class_names))}; "
                f"environments {', '.join(f'{name} ({n})' for name, n in sizes)}"
            )
        return "\n".join([*lines, "", self.count_table().to_string()])
