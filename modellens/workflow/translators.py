"""Finding a translator that suits some data, by trying the likely ones in turn."""

from dataclasses import dataclass

import torch

from modellens._names import Profile
from modellens._recipe import Recipe, shrunk
from modellens._runtime import Device, pick_device
from modellens.benchmarks.defaults import is_photographs
from modellens.benchmarks.lesions import opaque_transplant
from modellens.data import GroupedData
from modellens.encoding import Encoding
from modellens.methods import Balanced, fit
from modellens.metrics import logits
from modellens.training.checkpoints import Checkpoints
from modellens.translate import (
    BackgroundSwap,
    CycleGAN,
    Pairing,
    Region,
    StarGAN,
    Translator,
    Transplant,
    checks,
)

#: A translator with this score ends the search.
CONVINCING = 0.8
#: A region that covers more of an image is its background, which the swap suits better.
LARGEST_MARK = 0.3
#: With more subgroups than this, learned translators take too long to try unasked.
MOST_SUBGROUPS = 5


@dataclass(frozen=True)
class Tried:
    """A fitted translator, and how well its copies pass for their target subgroup."""

    translator: Translator
    #: The share that pass, in the least convincing direction. ``None`` if not judged.
    score: float | None = None
    #: Whether the copies keep their class, as far as a small sample can tell.
    keeps_class: bool = True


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
        found = [Region(), BackgroundSwap(), opaque_transplant(), general]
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
    A translator whose copies lose their class comes last, however well they pass.
    """
    tried, judge = [], None
    for number, translator in enumerate(translators):
        if not translator.fitted:
            stages = checkpoints and checkpoints.within(f"translator-{number}")
            translator.fit(train, seed=seed, device=device, checkpoints=stages)
        if len(translators) == 1:
            return [Tried(translator)]
        if isinstance(translator, Region) and translator.coverage > LARGEST_MARK:
            continue
        if judge is None:
            swapped = GroupedData(
                train.x, train.z, train.y, class_names=range(train.n_subgroups)
            )
            model, settings = judging.network(swapped, seed=seed), judging.settings
            judge = fit(
                model, swapped, Balanced(), settings=settings, seed=seed, device=device
            ).model
        encoding = Encoding(judge, pick_device(device))
        tried.append(_try(translator, encoding, val.balanced(50, seed=seed), seed))
        if tried[-1].keeps_class and (tried[-1].score or 0) >= CONVINCING:
            break
    return sorted(tried, key=lambda each: (not each.keeps_class, -(each.score or 0)))


def _try(
    translator: Translator, judge: Encoding, data: GroupedData, seed: int
) -> Tried:
    stored = translator.stored(data, seed=seed, device=judge.device)
    data, shares = data.with_copies(stored), []
    copies = judge.inputs(stored)[:]
    for target in range(data.n_subgroups):
        if (others := data.z != target).any():
            moved = data[others].with_inputs(copies[others, target])
            verdicts = logits(judge.rest(), moved, device=judge.device).argmax(1)
            shares.append((verdicts == target).float().mean())
    keeps_class = checks.judge(translator, data, judge, seed).keeps_class
    return Tried(translator, float(torch.stack(shares).min()), keeps_class)
