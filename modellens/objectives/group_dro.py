"""GroupDRO, SGDRO and the worst-group loss, which upweight groups with a high loss.

Each is a function of plain tensors, which an objective calls for the loop.
"""

from collections.abc import Callable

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


def over_all_groups(log_weights: Tensor, present: Tensor) -> Tensor:
    """GroupDRO's weights: a softmax over the groups that are present."""
    scores = log_weights.masked_fill(~present, -torch.inf)
    return scores.flatten().softmax(0).view_as(scores)


def within_classes(log_weights: Tensor, present: Tensor) -> Tensor:
    """SGDRO's weights: a softmax in each class, times its share of the groups."""
    scores = log_weights.masked_fill(~present, -torch.inf)
    within_class = scores.softmax(1).nan_to_num(0.0)  # 0 for an absent class
    return within_class * present.sum(1, keepdim=True) / present.sum()


def group_dro_loss(
    losses: Tensor,
    groups: Tensor,
    log_weights: Tensor,
    *,
    step_size: float = 0.01,
    margins: Tensor | float = 0.0,
    normalise: Callable[[Tensor, Tensor], Tensor] = over_all_groups,
) -> Tensor:
    """Update GroupDRO's weights in place, and return the weighted loss of a batch.

    With L_g the mean loss of group g in the batch::

        log_weights_g += step_size * (L_g + margin_g)
        loss = sum_g softmax(log_weights)_g * (L_g + margin_g)

    A group that is absent from the batch keeps its weight and takes no part. No
    gradient flows through the weights.

    Source: Sagawa et al., Distributionally Robust Neural Networks for Group Shifts,
    arXiv 1911.08731.

    Args:
        losses: Each example's loss, ``(n,)``, as from ``reduction="none"``.
        groups: Each example's group, ``(n,)``, as a position in the flattened
            ``log_weights``.
        log_weights: The method's state, with an entry for each group, on the device of
            the losses. Start from zeros, pass the same tensor at every step, and save
            it with your checkpoints.
        step_size: How fast weight moves to a group with a high loss. Pass 0 to leave
            the weights alone, as when you score validation data.
        margins: Added to the groups' losses, in the shape of ``log_weights``. The
            paper's group adjustment is ``C / counts.sqrt()``, from the training set.
        normalise: Turns the log-weights, and a mask of the groups that are present,
            into weights that sum to one. Default: a softmax over those groups.

    Returns:
        A scalar to minimise.

    Example:
        >>> losses, groups = torch.tensor([1.0, 2.0]), torch.tensor([0, 1])
        >>> log_weights = torch.zeros(2)
        >>> group_dro_loss(losses, groups, log_weights, step_size=1.0)
        tensor(1.7311)
        >>> log_weights.softmax(0)
        tensor([0.2689, 0.7311])
    """
    if isinstance(margins, Tensor) and margins.shape not in ((), log_weights.shape):
        raise ValueError(
            f"margins must have the shape of log_weights, {tuple(log_weights.shape)}, "
            f"not {tuple(margins.shape)}."
        )
    means, present = group_means(losses, groups, log_weights.numel())
    present = present.view_as(log_weights)
    adjusted = (means.view_as(log_weights) + margins).masked_fill(~present, 0.0)
    log_weights += step_size * adjusted.detach()
    return (normalise(log_weights, present) * adjusted).sum()


def sgdro_loss(
    losses: Tensor,
    labels: Tensor,
    subgroups: Tensor,
    log_weights: Tensor,
    *,
    step_size: float = 0.01,
    margins: Tensor | float = 0.0,
) -> Tensor:
    """Update SGDRO's weights in place, and return the weighted loss of a batch.

    This is `group_dro_loss` with the softmax taken within each class y::

        loss = sum_y share_y * sum_z softmax(log_weights_y)_z * (L_yz + margin_yz)

    A class's share is its fraction of the groups in the batch, which makes the outer
    sum a mean when all classes have equally many.

    Source: Goel et al., Model Patching, arXiv 2008.06775.

    Args:
        losses: Each example's loss, ``(n,)``, as from ``reduction="none"``.
        labels: Each example's class, ``(n,)``, counted from 0.
        subgroups: Each example's subgroup within its class, ``(n,)``, counted from 0.
        log_weights: The method's state, ``(classes, subgroups)``. Start from zeros,
            and pass the same tensor at every step.
        step_size: How fast weight moves to a subgroup with a high loss.
        margins: Added to the groups' losses, ``(classes, subgroups)``.

    Returns:
        A scalar to minimise.

    Example:
        >>> losses = torch.tensor([1.0, 2.0, 5.0, 5.0])
        >>> labels, subgroups = torch.tensor([[0, 0, 1, 1], [0, 1, 0, 1]])
        >>> sgdro_loss(losses, labels, subgroups, torch.zeros(2, 2), step_size=1.0)
        tensor(3.3655)
    """
    if log_weights.ndim != 2:
        raise ValueError("log_weights must have the shape (classes, subgroups).")
    if labels.shape != subgroups.shape:
        raise ValueError("labels and subgroups must both have the shape (n,).")
    width = log_weights.shape[1]
    # Left unchecked, such a subgroup would count as one of the neighbouring class.
    if ((subgroups < 0) | (subgroups >= width)).any():
        raise ValueError(f"subgroups must lie between 0 and {width - 1}.")
    return group_dro_loss(
        losses,
        labels.long() * width + subgroups,
        log_weights,
        step_size=step_size,
        margins=margins,
        normalise=within_classes,
    )


