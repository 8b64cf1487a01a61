"""Data with subgroups, and the tasks that the book uses."""

from collections.abc import Callable
from functools import partial
from itertools import permutations
from typing import Any

from modellens._names import Profile, look_up
from modellens.data.colours import colored_mnist, multi_source_mnist
from modellens.data.correlation import (
    mnist_correlation,
    mnist_three_subgroups,
    zigzag_transfer,
)
from modellens.data.grouped import Batch, GroupedData
from modellens.data.task import Card, Task
from modellens.data.text import ASK2ME, ASPECTS, BEER, ask2me, beer_review, reviews

__all__ = [
    "Batch",
    "Card",
    "GroupedData",
    "Task",
    "ask2me",
    "beer_review",
    "colored_mnist",
    "load",
    "mnist_correlation",
    "mnist_three_subgroups",
    "multi_source_mnist",
    "reviews",
    "zigzag_transfer",
]

TASKS: dict[str, Callable[..., Task]] = {
    "mnist-correlation": mnist_correlation,
    "mnist-three-subgroups": mnist_three_subgroups,
    "zigzag-transfer": zigzag_transfer,
    "multi-source-mnist": multi_source_mnist,
}
# These are named for their source, then their target.
_PAIRED: dict[str, tuple[Callable[..., Task], tuple[str, ...]]] = {
    "colored-mnist": (colored_mnist, ("odd", "even")),
    "reviews": (reviews, ASPECTS),
    "beer-review": (beer_review, BEER),
    "ask2me": (ask2me, ASK2ME),
}
TASKS |= {
    f"{name}-{source}-{target}": partial(build, source=source, target=target)
    for name, (build, tasks) in _PAIRED.items()
    for source, target in permutations(tasks, 2)
}


def load(name: str, *, profile: Profile = "quick", **parameters: Any) -> Task:
    """Build a task by name. ``parameters`` go to the function that builds it."""
    return look_up("data set", name, TASKS)(profile=profile, **parameters)
