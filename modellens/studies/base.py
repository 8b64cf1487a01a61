"""What a study is made of."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from modellens._names import Profile
from modellens.data import Task
from modellens.experiments import Measure, Split
from modellens.methods import Recipe
from modellens.methods.cookbooks import digits


@dataclass(frozen=True)
class Trial:
    """One recipe on one task, to be run with every seed."""

    task: Task
    method: str
    recipe: Recipe
    #: Further columns, which say what sets this trial apart from the others.
    notes: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    """Trials, with seeds that were fixed before any of them ran."""

    trials: Callable[[Profile], Iterator[Trial]]
    seeds: tuple[int, ...] = (0, 1, 2)
    split: Split = "test"
    #: Takes further measurements of each trained model.
    measure: Measure | None = None


def short(recipe: Recipe) -> Recipe:
    """Cut a ``quick`` recipe to 500 steps, so that a sweep takes minutes.

    That gives the method's best recipe of that length in the "tuning" study. Recipes
    of the other profiles stay whole.
    """
    if recipe.settings.steps not in digits.CHECKS:
        return recipe
    return replace(recipe, settings=digits.resize(recipe.settings, 500))
