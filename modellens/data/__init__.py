"""Data with subgroups, and the tasks that the book uses."""

from collections.abc import Callable
from typing import Any

from modellens._names import Profile, look_up
from modellens.data.correlation import mnist_correlation, mnist_three_subgroups
from modellens.data.grouped import Batch, GroupedData
from modellens.data.task import Card, Task

__all__ = [
    "Batch",
    "Card",
    "GroupedData",
    "Task",
    "load",
    "mnist_correlation",
    "mnist_three_subgroups",
]

TASKS: dict[str, Callable[..., Task]] = {
    "mnist-correlation": mnist_correlation,
    "mnist-three-subgroups": mnist_three_subgroups,
}


def load(name: str, *, profile: Profile = "quick", **parameters: Any) -> Task:
    """Build a task by name. ``parameters`` go to the function that builds it."""
    return look_up("data set", name, TASKS)(profile=profile, **parameters)
