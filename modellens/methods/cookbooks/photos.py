"""Recipes for photographs.

``quick`` trains a head on a frozen backbone. Its settings are the winners of the
studies "bird-tuning", "lesion-tuning" and "face-tuning", which score on validation
data, and of "face-transfer-tuning", which has a development split. ``paper`` fine-tunes
a ResNet-50 with the published settings.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from modellens._names import Profile
from modellens.data import Task
from modellens.methods.baselines import ERM, Balanced, GroupDRO
from modellens.methods.cookbooks import transfer
from modellens.methods.cookbooks.base import Recipe
from modellens.methods.cookbooks.transfer import LIGHT, STRONG
from modellens.methods.dfr import DFR
from modellens.methods.discovering import BRIEF
from modellens.methods.patching import CAMEL
from modellens.methods.sources import MMD, PI
from modellens.models import pretrained
from modellens.training import Settings
from modellens.translate import (
    BackgroundSwap,
    Counterparts,
    CycleGAN,
    GameSettings,
    Translator,
    Transplant,
)

Network = Callable[..., nn.Module]
Changes = Mapping[str, Mapping[str, Any]]

HEAD = Settings(steps=300, batch_size=128, lr=3e-3, weight_decay=1.0, checks=1)
DINOV2 = partial(pretrained, backbone="dinov2-small", size=168, frozen=True)
RESNET = partial(pretrained, backbone="resnet18", frozen=True)
#: For birds, which are small in their pictures.
RESNET_ENLARGED = partial(RESNET, size=160)
UNTRAINED = partial(pretrained, backbone="test_resnet", frozen=True, weights=False)
#: The papers start from the first release of ImageNet weights, which this one keeps.
RESNET_50 = partial(pretrained, backbone="resnet50.tv_in1k")

STRONGEST = {"weight_decay": 100.0}
EAGER = {"weight_decay": 40.0, "adjustment": 2.0, "step_size": 0.1}
#: What each method's tuning changed, by task.
WINNERS: dict[str, Changes] = {
    "waterbirds": {
        "balanced": STRONGEST,
        "group-dro": {"weight_decay": 10.0, "adjustment": 4.0},
        "camel": {"weight_decay": 40.0},
        "camel-cyclegan": STRONGEST,
        "camel-counterparts": STRONGEST,
    },
    "waterbirds-resnet": {
        "balanced": STRONGEST,
        "group-dro": {"adjustment": 2.0, **STRONGEST},
        "camel": {"weight": 1.0, **EAGER},
        "camel-cyclegan": EAGER,
        "camel-counterparts": {"weight": 1.0, **EAGER},
    },
    "skin-lesions": {
        "group-dro": {"adjustment": 0.0},
        "camel-counterparts": {"weight": 1.0},
    },
    "celeba": {
        "balanced": {"weight_decay": 40.0},
        "group-dro": EAGER,
        "camel": {"weight_decay": 40.0},
    },
    "celeba-transfer": {
        **dict.fromkeys(["erm", "reuse-dann", "reuse-c-dann", "reuse-mmd"], STRONG),
        **dict.fromkeys(["finetune-pi", "eiil", "oracle", "dfr"], STRONG),
        "finetune-mmd": {"learner": MMD(weight=0.1)},
        "lff": {"q": 0.9},
        "m-ada": {"stray": 200.0, **STRONG},
        "dg-mmld": {"weight": 0.1, **STRONG},
        "george": {"reduction": "pca"},
    },
}


def birds(task: Task, profile: Profile, *, resnet: bool = False) -> dict[str, Recipe]:
    """Return the recipes for Waterbirds, on DINOv2 or else on ResNet-18."""
    translators = {
        "camel": BackgroundSwap(patches="colour" if profile == "smoke" else "dinov2"),
        "camel-cyclegan": cyclegan(profile, 184_000, batch_size=4, per_class=False),
        "camel-counterparts": Counterparts(),
    }
    if profile == "paper":
        published = {
            "erm": {"lr": 1e-3, "weight_decay": 1e-3},
            "group-dro": {"lr": 1e-5, "batch_size": 24, "adjustment": 1.0},
            "camel": {"weight_decay": 1e-3, "adjustment": 2.0, "weight": 400.0},
        }
        return _published(task, translators, published, epochs=500)
    if resnet:
        return frozen(
            profile, RESNET_ENLARGED, translators, WINNERS["waterbirds-resnet"]
        )
    return frozen(profile, DINOV2, translators, WINNERS["waterbirds"])


def lesions(task: Task, profile: Profile) -> dict[str, Recipe]:
    """Return the recipes for skin lesions. Only the CycleGAN spares malignant ones."""
    translators = {
        "camel": stickers(profile),
        "camel-cyclegan": cyclegan(profile, 100_000, batch_size=4, examples=100),
        "camel-counterparts": Counterparts(),
    }
    if profile == "paper":
        # Its lambda rises by 0.002 a step towards 50, which training is too short for.
        weight = 4 * min(50, 0.002 * 75 * (len(task.train) // 128))
        camel = {"weight_decay": 0.01, "adjustment": 3.0, "weight": weight, "anneal": 1}
        published = {
            "erm": {"weight_decay": 5e-3},
            "group-dro": {"adjustment": 0.0},
            "camel": camel,
        }
        translators["camel-cyclegan"].identity = 10.0  # type: ignore[assignment]
        return _published(task, translators, published, epochs=75, batch_size=24)
    book = frozen(profile, RESNET, translators, WINNERS["skin-lesions"])
    return {name: each.vary(checks=10) for name, each in book.items()}


def faces(task: Task, profile: Profile) -> dict[str, Recipe]:
    """Return the recipes for CelebA-Undersampled."""
    translators = {"camel": cyclegan(profile, 250_000, batch_size=16)}
    if profile == "paper":
        published = {
            "erm": {"lr": 5e-5},
            "group-dro": {"adjustment": 3.0},
            "camel": {"lr": 5e-5, "adjustment": 3.0, "weight": 20.0},
        }
        book = _published(task, translators, published, epochs=50)
    else:
        book = frozen(profile, RESNET, translators, WINNERS["celeba"])
    return book | {"camel-cyclegan": book["camel"]}


def with_sources(task: Task, profile: Profile) -> dict[str, Recipe]:
    """Return TOFU and its rivals, which train a dense layer on frozen features."""
    on_birds = task.name.startswith("birds")
    network = RESNET_ENLARGED if on_birds else RESNET
    network = partial(UNTRAINED if profile == "smoke" else network, hidden=64)
    settings = Settings(steps=300, batch_size=128, checks=10, **LIGHT)
    book = transfer.untuned(task, settings, network)
    book |= {k: book[k].vary(**v) for k, v in WINNERS["celeba-transfer"].items()}
    if on_birds and profile == "quick":
        # Trained for longer, a classifier of so few birds stops following the place.
        judges = replace(BRIEF, steps=5)
        embedding = replace(BRIEF, steps=300, batch_size=32, weight_decay=30.0)
        book["tofu"] = book["tofu"].vary(
            classifiers=judges, embedding=embedding, margin=10.0
        )
        for name in ("reuse-pi", "finetune-pi", "multitask"):
            book[name] = book[name].vary(learner=PI(classifiers=judges))
    return transfer.sized(book, profile, RESNET_50, lr=1e-4, weight_decay=0.01)


def frozen(
    profile: Profile,
    network: Network,
    translators: Mapping[str, Translator],
    changes: Changes,
) -> dict[str, Recipe]:
    """Return the baselines, and CAMEL with each translator, on a frozen backbone."""
    book = _book(HEAD, network, translators)
    book |= {name: book[name].vary(**each) for name, each in changes.items()}
    if profile == "smoke":
        return {k: v.vary(network=UNTRAINED, steps=12) for k, v in book.items()}
    return book


def stickers(profile: Profile) -> Transplant:
    """Return the transplant for opaque marks."""
    settings = GameSettings(steps=6 if profile == "smoke" else 800, lr=2e-3)
    return Transplant(opaque=True, settings=settings)


def cyclegan(
    profile: Profile, steps: int = 100_000, *, per_class: bool = True, **published: int
) -> CycleGAN:
    """Return a small CycleGAN, or the paper's with these steps and settings."""
    if profile == "paper":
        settings = GameSettings(
            steps=steps, lr=2e-4, critic_lr=2e-4, schedule="constant", shift=10
        )
        settings = replace(settings, **published)  # type: ignore[arg-type]
        return CycleGAN(per_class=True, networks="paper", settings=settings)
    settings = GameSettings(steps=6 if profile == "smoke" else 800)
    return CycleGAN(per_class=per_class, cycle=5.0, settings=settings)


