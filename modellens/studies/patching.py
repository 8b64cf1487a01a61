"""Studies of model patching, on the digit tasks."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from torch import nn

from modellens import data
from modellens._names import Profile
from modellens._runtime import Device
from modellens.experiments import Trial
from modellens.methods import recipes
from modellens.methods.cookbooks import digits
from modellens.metrics import flip_rate, mutual_information
from modellens.studies.base import Study, short
from modellens.translate import Distortions, Pairing

BASELINES = ("erm", "balanced", "group-dro", "dfr")
#: The methods that are tuned, each with the values tried for its own coefficient.
OWN_COEFFICIENT: dict[str, list[dict[str, Any]]] = {
    "erm": [{}],
    "balanced": [{}],
    "subg": [{}],
    "dfr": [{}],  # picks its own penalty, on validation data
    "group-dro": [{"adjustment": 1.0}, {"adjustment": 3.0}],
    "sgdro": [{"adjustment": 1.0}, {"adjustment": 3.0}],
    "irm": [{"weight": 1.0}, {"weight": 30.0}],
    "cdat": [{"strength": 0.1}, {"strength": 1.0}],
    "camel": [{"weight": 5.0}, {"weight": 15.0}],
    "camel-cyclegan": [{"weight": 5.0}, {"weight": 15.0}],
}


def tuning(profile: Profile) -> Iterator[Trial]:
    """Search each method's grid in short runs, then give its winner longer ones."""
    task = data.mnist_correlation(profile=profile)
    book = recipes(task)
    for name, coefficients in OWN_COEFFICIENT.items():
        grid = [
            replace(book[name], settings=settings).vary(**own)
            for settings, own in product(digits.REGULARISATION, coefficients)
        ]
        longer = [
            replace(book[name], settings=digits.resize(book[name].settings, steps))
            for steps in (1500, 2500)
        ]
        for recipe in grid + longer:
            settings = recipe.settings
            notes = {
                k: getattr(settings, k)
                for k in ("steps", "checks", "lr", "weight_decay")
            }
            notes["coefficient"] = " ".join(
                f"{key}={getattr(recipe.method, key):g}" for key in coefficients[0]
            )
            if profile == "smoke":
                recipe = recipe.vary(steps=book[name].settings.steps)
            yield Trial(task, name, recipe, notes)


def main_table(profile: Profile) -> Iterator[Trial]:
    """Tables 2, 3 and 5 of the paper, with further baselines."""
    task = data.mnist_correlation(profile=profile)
    book = recipes(task)
    further = ["camel-counterparts", "erm-group-labels", "group-dro-group-labels"]
    for name in [*OWN_COEFFICIENT, *further]:
        yield Trial(task, name, book[name])


def diagnostics(
    model: nn.Module, task: data.Task, split: data.GroupedData, device: Device
) -> dict[str, float]:
    """Measure how much a model knows of the subgroup, and how much it acts on it."""
    return {
        "information": mutual_information(model, split, device=device),
        "flip_rate": flip_rate(model, split, device=device),
    }


def ablations(profile: Profile) -> Iterator[Trial]:
    """Change one argument of CAMEL at a time: Tables 4 and 9, and Figure 4."""
    task = data.mnist_correlation(profile=profile)
    book = recipes(task)
    base = short(book["camel"]).vary(weight=5.0, anneal=0.2)
    transplant, cyclegan = base.translator, book["camel-cyclegan"].translator
    other_copies = [Pairing(), Distortions(), cyclegan, Distortions(after=cyclegan)]

    changes: list[dict[str, Any]] = [
        *({"weight": weight} for weight in (0.0, 1.0, 5.0, 20.0, 80.0)),
        *({"translator": t, "weight": w} for t in other_copies for w in (5.0, 20.0)),
        *(
            {"translator": t, "form": f}
            for t in (transplant, Distortions())
            for f in ("js", "kl")
        ),
        *({"anneal": 0.0, "weight": weight} for weight in (5.0, 80.0)),
    ]
    for change in changes:
        recipe = base.vary(**change)
        notes = {k: getattr(recipe.method, k) for k in ("weight", "form", "anneal")}
        yield Trial(task, "camel", recipe, notes)


def correlation(profile: Profile) -> Iterator[Trial]:
    """Vary how strongly the zigzag goes with the label."""
    for strength in (0.5, 0.9, 0.98, 0.996):
        task = data.mnist_correlation(correlation=strength, profile=profile)
        book = recipes(task)
        notes = {
            "correlation": strength,
            "smallest_group": int(task.train.counts.min()),
        }
        for name in (*BASELINES, "camel"):
            yield Trial(task, name, short(book[name]), notes)


def generators(profile: Profile) -> Iterator[Trial]:
    """Use each generator for plain augmentation and for patching: Table 11."""
    task = data.mnist_correlation(profile=profile)
    book = recipes(task)
    for name in (
        *BASELINES,
        *("erm-transplant", "erm-cyclegan", "erm-augmented-cyclegan", "erm-stargan"),
        "erm-dagan",
        *("camel", "camel-cyclegan", "camel-augmented-cyclegan", "camel-stargan"),
    ):
        yield Trial(task, name, short(book[name]))


def three_subgroups(profile: Profile) -> Iterator[Trial]:
    """Patch three subgroups, with pairwise translators and with StarGAN v2."""
    task = data.mnist_three_subgroups(profile=profile)
    book = recipes(task)
    for name in (*BASELINES, "camel", "camel-cyclegan", "camel-stargan"):
        yield Trial(task, name, short(book[name]))


STUDIES = {
    "tuning": Study(tuning, seeds=(0,), split="dev"),
    "mnist-correlation": Study(main_table, measure=diagnostics),
    "ablations": Study(ablations),
    "correlation": Study(correlation),
    "generators": Study(generators),
    "three-subgroups": Study(three_subgroups),
}
