"""TOFU's two bird tasks: their recipes and study."""

from collections.abc import Iterator
from dataclasses import replace

from modellens import data
from modellens._names import Profile
from modellens.benchmarks import photos
from modellens.benchmarks.base import Recipes, Study, Trial, varied
from modellens.benchmarks.transfer import TABLE_2, WITH_PI
from modellens.data import Task
from modellens.methods.discovering import BRIEF


def quick(task: Task) -> Recipes:
    """Return TOFU and its rivals, with first stages that suit birds."""
    # Trained for longer, a classifier of so few birds stops following the place.
    brief = {"classifiers.steps": 5}
    embedding = replace(BRIEF, steps=300, batch_size=32, weight_decay=30.0)
    tofu = brief | {"embedding": embedding, "margin": 10.0}
    recipes = photos.with_sources(task, photos.RESNET_ENLARGED)
    return varied(recipes, {**dict.fromkeys(WITH_PI, brief), "tofu": tofu})


FAMILY = photos.transfer_family(quick, paper_from=photos.with_sources)


def main_table(profile: Profile) -> Iterator[Trial]:
    """TOFU's Table 2 between two bird tasks, in both directions."""
    task = data.bird_transfer(profile=profile)
    yield from FAMILY.trials(task, TABLE_2)
    back = data.bird_transfer(task.name.rpartition("-")[2], profile=profile)
    yield from FAMILY.trials(back, TABLE_2)


STUDIES = {"bird-transfer": Study(main_table)}
