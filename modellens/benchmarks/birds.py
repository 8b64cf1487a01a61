"""Waterbirds, and TOFU's two bird tasks: their recipes and studies."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

from modellens import data
from modellens._names import Profile
from modellens.benchmarks import photos
from modellens.benchmarks.base import Changes, Family, Recipes, Study, Trial, varied
from modellens.benchmarks.photos import FAST_WEIGHTS
from modellens.benchmarks.transfer import TABLE_2, WITH_PI, Network
from modellens.data import Task
from modellens.methods.discovering import BRIEF
from modellens.translate import (
    BackgroundSwap,
    Counterparts,
    Distortions,
    Pairing,
    Translator,
)

#: Birds are small in their pictures.
RESNET_ENLARGED = partial(photos.RESNET, size=160)
ON_DINOV2: Changes = {
    "balanced": {"weight_decay": 100.0},
    "group-dro": {"weight_decay": 10.0, "adjustment": 4.0},
    "camel": {"weight_decay": 40.0},
    "camel-cyclegan": {"weight_decay": 100.0},
    "camel-counterparts": {"weight_decay": 100.0},
}
ON_RESNET: Changes = {
    "balanced": {"weight_decay": 100.0},
    "group-dro": {"weight_decay": 100.0, "adjustment": 2.0},
    "camel": {"weight_decay": 40.0, "weight": 1.0, **FAST_WEIGHTS},
    "camel-cyclegan": {"weight_decay": 40.0, **FAST_WEIGHTS},
    "camel-counterparts": {"weight_decay": 40.0, "weight": 1.0, **FAST_WEIGHTS},
}
PUBLISHED: Changes = {
    "erm": {"lr": 1e-3, "weight_decay": 1e-3},
    "group-dro": {"lr": 1e-5, "batch_size": 24, "adjustment": 1.0},
    "camel": {"weight_decay": 1e-3, "adjustment": 2.0, "weight": 400.0},
}


def quick(
    task: Task, network: Network = photos.DINOV2, winners: Changes = ON_DINOV2
) -> Recipes:
    """Return the winners of "bird-tuning" on one backbone."""
    translators = _translators(photos.small_cyclegan(per_class=False))
    return varied(photos.untuned(network, translators), winners)


def paper(task: Task) -> Recipes:
    """Return the recipes of Goel et al."""
    cyclegan = photos.published_cyclegan(steps=184_000, batch_size=4)
    return photos.published(task, _translators(cyclegan), PUBLISHED, epochs=500)


def _translators(cyclegan: Translator) -> dict[str, Translator]:
    names = "camel", "camel-cyclegan", "camel-counterparts"
    return dict(zip(names, [BackgroundSwap(), cyclegan, Counterparts()], strict=True))


def with_sources(task: Task) -> Recipes:
    """Return TOFU and its rivals, with first stages that suit birds."""
    # Trained for longer, a classifier of so few birds stops following the place.
    brief = {"classifiers.steps": 5}
    embedding = replace(BRIEF, steps=300, batch_size=32, weight_decay=30.0)
    tofu = brief | {"embedding": embedding, "margin": 10.0}
    recipes = photos.with_sources(task, RESNET_ENLARGED)
    return varied(recipes, {**dict.fromkeys(WITH_PI, brief), "tofu": tofu})


FAMILY = Family({"quick": quick, "paper": paper})
_on_resnet = partial(quick, network=RESNET_ENLARGED, winners=ON_RESNET)
RESNET_FAMILY = Family({"quick": _on_resnet, "paper": paper})
TRANSFER = photos.transfer_family(with_sources, paper_from=photos.with_sources)


def main_table(profile: Profile) -> Iterator[Trial]:
    """CAMEL's Table 2 on birds, with further baselines and translators."""
    task = data.waterbirds(profile=profile)
    frozen = {"dinov2-small": FAMILY, "resnet18": RESNET_FAMILY}
    for name, family in (
        {"resnet50": FAMILY} if profile == "paper" else frozen
    ).items():
        yield from photos.usable(task, family.recipes(task), backbone=name)


def tuning(profile: Profile) -> Iterator[Trial]:
    """Search every method's grid on birds, for each backbone."""
    # The rare groups are so small that the adjustment matters to CAMEL too.
    return photos.grid(main_table(profile), wide=True)


def ablations(profile: Profile) -> Iterator[Trial]:
    """CAMEL's Table 4 and Figure 4 on birds: the copies, their weight and the loss."""
    task = data.waterbirds(profile=profile)
    recipes = RESNET_FAMILY.recipes(task)
    # A large adjustment would even the groups out by itself, whatever the copies.
    gentle = {"adjustment": 1.0, "step_size": 0.01, "weight_decay": 100.0}
    camel = recipes["camel-cyclegan"].vary(**gentle)
    cyclegan, swap = camel.translator, recipes["camel"].translator
    copies = [Pairing(), Distortions(), cyclegan, Distortions(after=cyclegan), swap]
    # The last three weights are the paper's lambdas, of 20, 50 and 200.
    variants = [{"weight": w, "form": "camel"} for w in (5.0, 20.0, 80.0, 200.0, 800.0)]
    variants += [{"weight": 20.0, "form": form} for form in ("js", "kl")]
    for translator, own in product(copies, variants):
        yield Trial(task, "camel", camel.vary(translator=translator, **own), own)


def transfer_table(profile: Profile) -> Iterator[Trial]:
    """TOFU's Table 2 between two bird tasks, in both directions."""
    task = data.bird_transfer(profile=profile)
    yield from TRANSFER.trials(task, TABLE_2)
    back = data.bird_transfer(task.name.rpartition("-")[2], profile=profile)
    yield from TRANSFER.trials(back, TABLE_2)


STUDIES = {
    "bird-tuning": Study(tuning, split="val"),
    "waterbirds": Study(main_table),
    "bird-ablations": Study(ablations),
    "bird-transfer": Study(transfer_table),
}
