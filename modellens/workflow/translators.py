"""Finding a translator that suits some data, by trying the likely ones in turn."""

from dataclasses import dataclass

import torch
from torch import nn

from modellens._names import Profile
from modellens._recipe import Recipe, shrunk
from modellens._runtime import Device
from modellens.benchmarks.defaults import is_photographs
from modellens.benchmarks.lesions import opaque_transplant
from modellens.data import GroupedData
from modellens.methods import Balanced, fit
from modellens.metrics import logits
from modellens.training.checkpoints import Checkpoints
from modellens.translate import (
    BackgroundSwap,
    CycleGAN,
    Pairing,
    StarGAN,
    Translator,
    Transplant,
)

#: A translator with this score ends the search.
CONVINCING = 0.8
#: With more subgroups than this, learned translators take too long to try unasked.
MOST_SUBGROUPS = 5


@dataclass(frozen=True)
class Tried:
    """A fitted translator, and how well its copies pass for their target subgroup."""

    translator: Translator
    #: The share that pass, in the least convincing direction. ``None`` if not judged.
    score: float | None = None


def candidates(train: GroupedData, profile: Profile) -> list[Translator]:
    """Return the translators that can work on some data, the likeliest first."""
    present = train.counts > 0
    if present.sum(1).max() < 2:  # no class has two subgroups to agree across
        return []
    learnable = present.all(1).any() and train.n_subgroups <= MOST_SUBGROUPS
    if not (learnable and train.x.are_images):
        return [Pairing()]
    general = CycleGAN(cycle=5.0) if train.n_subgroups == 2 else StarGAN()
    found: list[Translator] = [Transplant(), general]
    if is_photographs(train):
        found = [opaque_transplant(), BackgroundSwap(), general]
    return list(map(shrunk, found)) if profile == "smoke" else found


def search(
    translators: list[Translator],
    train: GroupedData,
    val: GroupedData,
    judging: Recipe,
    seed: int,
    device: Device,
    checkpoints: Checkpoints | None,
) -> list[Tried]:
    """Fit translators until one convinces a judge. Return those tried, the best first.

    The judge is a classifier of subgroups, with the network and settings of a recipe.
    """
    tried, judge = [], None
    for number, translator in enumerate(translators):
        if not translator.fitted:
            stages = checkpoints and checkpoints.within(f"translator-{number}")
            translator.fit(train, seed=seed, device=device, checkpoints=stages)
        if len(translators) == 1:
            return [Tried(translator)]
        if judge is None:
            swapped = GroupedData(
                train.x, train.z, train.y, class_names=range(train.n_subgroups)
            )
            model, settings = judging.network(swapped, seed=seed), judging.settings
            judge = fit(
                model, swapped, Balanced(), settings=settings, seed=seed, device=device
            ).model
        score = _score(translator, judge, val.balanced(50, seed=seed), seed, device)
        tried.append(Tried(translator, score))
        if score >= CONVINCING:
            break
    return sorted(tried, key=lambda each: -(each.score or 0))


def _score(
    translator: Translator,
    judge: nn.Module,
    data: GroupedData,
    seed: int,
    device: Device,
) -> float:
    copies, shares = translator.copies(data, seed=seed, device=device), []
    for target in range(data.n_subgroups):
        if (others := data.z != target).any():
            moved = data[others].with_inputs(copies[others, target])
            verdicts = logits(judge, moved, device=device).argmax(1)
            shares.append((verdicts == target).float().mean())
    return float(torch.stack(shares).min())
