"""Objectives that train a second network, to find the examples that a bias fails on."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens.data import Batch, GroupedData
from modellens.objectives.base import Losses, Objective, Step, class_weights


def generalised_cross_entropy(logits: Tensor, y: Tensor, q: float) -> Tensor:
    """A loss for each example that neglects those which the model finds hard."""
    return (1 - (-q * F.cross_entropy(logits, y, reduction="none")).exp()) / q


class LfFLoss(Objective):
    """Learning from Failure (Nam et al., arXiv 2007.02561).

    A second network is encouraged to be biased. The model gives more weight to an
    example the harder that network finds it, compared with the model itself.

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
        """Create the biased network, and a record of every example's losses."""
        self.biased = copy.deepcopy(model)
        self.register_buffer("averages", torch.zeros(len(data), 2))
        self.register_buffer("members", F.one_hot(data.y, data.n_classes).T.bool())

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the biased network's loss, and the model's weighted one."""
        biased = self.biased(batch.x)
        theirs = F.cross_entropy(biased, batch.y, reduction="none")
        ours = F.cross_entropy(model(batch.x), batch.y, reduction="none")
        weights = self.weights(torch.stack([theirs, ours], 1).detach(), batch)
        return {
            "biased": generalised_cross_entropy(biased, batch.y, self.q).mean(),
            "classification": (weights * ours).mean(),
        }

    def weights(self, losses: Tensor, batch: Batch) -> Tensor:
        """Smooth both losses, scale them by their class's highest, and compare them."""
        smoothed = losses.lerp(self.averages[batch.index], self.smoothing)
        self.averages[batch.index] = smoothed
        highest = (self.members[:, :, None] * self.averages).amax(1)
        theirs, ours = (smoothed / highest[batch.y].clamp(min=1e-8)).T
        return theirs / (theirs + ours + 1e-8)


def flip_chance(logits: Tensor) -> Tensor:
    """Rescale confidence so that a blind guess gives 0, and certainty 1."""
    classes = logits.shape[1]
    return (logits.softmax(1).amax(1) - 1 / classes) * classes / (classes - 1)


class TwinLoss(Objective):
    """XRM's twins (Pezeshki et al., arXiv 2309.16748), in a ``ModuleList`` of two.

    Each twin learns from its own half of the examples. An example's label may be
    replaced by the other twin's prediction, more often the surer that twin is.
    """

    labels: Tensor
    owner: Tensor

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Give each example to a twin."""
        self.register_buffer("labels", data.y.clone())
        self.register_buffer("owner", torch.randint(2, (len(data),)))

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the class-balanced loss, and flip labels for the steps to come."""
        logits = torch.stack([twin(batch.x) for twin in model.children()], dim=1)
        rows, owner = torch.arange(len(logits)), self.owner[batch.index]
        own, other = logits[rows, owner], logits[rows, 1 - owner].detach()
        y = self.labels[batch.index]
        flip = torch.rand_like(other[:, 0]) < flip_chance(other)
        self.labels[batch.index] = torch.where(flip, other.argmax(1), y)
        losses = F.cross_entropy(own, y, reduction="none")
        return {"classification": losses @ class_weights(y)}
