"""Reviews: their recipes, and TOFU's studies on them.

The ``quick`` settings are the winners of the "review-tuning" study, on food to service,
which tunes the methods of the paper's Table 2. Other pairs use them unchanged.
"""

from collections.abc import Iterator
from dataclasses import replace

from modellens import data
from modellens._names import Profile
from modellens.benchmarks import transfer
from modellens.benchmarks.base import Recipes, Study, Trial, varied
from modellens.benchmarks.transfer import HIGH_DECAY, LOW_DECAY, TABLE_2, WITH_PI
from modellens.data import Task
from modellens.methods import PI
from modellens.models import text_cnn, tofu_text_cnn
from modellens.training import Settings

PAIRS = (
    ("food", "service"),
    ("service", "food"),
    ("service", "ambiance"),
    ("ambiance", "food"),
)


def quick(task: Task) -> Recipes:
    """Return the tuned recipes, for the small text network."""
    recipes = transfer.untuned(task, text_cnn, steps=300, batch_size=64, **HIGH_DECAY)
    # A token is learned within a few steps, and the words soon after.
    brief = Settings(steps=20, batch_size=64, lr=3e-3, checks=1)
    learner = PI(classifiers=brief, settings=replace(brief, steps=300))
    recipes = varied(recipes, {name: {"learner": learner} for name in WITH_PI})
    tofu = {"classifiers": brief, "embedding": replace(brief, steps=100, batch_size=8)}
    return varied(recipes, {"tofu": tofu, "reuse-pi": LOW_DECAY})


FAMILY = transfer.family(quick, tofu_text_cnn, lr=1e-3, weight_decay=0.001)


def tuning(profile: Profile) -> Iterator[Trial]:
    """Search the grids of Table 2's methods on reviews, food to service."""
    return transfer.grid(FAMILY, data.reviews(*PAIRS[0], profile=profile), TABLE_2)


def main_table(profile: Profile) -> Iterator[Trial]:
    """TOFU's Table 2 on four pairs of aspects of CEBaB, a stand-in for BeerReview."""
    for pair in PAIRS:
        yield from FAMILY.trials(data.reviews(*pair, profile=profile), TABLE_2)


STUDIES = {
    "review-tuning": Study(tuning, seeds=(0,), split="dev"),
    "reviews": Study(main_table),
}
