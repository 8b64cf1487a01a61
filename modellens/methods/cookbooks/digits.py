"""Recipes for the digit tasks.

The ``quick`` settings are the winners of the "tuning" study, which scores every method
on MNIST-Correlation's development split. The ``paper`` settings are the published ones.
"""

from dataclasses import replace
from typing import Any

from modellens._names import Profile
from modellens.methods.base import Method
from modellens.methods.baselines import ERM, SGDRO, SUBG, Balanced, GroupDRO
from modellens.methods.cookbooks.base import Recipe
from modellens.methods.dfr import DFR
from modellens.methods.invariance import CDAT, IRM
from modellens.methods.patching import CAMEL, Augmented
from modellens.methods.subgroup_labels import OnGroupLabels
from modellens.models import camel_cnn
from modellens.training import Settings
from modellens.translate import (
    DAGAN,
    AugmentedCycleGAN,
    Counterparts,
    CycleGAN,
    Distortions,
    GameSettings,
    Pairing,
    StarGAN,
    Translator,
    Transplant,
)
from modellens.translate.adversarial import AdversarialTranslator

# Three strengths of regularisation. Each step shrinks the weights by lr * weight_decay.
LIGHT = Settings(steps=500, checks=1, lr=0.006, weight_decay=0.15)
MEDIUM = Settings(steps=500, checks=1, lr=0.015, weight_decay=0.45)
STRONG = Settings(steps=500, checks=1, lr=0.02, weight_decay=1.2)
REGULARISATION = (LIGHT, MEDIUM, STRONG)

#: The lengths that were tried, with their checkpoints. Five allow an early stop. One
#: avoids its risk: validation groups of 100 may prefer a lucky model to a good one.
CHECKS = {500: 1, 1500: 5, 2500: 1}


def resize(settings: Settings, steps: int) -> Settings:
    """Change a run's length, and its weight decay so that weights shrink as much."""
    decay = round(settings.weight_decay * settings.steps / steps, 6)
    return replace(settings, steps=steps, checks=CHECKS[steps], weight_decay=decay)


def cookbook(profile: Profile) -> dict[str, Recipe]:
    """Return the recipes of a profile, by name."""
    translators = _translators(profile)
    book = _paper(translators) if profile == "paper" else _quick(translators)

    # The rest take the settings of their nearest tuned relative.
    for name in ("erm", "group-dro"):
        method: Any = book[name].method
        book[f"{name}-group-labels"] = replace(book[name], method=OnGroupLabels(method))
    book["camel-counterparts"] = book["camel"].vary(translator=Counterparts())
    for name in ("augmented-cyclegan", "stargan", "pairing", "distortions"):
        book[f"camel-{name}"] = book["camel-cyclegan"].vary(
            translator=translators[name]
        )
    for name in ("transplant", "cyclegan", "augmented-cyclegan", "stargan", "dagan"):
        book[f"erm-{name}"] = replace(book["erm"], method=Augmented(translators[name]))

    if profile == "smoke":
        return {name: each.vary(steps=12, checks=2) for name, each in book.items()}
    return book


def _quick(translators: dict[str, Translator]) -> dict[str, Recipe]:
    return {
        "erm": Recipe(ERM(), resize(MEDIUM, 2500)),
        "balanced": Recipe(Balanced(), STRONG),
        "subg": Recipe(SUBG(), MEDIUM),
        "group-dro": Recipe(GroupDRO(adjustment=3.0), resize(STRONG, 2500)),
        "sgdro": Recipe(SGDRO(adjustment=3.0), resize(STRONG, 2500)),
        "dfr": Recipe(DFR(), resize(MEDIUM, 1500)),
        "irm": Recipe(IRM(), resize(LIGHT, 1500)),
        "cdat": Recipe(CDAT(strength=1.0), resize(LIGHT, 2500)),
        "camel": Recipe(CAMEL(translators["transplant"]), resize(MEDIUM, 2500)),
        "camel-cyclegan": Recipe(
            CAMEL(translators["cyclegan"], weight=15.0), resize(MEDIUM, 2500)
        ),
    }


def _paper(translators: dict[str, Translator]) -> dict[str, Recipe]:
    def sgd(
        method: Method,
        lr: float,
        decay: float,
        epochs: int = 100,
        clip: float | None = None,
    ) -> Recipe:
        settings = Settings(
            steps=200 * epochs,
            batch_size=100,
            lr=lr,
            weight_decay=decay,
            optimizer="sgd",
            schedule="constant",
            clip=clip,
            checks=epochs,
        )
        return Recipe(method, settings, camel_cnn)

    erm = sgd(ERM(), 1e-4, 0.05, clip=5.0)
    group_dro = sgd(GroupDRO(adjustment=1.0), 5e-4, 5e-4, clip=5.0)
    # The paper's weight of 5 multiplies a sum of four group means.
    camel = sgd(CAMEL(translators["cyclegan"], weight=20.0, anneal=0.0), 1e-3, 5e-4)
    return {
        "erm": erm,
        # The paper has no row for these four, so they borrow GroupDRO's settings.
        "balanced": replace(group_dro, method=Balanced()),
        "subg": replace(group_dro, method=SUBG()),
        "group-dro": group_dro,
        "sgdro": replace(group_dro, method=SGDRO(adjustment=1.0)),
        "dfr": replace(group_dro, method=DFR()),
        "irm": sgd(IRM(weight=0.1, warmup=0.1), 5e-4, 5e-4),
        "cdat": sgd(CDAT(strength=0.1), 1e-3, 5e-4, epochs=400),
        "camel": camel.vary(translator=translators["transplant"]),
        "camel-cyclegan": camel,
    }


def _translators(profile: Profile) -> dict[str, Translator]:
    learned: list[AdversarialTranslator] = [
        Transplant(),
        CycleGAN(cycle=5.0),
        AugmentedCycleGAN(),
        StarGAN(),
        DAGAN(),
    ]
    if profile == "smoke":
        for translator in learned:
            translator.settings = replace(translator.settings, steps=6)
    if profile == "paper":
        # 2,500 epochs over 200 images a side. The paper gives no settings for the other
        # generators, so they keep their small networks and train for as long.
        for translator in learned:
            translator.settings = replace(translator.settings, steps=20_000)
        published = GameSettings(
            steps=20_000,
            batch_size=25,
            lr=2e-4,
            critic_lr=2e-4,
            schedule="constant",
            examples=100,
            shift=4,
            rotate=45.0,
            size=None,
        )
        learned[1] = CycleGAN(networks="paper", settings=published)
    return {each.name: each for each in [*learned, Pairing(), Distortions()]}
