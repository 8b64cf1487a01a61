"""EIIL (Creager et al., arXiv 2010.07249): environments that violate invariance."""

import numpy as np
import torch
from torch import Tensor, nn

from modellens._runtime import Device, generator
from modellens.data import GroupedData
from modellens.metrics.evaluation import logits_and_data
from modellens.objectives.irm import scale_gradients


def eiil_objective(q: Tensor, gradients: Tensor) -> Tensor:
    """IRM's penalty, for soft memberships ``q`` of the first of two environments."""
    return (q * gradients).mean() ** 2 + ((1 - q) * gradients).mean() ** 2


def eiil_environments(
    model: nn.Module, data: GroupedData, *, seed: int = 0, device: Device = None
) -> GroupedData:
    """Regroup data into the two environments in which a model is least invariant.

    `modellens.EIIL` has the equation.

    Source: Creager et al., Environment Inference for Invariant Learning,
    arXiv 2010.07249.

    Args:
        model: A model that was trained by ERM.
        data: The examples to divide.
        seed: Sets all that is random.
        device: Where to compute. Default: a GPU if there is one.

    Returns:
        The data, with two subgroups. In "overconfident", scaling the logits up would
        raise the loss, and in "underconfident" it would lower it.
    """
    logits, matched = logits_and_data(model, data, device)
    gradients = scale_gradients(logits, matched.y).double()
    # Without rescaling, Adam's epsilon would swamp a confident model's tiny gradients.
    gradients = gradients / gradients.abs().mean().clamp(min=1e-30)
    scores = torch.randn(len(data), generator=generator(seed, "eiil")).requires_grad_()
    optimizer = torch.optim.Adam([scores], lr=0.02, maximize=True)
    for _ in range(500):
        optimizer.zero_grad()
        eiil_objective(scores.sigmoid(), gradients).backward()
        optimizer.step()
    over = scores > 0
    over = over if gradients[over].sum() > gradients[~over].sum() else ~over
    names = ("underconfident", "overconfident")
    return data.regroup(np.take(names, over.long().numpy()), names)
