"""Objectives that lean towards the groups with the highest loss."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens.data import Batch, GroupedData
from modellens.models import with_features
from modellens.objectives.base import (
    Losses,
    MeanLoss,
    Step,
    WrappingObjective,
    group_means,
)


class GroupDROLoss(MeanLoss):
    r"""GroupDRO (Sagawa et al., arXiv 1911.08731): a soft maximum over groups.

    With :math:`\ell_g = L_g + C / \sqrt{n_g}`, every step multiplies the weight
    :math:`q_g` by :math:`\exp(\eta \ell_g)`, normalises the weights and returns
    :math:`\sum_g q_g \ell_g`. A group that is absent from a batch keeps its weight
    and takes no part in that step.

    Args:
        step_size: :math:`\eta`. With 0, every group counts the same.
        adjustment: :math:`C`, a head start for small groups, which overfit sooner.
    """

    log_weights: Tensor  # (classes, subgroups)
    margins: Tensor

    def __init__(self, step_size: float = 0.01, adjustment: float = 0.0) -> None:
        super().__init__()
        self.step_size = step_size
        self.adjustment = adjustment

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Start from equal weights."""
        sizes = data.counts.clamp(min=1)
        self.register_buffer("log_weights", torch.zeros(sizes.shape))
        self.register_buffer("margins", self.adjustment / sizes.sqrt())

    def reduce(self, losses: Tensor, batch: Batch) -> Tensor:
        """Update the weights, and return the weighted sum of the groups' losses."""
        means, present = group_means(losses, batch.group, self.margins.numel())
        present = present.view_as(self.margins)
        adjusted = (means.view_as(self.margins) + self.margins) * present
        self.log_weights += self.step_size * adjusted.detach()
        return (self.weights(present) * adjusted).sum()

    def weights(self, present: Tensor) -> Tensor:
        """Return weights that sum to one over all groups that are present."""
        scores = self.log_weights.masked_fill(~present, -torch.inf)
        return scores.flatten().softmax(0).view_as(scores)


class SGDROLoss(GroupDROLoss):
    """Subgroup DRO (Goel et al.): a soft maximum within each class, then the mean.

    Each class keeps a fixed part of the weight, its share of the groups, so a hard
    class cannot draw attention away from an easy one.
    """

    def weights(self, present: Tensor) -> Tensor:
        """Return weights that are normalised within each class."""
        scores = self.log_weights.masked_fill(~present, -torch.inf)
        within_class = scores.softmax(1).nan_to_num(0.0)  # 0 for an absent class
        return within_class * present.sum(1, keepdim=True) / present.sum()


class WorstGroupLoss(MeanLoss):
    """A hard maximum: the mean loss of the group in which it is highest."""

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Count the groups."""
        self.groups = data.counts.numel()

    def reduce(self, losses: Tensor, batch: Batch) -> Tensor:
        """Return the highest of the groups' losses."""
        return group_means(losses, batch.group, self.groups)[0].max()


class GroupLabelLoss(WrappingObjective):
    """A risk whose labels are the groups, for a model whose head scores each group."""

    base: MeanLoss

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the risk of predicting each example's group."""
        model = with_features(model, "GroupLabelLoss")
        logits = model.head(model.encoder(batch.x))
        losses = F.cross_entropy(logits, batch.group, reduction="none")
        return {"classification": self.base.reduce(losses, batch)}
