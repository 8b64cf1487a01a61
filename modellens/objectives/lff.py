"""LfF (Nam et al., arXiv 2007.02561): upweight what a biased network gets wrong."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens.data import Batch, GroupedData
from modellens.objectives.base import Losses, Objective, Step


def generalised_cross_entropy(logits: Tensor, y: Tensor, q: float) -> Tensor:
    """``(1 - p_y^q) / q``: cross-entropy's gradient times p_y^q, so easy cases lead."""
    return (1 - (-q * F.cross_entropy(logits, y, reduction="none")).exp()) / q


class LfFLoss(Objective):
    """Learning from Failure. `modellens.LfF` has the equations.

    A second network is encouraged to be biased. The model gives more weight to an
    example the harder that network finds it, compared with the model itself.

    Source: Nam et al., Learning from Failure, arXiv 2007.02561.

    Args:
        q: The exponent of the biased network's generalised cross-entropy.
        smoothing: The share of an example's past losses in their moving average.
    """

    averages: Tensor  # (examples, 2): the biased network's loss, and the model's
    members: Tensor  # (classes, examples)

    def __init__(self, q: float = 0.7, smoothing: float = 0.7) -> None:
        super().__init__()
        self.q = q
        self.smoothing = smoothing

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Create the biased network, and a record of every example's losses.

        Args:
            model: The network in training.
            data: The training data.
        """
        self.biased = copy.deepcopy(model)
        self.register_buffer("averages", torch.zeros(len(data), 2))
        self.register_buffer("members", F.one_hot(data.y, data.n_classes).T.bool())

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the biased network's loss, and the model's weighted one.

        Args:
            model: The network in training.
            batch: The step's examples.
            step: Where training stands.

        Returns:
            The losses "biased" and "classification".
        """
        biased = self.biased(batch.x)
        biased_loss = F.cross_entropy(biased, batch.y, reduction="none")
        model_loss = F.cross_entropy(model(batch.x), batch.y, reduction="none")
        both = torch.stack([biased_loss, model_loss], 1).detach()
        weights = self.weights(both, batch)
        return {
            "biased": generalised_cross_entropy(biased, batch.y, self.q).mean(),
            "classification": (weights * model_loss).mean(),
        }

    def weights(self, losses: Tensor, batch: Batch) -> Tensor:
        """Smooth both losses, scale them by their class's highest, and compare them.

        Args:
            losses: The biased network's and the model's cross-entropy, ``(n, 2)``.
            batch: The step's examples.

        Returns:
            Each example's weight, ``(n,)``, between 0 and 1.
        """
        smoothed = losses.lerp(self.averages[batch.index], self.smoothing)
        self.averages[batch.index] = smoothed
        highest = (self.members[:, :, None] * self.averages).amax(1)
        biased_loss, model_loss = (smoothed / highest[batch.y].clamp(min=1e-8)).T
        return biased_loss / (biased_loss + model_loss + 1e-8)
