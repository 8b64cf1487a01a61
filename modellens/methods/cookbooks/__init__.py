"""Methods by name, with settings chosen for each task and profile."""

from modellens._names import PROFILES, Profile, check_name, look_up
from modellens.data import Task
from modellens.methods.cookbooks import digits, transfer
from modellens.methods.cookbooks.base import Recipe

__all__ = ["Recipe", "recipe", "recipes"]


def recipes(task: Task, *, profile: Profile | None = None) -> dict[str, Recipe]:
    """Return every named recipe for a task. The profile defaults to the task's.

    A task of your own gets the recipes of the book's task that is most like it.
    """
    profile = profile or task.profile
    check_name("profile", profile, PROFILES)
    if not task.sources:
        return digits.cookbook(profile)
    if task.name == "zigzag-transfer":
        return transfer.zigzags(task, profile)
    is_text = len(task.train.x.shape) == 3
    return (transfer.text if is_text else transfer.colours)(task, profile)


def recipe(name: str, task: Task, *, profile: Profile | None = None) -> Recipe:
    """Return the recipe that a method's name stands for on a task."""
    return look_up("method", name, recipes(task, profile=profile))