def worst_group_loss(losses: Tensor, groups: Tensor, n_groups: int = -1) -> Tensor:
    """Return the highest of the groups' mean losses in a batch: ``max_g L_g``.

    Only that group gets a gradient, so draw several examples from every group.

    Source: Bao et al., Learning Stable Classifiers by Transferring Unstable Features,
    arXiv 2106.07847.

    Args:
        losses: Each example's loss, ``(n,)``, as from ``reduction="none"``.
        groups: Each example's group, ``(n,)``, counted from 0.
        n_groups: The number of groups. With -1 it is read from ``groups``, which
            makes the host wait for a GPU.

    Returns:
        A scalar to minimise.

    Example:
        >>> worst_group_loss(torch.tensor([1.0, 4.0, 2.0]), torch.tensor([0, 0, 1]))
        tensor(2.5000)
    """
    means, present = group_means(losses, groups, n_groups)
    return means.masked_fill(~present, -torch.inf).max()


class GroupDROLoss(MeanLoss):
    """GroupDRO, a soft maximum over groups: `group_dro_loss` with its state.

    The buffer ``log_weights`` holds the groups' weights, ``(classes, subgroups)``.

    Args:
        step_size: How fast weight moves to a group with a high loss. With 0, all groups
            count the same.
        adjustment: Adds ``adjustment / sqrt(size)`` to each group's loss, because small
            groups overfit sooner.
    """

    log_weights: Tensor  # (classes, subgroups)
    margins: Tensor

    def __init__(self, step_size: float = 0.01, adjustment: float = 0.0) -> None:
        super().__init__()
        self.step_size = step_size
        self.adjustment = adjustment

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Start from equal weights.

        Args:
            model: The network in training.
            data: The training data.
        """
        sizes = data.counts.clamp(min=1)
        self.register_buffer("log_weights", torch.zeros(sizes.shape))
        self.register_buffer("margins", self.adjustment / sizes.sqrt())

    def reduce(self, losses: Tensor, batch: Batch) -> Tensor:
        """Update the weights, and return the weighted sum of the groups' losses.

        Args:
            losses: Each example's loss, ``(n,)``.
            batch: The step's examples.

        Returns:
            A scalar.
        """
        return group_dro_loss(
            losses,
            batch.group,
            self.log_weights,
            step_size=self.step_size,
            margins=self.margins,
            normalise=lambda _, present: self.weights(present),
        )

    def weights(self, present: Tensor) -> Tensor:
        """Return weights that sum to one over all groups that are present.

        Args:
            present: Which groups the batch holds, ``(classes, subgroups)``.

        Returns:
            A weight for each group, ``(classes, subgroups)``; 0 if it is absent.
        """
        return over_all_groups(self.log_weights, present)


class SGDROLoss(GroupDROLoss):
    """Subgroup DRO, a soft maximum within each class: `sgdro_loss` with its state.

    Each class keeps a fixed part of the weight, its share of the groups, so a hard
    class cannot draw weight away from an easy one.

    Args:
        step_size: How fast weight moves to a group with a high loss. With 0, all groups
            count the same.
        adjustment: Adds ``adjustment / sqrt(size)`` to each group's loss, because small
            groups overfit sooner.
    """

    def weights(self, present: Tensor) -> Tensor:
        """Return weights that are normalised within each class.

        Args:
            present: Which groups the batch holds, ``(classes, subgroups)``.

        Returns:
            A weight for each group, ``(classes, subgroups)``; 0 if it is absent.
        """
        return within_classes(self.log_weights, present)


class WorstGroupLoss(MeanLoss):
    """A hard maximum over the groups' mean losses. See `worst_group_loss`."""

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Count the groups.

        Args:
            model: The network in training.
            data: The training data.
        """
        self.groups = data.counts.numel()

    def reduce(self, losses: Tensor, batch: Batch) -> Tensor:
        """Return the highest of the groups' losses.

        Args:
            losses: Each example's loss, ``(n,)``.
            batch: The step's examples.

        Returns:
            A scalar.
        """
        return worst_group_loss(losses, batch.group, self.groups)


class GroupLabelLoss(WrappingObjective):
    """A risk whose labels are the groups, for a model whose head scores each group.

    Args:
        base: Reduces the examples' losses to one.
    """

    base: MeanLoss

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the risk of predicting each example's group.

        Args:
            model: The network in training.
            batch: The step's examples.
            step: Where training stands.

        Returns:
            The loss "classification".
        """
        model = with_features(model, "GroupLabelLoss")
        logits = model.head(model.encoder(batch.x))
        losses = F.cross_entropy(logits, batch.group, reduction="none")
        return {"classification": self.base.reduce(losses, batch)}
