"""Studies on birds, skin lesions and faces."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from torch import nn

from modellens import data
from modellens._names import Profile
from modellens._runtime import Device
from modellens.data import GroupedData, Task
from modellens.experiments import Trial
from modellens.methods import Recipe, recipes
from modellens.methods.cookbooks import photos
from modellens.metrics import by_attribute, patch_probe
from modellens.studies import transfer
from modellens.studies.base import Study
from modellens.translate import Distortions, Pairing

DECAYS = (1.0, 10.0, 40.0, 100.0)
Coefficients = Mapping[str, list[dict[str, Any]]]


def _pressures(*adjustments: float) -> list[dict[str, Any]]:
    pairs = product(adjustments, (0.01, 0.1))
    return [{"adjustment": a, "step_size": step} for a, step in pairs]


def _weights(**others: float) -> list[dict[str, Any]]:
    return [{"weight": weight, **others} for weight in (1.0, 5.0, 20.0, 80.0)]


#: Four values of each method's own coefficients.
USUAL: Coefficients = {"group-dro": _pressures(0.0, 2.0), "camel": _weights()}
#: Eight for birds, whose rare groups are so small that the adjustment matters to both.
WIDE: Coefficients = {
    "group-dro": _pressures(0.0, 1.0, 2.0, 4.0),
    "camel": _weights(adjustment=1.0, step_size=0.01)
    + _weights(adjustment=2.0, step_size=0.1),
}


def _grid(
    task: Task, book: Mapping[str, Recipe], tried: Coefficients = USUAL, **notes: str
) -> Iterator[Trial]:
    for name, recipe in book.items():
        if name != "dfr":  # which picks its own penalty
            family = "camel" if name.startswith("camel") else name
            for decay, own in product(DECAYS, tried.get(family, [{}])):
                changes = {"weight_decay": decay, **own}
                yield Trial(task, name, recipe.vary(**changes), notes | changes)


def _bird_books(profile: Profile) -> Iterator[tuple[Task, dict[str, Recipe], str]]:
    task = data.waterbirds(profile=profile)
    backbones = ["resnet50"] if profile == "paper" else ["dinov2-small", "resnet18"]
    for backbone in backbones:
        book = photos.birds(task, profile, resnet=backbone == "resnet18")
        if task.train.counterparts is None:
            del book["camel-counterparts"]
        yield task, book, backbone


def _lesion_book(profile: Profile) -> tuple[Task, dict[str, Recipe]]:
    task = data.skin_lesions(profile=profile)
    book = recipes(task)
    if task.train.counterparts is None:
        del book["camel-counterparts"]
    return task, book


def _face_book(profile: Profile) -> tuple[Task, dict[str, Recipe]]:
    task = data.celeba(profile=profile)
    return task, {k: v for k, v in recipes(task).items() if k != "camel-cyclegan"}


def bird_tuning(profile: Profile) -> Iterator[Trial]:
    """Search every method's grid on birds, for each backbone."""
    for task, book, backbone in _bird_books(profile):
        yield from _grid(task, book, WIDE, backbone=backbone)


def lesion_tuning(profile: Profile) -> Iterator[Trial]:
    """Search every method's grid on skin lesions."""
    return _grid(*_lesion_book(profile))


def face_tuning(profile: Profile) -> Iterator[Trial]:
    """Search every method's grid on CelebA-Undersampled."""
    return _grid(*_face_book(profile))


def face_transfer_tuning(profile: Profile) -> Iterator[Trial]:
    """Search the grids of TOFU and its rivals on faces."""
    task = data.celeba_transfer(profile=profile)
    return transfer.grid(task, list(recipes(task)))


def birds(profile: Profile) -> Iterator[Trial]:
    """CAMEL's Table 2 on birds, with further baselines and translators."""
    for task, book, backbone in _bird_books(profile):
        for name, recipe in book.items():
            yield Trial(task, name, recipe, {"backbone": backbone})


def bird_ablations(profile: Profile) -> Iterator[Trial]:
    """CAMEL's Table 4 and Figure 4 on birds: the copies, their weight and the loss."""
    task = data.waterbirds(profile=profile)
    book = photos.birds(task, profile, resnet=True)
    # A large adjustment would even the groups out by itself, whatever the copies.
    camel = book["camel-cyclegan"].vary(
        adjustment=1.0, step_size=0.01, weight_decay=100.0
    )
    translators = [
        Pairing(),
        Distortions(),
        camel.translator,
        Distortions(after=camel.translator),
        book["camel"].translator,
    ]
    # The last three weights are the paper's lambdas, of 20, 50 and 200.
    variants = [{"weight": w, "form": "camel"} for w in (5.0, 20.0, 80.0, 200.0, 800.0)]
    variants += [{"weight": 20.0, "form": form} for form in ("js", "kl")]
    for translator, changes in product(translators, variants):
        yield Trial(
            task, "camel", camel.vary(translator=translator, **changes), changes
        )


def bird_transfer(profile: Profile) -> Iterator[Trial]:
    """TOFU's Table 2 between two bird tasks, in both directions."""
    task = data.bird_transfer(profile=profile)
    yield from transfer.each(task, transfer.TABLE_2)
    back = data.bird_transfer(task.name.rpartition("-")[2], profile=profile)
    yield from transfer.each(back, transfer.TABLE_2)


def lesions(profile: Profile) -> Iterator[Trial]:
    """CAMEL's Tables 6 and 10 on skin lesions, and the probe with pasted patches."""
    task, book = _lesion_book(profile)
    for (name, recipe), rule in product(book.items(), ("worst-group", "auroc")):
        yield Trial(task, name, recipe.vary(select=rule))


def faces(profile: Profile) -> Iterator[Trial]:
    """CAMEL's Table 2 on CelebA-Undersampled."""
    task, book = _face_book(profile)
    return transfer.each(task, list(book))


def face_transfer(profile: Profile) -> Iterator[Trial]:
    """TOFU's Table 3: from eyeglasses to blond hair, by 38 hidden attributes."""
    task = data.celeba_transfer(profile=profile)
    return transfer.each(task, list(recipes(task)))


def pasted_patches(
    model: nn.Module, task: Task, split: GroupedData, device: Device
) -> dict[str, float]:
    """Probe the group that has no examples."""
    return patch_probe(model, task.val, split, device=device)


def hidden_attributes(
    model: nn.Module, task: Task, split: GroupedData, device: Device
) -> dict[str, float]:
    """Average the worst and the mean group over the attributes."""
    mean = by_attribute(model, split, device=device).mean()
    return {"hidden_worst": mean["worst"], "hidden_balanced": mean["balanced"]}


STUDIES = {
    "bird-tuning": Study(bird_tuning, split="val"),
    "lesion-tuning": Study(lesion_tuning, split="val"),
    "face-tuning": Study(face_tuning, split="val"),
    "face-transfer-tuning": Study(
        face_transfer_tuning, seeds=(0,), split="dev", measure=hidden_attributes
    ),
    "waterbirds": Study(birds),
    "bird-ablations": Study(bird_ablations),
    "bird-transfer": Study(bird_transfer),
    "skin-lesions": Study(lesions, measure=pasted_patches),
    "celeba": Study(faces),
    "celeba-transfer": Study(face_transfer, measure=hidden_attributes),
}