def _book(
    settings: Settings, network: Network, translators: Mapping[str, Translator]
) -> dict[str, Recipe]:
    methods = {
        "erm": ERM(),
        "balanced": Balanced(),
        "group-dro": GroupDRO(),
        "dfr": DFR(),
        **{name: CAMEL(translator) for name, translator in translators.items()},
    }
    return {name: Recipe(each, settings, network) for name, each in methods.items()}


def _published(
    task: Task,
    translators: Mapping[str, Translator],
    changes: Changes,
    epochs: int,
    batch_size: int = 16,
) -> dict[str, Recipe]:
    """Return CAMEL's Table 12. Its epoch has a step for every 128 images."""
    settings = Settings(
        steps=epochs * max(1, len(task.train) // 128),
        batch_size=batch_size,
        lr=1e-4,
        weight_decay=0.05,
        optimizer="sgd",
        schedule="constant",
        checks=epochs,
    )
    book = _book(settings, RESNET_50, translators)
    book |= {
        k: book[k].vary(**{"anneal": 0.0, **changes["camel"]}) for k in translators
    }
    book |= {name: book[name].vary(**changes[name]) for name in ("erm", "group-dro")}
    # The paper has no row for these two, so they borrow a relative's settings.
    book["balanced"] = replace(book["group-dro"], method=Balanced())
    book["dfr"] = replace(book["erm"], method=DFR())
    return book
