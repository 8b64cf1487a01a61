"""Methods by name, with settings chosen for each task and profile."""

from collections.abc import Callable

from modellens._names import PROFILES, Profile, check_name, look_up
from modellens.data import Task
from modellens.methods.cookbooks import digits
from modellens.methods.cookbooks.base import Recipe

__all__ = ["Recipe", "recipe", "recipes"]

#: Tasks that are not listed, such as a user's own, get the recipes for digits.
COOKBOOKS: dict[str, Callable[[Profile], dict[str, Recipe]]] = {
    "mnist-correlation": digits.cookbook,
    "mnist-three-subgroups": digits.cookbook,
}


def recipes(task: Task, *, profile: Profile | None = None) -> dict[str, Recipe]:
    """Return every named recipe for a task. The profile defaults to the task's."""
    profile = profile or task.profile
    check_name("profile", profile, PROFILES)
    return COOKBOOKS.get(task.name, digits.cookbook)(profile)


def recipe(name: str, task: Task, *, profile: Profile | None = None) -> Recipe:
    """Return the recipe that a method's name stands for on a task."""
    return look_up("method", name, recipes(task, profile=profile))
