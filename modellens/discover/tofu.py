"""TOFU's steps on the source tasks (Bao et al., arXiv 2106.07847).

A source is `GroupedData` whose subgroups are its environments.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np
from torch import nn

from modellens._runtime import Device, derive_seed
from modellens.data import GroupedData
from modellens.data.inputs import Inputs
from modellens.discover.mistakes import OUTCOMES, mistakes
from modellens.models import with_features, with_new_head
from modellens.objectives import MeanLoss, TripletLoss
from modellens.objectives.triplet import TripletForm
from modellens.training import Settings
from modellens.training.trainer import stage

# A cell with fewer right or fewer wrong predictions than this is left out.
MIN_EXAMPLES = 4


def environment_classifiers(
    model: nn.Module,
    source: GroupedData,
    settings: Settings,
    *,
    seed: int = 0,
    device: Device = None,
) -> dict[Hashable, nn.Module]:
    """S.1: train a classifier by ERM on each environment, from the model's encoder.

    If the settings have several checks, each keeps the checkpoint that is most
    accurate on the other environments.

    Args:
        model: Each classifier starts from its encoder, under a new head.
        source: A source task, whose subgroups are its environments.
        settings: How to train each classifier.
        seed: Sets all that is random.
        device: Where to compute. Default: a GPU if there is one.

    Returns:
        A trained classifier for each environment, by the environment's name.
    """
    source, classifiers = source.hide_annotations(keep_subgroups=True), {}
    for z, name in enumerate(source.subgroup_names):
        trainer = stage(settings, seed, device, "environment", z)
        if settings.checks > 1:
            others = source[source.z != z].hide_annotations()
            trainer = replace(trainer, val=others, select="average")
        head_seed = derive_seed(trainer.seed, "head")
        fresh = with_new_head(model, source.n_classes, head_seed, "TOFU")
        classifiers[name] = trainer.train(
            fresh, source[source.z == z], MeanLoss()
        ).model
    return classifiers


def partitions(
    classifiers: Mapping[Hashable, nn.Module],
    source: GroupedData,
    *,
    device: Device = None,
) -> dict[tuple[Hashable, Hashable], GroupedData]:
    """S.2: split every environment by where every other's classifier is right.

    Args:
        classifiers: The result of `environment_classifiers`.
        source: The source task that they were trained on.
        device: Where to compute. Default: a GPU if there is one.

    Returns:
        At the key ``(i, j)``, environment j with the subgroups "right" and "wrong", by
        the classifier of environment i.
    """
    return {
        (i, j): mistakes([classifiers[i]], source.where(subgroup=j), device=device)
        for i, j in permutations(classifiers, 2)
    }


def mistake_cells(
    partitions: Iterable[GroupedData], *, by_label: bool = True
) -> GroupedData:
    """Cut partitions, of any number of sources, into the cells that S.3 learns from.

    A cell holds the examples of one label in one partition. One with fewer than four
    right or four wrong predictions is left out.

    Args:
        partitions: The values that `partitions` returns.
        by_label: If false, a cell holds a whole partition, which is the ablation of the
            paper's Table 6.

    Returns:
        Data whose classes are the cells, with the subgroups "right" and "wrong".
    """
    if not by_label:
        return _join(list(partitions))
    return _join([part[part.y == y] for part in partitions for y in part.y.unique()])


def label_cells(sources: Iterable[GroupedData]) -> GroupedData:
    """Return cells for a plain triplet embedding: each class against all the others.

    Args:
        sources: The source tasks.

    Returns:
        A cell for each class, as from `mistake_cells`. Its own examples are "right",
        and all others "wrong".
    """
    cells = [
        source.regroup(np.take(OUTCOMES, (source.y != y).long().numpy()), OUTCOMES)
        for source in sources
        for y in source.y.unique()
    ]
    return _join(cells)


def learn_embedding(
    model: nn.Module,
    cells: GroupedData,
    settings: Settings,
    *,
    form: TripletForm = "pairwise",
    margin: float = 0.3,
    seed: int = 0,
    device: Device = None,
) -> nn.Module:
    """S.3: train an encoder to separate each cell's right and wrong predictions.

    Args:
        model: A copy of its encoder is trained.
        cells: The result of `mistake_cells` or `label_cells`.
        settings: How to train. The batch size counts the right predictions from each
            cell, and as many wrong ones join them.
        form: "pairwise", as in the authors' code, or "mean", as in their paper.
        margin: The triplet loss's margin, in squared distance.
        seed: Sets all that is random.
        device: Where to compute. Default: a GPU if there is one.

    Returns:
        The trained encoder.
    """
    if settings.batch_size < 2:
        raise ValueError("A triplet loss needs a batch of at least two on each side.")
    settings = replace(settings, batch_size=2 * cells.n_classes * settings.batch_size)
    encoder, loss = with_features(model, "TOFU").encoder, TripletLoss(form, margin)
    trainer = stage(settings, seed, device, "embedding")
    return trainer.train(encoder, cells, loss, "groups").model


def _join(cells: Sequence[GroupedData]) -> GroupedData:
    cells = [cell for cell in cells if cell.counts.sum(0).min() >= MIN_EXAMPLES]
    if not cells:
        raise ValueError(
            f"No cell has {MIN_EXAMPLES} right and {MIN_EXAMPLES} wrong predictions, "
            "so there is no contrast to learn from. Train the environments' "
            "classifiers for fewer steps, or use a larger or harder source task."
        )
    return GroupedData(
        Inputs.join([cell.x for cell in cells]),
        np.repeat(np.arange(len(cells)), [len(cell) for cell in cells]),
        np.concatenate([np.take(OUTCOMES, cell.z.numpy()) for cell in cells]),
    )
