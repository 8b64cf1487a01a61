"""Methods by name, with settings chosen for each task and profile."""

from collections.abc import Callable
from functools import partial

from modellens._names import PROFILES, Profile, check_name, look_up
from modellens.data import Task
from modellens.methods.cookbooks import digits, photos, transfer
from modellens.methods.cookbooks.base import Recipe

__all__ = ["Recipe", "recipe", "recipes"]

_BY_NAME: dict[str, Callable[[Task, Profile], dict[str, Recipe]]] = {
    "zigzag-transfer": transfer.zigzags,
    # With only three colours, the paper's number of clusters will do.
    "multi-source-mnist": partial(transfer.colours, clusters=2),
    "waterbirds": photos.birds,
    "skin-lesions": photos.lesions,
    "celeba": photos.faces,
}


def recipes(task: Task, *, profile: Profile | None = None) -> dict[str, Recipe]:
    """Return every named recipe for a task. The profile defaults to the task's.

    A task of your own gets the recipes of the book's task that is most like it.
    """
    profile = profile or task.profile
    check_name("profile", profile, PROFILES)
    if task.name in _BY_NAME:
        return _BY_NAME[task.name](task, profile)
    if task.sources and task.name.startswith(("birds-", "celeba-")):
        return photos.with_sources(task, profile)
    if not task.sources:
        return digits.cookbook(profile)
    is_text = len(task.train.x.shape) == 3
    return (transfer.text if is_text else transfer.colours)(task, profile)


def recipe(name: str, task: Task, *, profile: Profile | None = None) -> Recipe:
    """Return the recipe that a method's name stands for on a task."""
    return look_up("method", name, recipes(task, profile=profile))
