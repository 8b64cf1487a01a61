"""What a study is made of."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from modellens._names import Profile
from modellens.experiments import Measure, Split, Trial
from modellens.methods import Recipe
from modellens.methods.cookbooks import digits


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
