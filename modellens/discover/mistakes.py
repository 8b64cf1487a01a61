"""Groups from what a biased model gets wrong: the steps of JTT, XRM and EIIL."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from modellens._runtime import Device, derive_seed, generator
from modellens.data import GroupedData
from modellens.metrics import logits
from modellens.models import with_new_head
from modellens.objectives import TwinLoss
from modellens.objectives.invariance import scale_gradients
from modellens.training import Settings
from modellens.training.trainer import stage

VERDICTS = ("right", "wrong")


def mistakes(
    models: Sequence[nn.Module], data: GroupedData, *, device: Device = None
) -> GroupedData:
    """Regroup data as "wrong" where any of the models errs, and else as "right"."""
    errs = [logits(m, data, device=device).argmax(1) != data.y for m in models]
    wrong = torch.stack(errs).any(0).long().numpy()
    return data.regroup(np.take(VERDICTS, wrong), VERDICTS)


def train_twins(
    model: nn.Module,
    data: GroupedData,
    settings: Settings,
    rates: Sequence[float],
    *,
    seed: int = 0,
    device: Device = None,
) -> list[nn.Module]:
    """Train XRM's twins at each learning rate, and keep those that flip most labels.

    Twins that flip every label of some class are kept only if all do.
    """
    twins = nn.ModuleList(
        with_new_head(model, data.n_classes, derive_seed(seed, "twin", i), "XRM")
        for i in range(2)
    )

    def attempt(lr: float) -> tuple[tuple[bool, int], nn.Module]:
        objective = TwinLoss()
        trainer = stage(replace(settings, lr=lr), seed, device, "twins")
        trained = trainer.train(twins, data, objective).model
        labels = objective.labels.cpu()
        whole = len(labels.unique()) == len(data.y.unique())
        return (whole, int((labels != data.y).sum())), trained

    _, best = max(map(attempt, rates), key=lambda result: result[0])
    return list(best.children())


def eiil_objective(q: Tensor, slopes: Tensor) -> Tensor:
    """IRM's penalty, for soft memberships ``q`` of the first of two environments."""
    return (q * slopes).mean() ** 2 + ((1 - q) * slopes).mean() ** 2


def eiil_environments(
    model: nn.Module, data: GroupedData, *, seed: int = 0, device: Device = None
) -> GroupedData:
    """Regroup data into the two environments in which a model is least invariant.

    This is EIIL (Creager et al., arXiv 2010.07249). In "overconfident", scaling the
    logits up would raise the loss, and in "underconfident" it would lower it.
    """
    slopes = scale_gradients(logits(model, data, device=device), data.y).double()
    slopes = slopes / slopes.abs().mean().clamp(min=1e-30)  # keeps Adam's steps whole
    scores = torch.randn(len(data), generator=generator(seed, "eiil")).requires_grad_()
    optimizer = torch.optim.Adam([scores], lr=0.02, maximize=True)
    for _ in range(500):
        optimizer.zero_grad()
        eiil_objective(scores.sigmoid(), slopes).backward()
        optimizer.step()
    side = scores > 0
    side = side if slopes[side].sum() > slopes[~side].sum() else ~side
    names = ("underconfident", "overconfident")
    return data.regroup(np.take(names, side.long().numpy()), names)
