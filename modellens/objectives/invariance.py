"""Objectives that discourage features from revealing the subgroup."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens.data import Batch, GroupedData
from modellens.models import with_features
from modellens.objectives.base import Losses, Objective, Step, group_means


def scale_gradients(logits: Tensor, y: Tensor) -> Tensor:
    """Each example's derivative of ``cross_entropy(w * logits, y)`` at w = 1."""
    error = logits.softmax(1) - F.one_hot(y, logits.shape[1])
    return (error * logits).sum(1)


class IRMLoss(Objective):
    """IRMv1 (Arjovsky et al., arXiv 1907.02893), with subgroups as environments.

    If no environment's loss falls when the logits are rescaled, one classifier suits
    them all. The penalty is each environment's squared mean derivative, as in IRM's
    paper; CAMEL's code squares each example's. Both terms are averaged over the
    environments in the batch.

    Args:
        weight: The penalty's weight.
        warmup: The share of training before the penalty starts.
    """

    def __init__(self, weight: float, warmup: float = 0.0) -> None:
        super().__init__()
        self.weight = weight
        self.warmup = warmup

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Count the environments."""
        self.environments = data.n_subgroups

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the mean risk and the weighted penalty."""
        logits, k = model(batch.x), self.environments
        losses = F.cross_entropy(logits, batch.y, reduction="none")
        risks, present = group_means(losses, batch.z, k)
        slopes, _ = group_means(scale_gradients(logits, batch.y), batch.z, k)
        weight = self.weight * (step.index >= self.warmup * step.total)
        return {
            "classification": risks.sum() / present.sum(),
            "invariance": weight * slopes.square().sum() / present.sum(),
        }


def reverse_gradient(x: Tensor, strength: float) -> Tensor:
    """Return x, but send gradients back multiplied by ``-strength``."""
    return x.detach() - strength * (x - x.detach())


class CDATLoss(Objective):
    """Class-conditional domain-adversarial training, a baseline in CAMEL's paper.

    Each class has a linear head that learns to tell its subgroups apart from the
    features. The encoder gets that head's gradient reversed, and so learns to hide the
    subgroup.

    Args:
        strength: Scales the reversed gradient.
    """

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength = strength

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Create all classes' subgroup heads, as one layer."""
        width = with_features(model, "CDAT").head.in_features
        self.shape = (data.n_classes, data.n_subgroups)
        self.heads = nn.Linear(width, data.n_classes * data.n_subgroups)

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the classification loss, and that of each example's own head."""
        model = with_features(model, "CDAT")
        features = model.encoder(batch.x)
        guesses = self.heads(reverse_gradient(features, self.strength))
        own = guesses.unflatten(1, self.shape)[torch.arange(len(batch.y)), batch.y]
        return {
            "classification": F.cross_entropy(model.head(features), batch.y),
            "subgroup": F.cross_entropy(own, batch.z),
        }
