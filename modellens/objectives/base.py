"""What every objective provides, and the simplest one."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from modellens._precision import in_32_bits
from modellens.data import Batch, GroupedData

Losses = dict[str, Tensor]


@dataclass(frozen=True)
class Step:
    """Where training stands.

    Args:
        index: The number of steps already taken.
        total: The number of steps in the whole run.
    """

    index: int
    total: int

    def ramp(self, share: float) -> float:
        """Rise linearly from 0 to 1 over the first ``share`` of training.

        Args:
            share: The share of training that the rise takes. With 0, there is none.

        Returns:
            A factor between 0 and 1.
        """
        return min(1.0, self.index / (share * self.total)) if share else 1.0


class Objective(nn.Module):
    """What one step of training minimises.

    The loop adds up the named losses that `forward` returns. It also trains, moves
    and saves the objective's own parameters and buffers, so keep all state in those.

    Attributes:
        second_order: Whether it differentiates a gradient, which not every device can.
    """

    second_order = False

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Create whatever depends on the model or the training data.

        Args:
            model: The network in training.
            data: The training data.
        """

    def refresh(self, model: nn.Module, data: GroupedData, step: Step) -> None:
        """Update state that needs more than one batch. Called before every step.

        Args:
            model: The network in training.
            data: The training data.
            step: Where training stands.
        """

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the named losses of a batch.

        Args:
            model: The network in training.
            batch: The step's examples.
            step: Where training stands.

        Returns:
            Scalars by name. The loop minimises their sum, and records each.
        """
        raise NotImplementedError


class MeanLoss(Objective):
    """Mean cross-entropy: empirical risk minimisation.

    Subclasses that weigh examples differently override `reduce`.
    """

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the classification loss of a batch.

        Args:
            model: The network in training.
            batch: The step's examples.
            step: Where training stands.

        Returns:
            The loss "classification".
        """
        return {"classification": self.risk(model(batch.x), batch)}

    def risk(self, logits: Tensor, batch: Batch) -> Tensor:
        """Turn a batch's logits into one loss.

        Args:
            logits: The model's output, ``(n, classes)``.
            batch: The step's examples.

        Returns:
            A scalar.
        """
        return self.reduce(F.cross_entropy(logits, batch.y, reduction="none"), batch)

    def reduce(self, losses: Tensor, batch: Batch) -> Tensor:
        """Turn each example's loss into one loss.

        Args:
            losses: Each example's loss, ``(n,)``.
            batch: The step's examples.

        Returns:
            A scalar.
        """
        return losses.mean()


class WrappingObjective(Objective):
    """An objective that builds on another, which it holds as ``base``."""

    def __init__(self, base: Objective) -> None:
        super().__init__()
        self.base = base

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Set up the inner objective.

        Args:
            model: The network in training.
            data: The training data.
        """
        self.base.setup(model, data)

    def refresh(self, model: nn.Module, data: GroupedData, step: Step) -> None:
        """Refresh the inner objective.

        Args:
            model: The network in training.
            data: The training data.
            step: Where training stands.
        """
        self.base.refresh(model, data, step)


def class_weights(y: Tensor) -> Tensor:
    """Return example weights that sum to one, with an equal share for each class."""
    sizes = (y[:, None] == y).sum(1)
    return (1 / sizes) / (1 / sizes).sum()


@in_32_bits
def group_means(values: Tensor, group: Tensor, n_groups: int) -> tuple[Tensor, Tensor]:
    """Return the mean of the values in each group, and which groups have any.

    The mean of an absent group is 0.
    """
    if values.ndim != 1 or values.shape != group.shape:
        raise ValueError(
            'Give one loss and one group for each example, as from reduction="none". '
            f"Got the shapes {tuple(values.shape)} and {tuple(group.shape)}."
        )
    if group.is_floating_point():
        raise ValueError("Groups must be whole numbers, in a tensor of integers.")
    members = F.one_hot(group.long(), n_groups).to(values.dtype)  # (n, groups)
    sizes = members.sum(0)
    return values @ members / sizes.clamp(min=1), sizes > 0


def reverse_gradient(x: Tensor, strength: float) -> Tensor:
    """Return x, but send gradients back multiplied by ``-strength``."""
    return x.detach() - strength * (x - x.detach())
