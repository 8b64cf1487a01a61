"""TOFU's step S.3: a triplet loss whose embedding captures the unstable feature."""

from collections.abc import Callable
from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from modellens._names import look_up
from modellens._precision import in_32_bits
from modellens.data import Batch, GroupedData
from modellens.objectives.base import Losses, Objective, Step


@in_32_bits
def pairwise_triplet(right: Tensor, wrong: Tensor, margin: float) -> Tensor:
    """The triplet loss of TOFU's code, which compares single examples.

    Each right example r_i should be nearer to any right one than to a wrong one::

        loss = mean_ij max(0, margin + |r_i - r_j|^2 - |r_i - w_j|^2)

    Args:
        right: Embeddings of right predictions, ``(cells, n, features)``.
        wrong: Embeddings of wrong predictions, in the same shape.
        margin: How much greater the squared distance to a wrong one should be.

    Returns:
        A loss for each cell, ``(cells,)``.
    """
    near, far = _squared_distances(right, right), _squared_distances(right, wrong)
    return F.relu(margin + near - far).mean((-2, -1))


@in_32_bits
def mean_triplet(right: Tensor, wrong: Tensor, margin: float) -> Tensor:
    """The triplet loss of TOFU's paper, which compares the means of three batches.

    With r_1 and r_2 the means of the halves of ``right``, and w that of ``wrong``::

        loss = max(0, margin + |r_1 - r_2|^2 - |r_1 - w|^2)

    Args:
        right: Embeddings of right predictions, ``(cells, n, features)``.
        wrong: Embeddings of wrong predictions, in the same shape.
        margin: How much greater the squared distance to a wrong one should be.

    Returns:
        A loss for each cell, ``(cells,)``.
    """
    first, second = (half.mean(-2) for half in right.chunk(2, dim=-2))
    near = (first - second).square().sum(-1)
    far = (first - wrong.mean(-2)).square().sum(-1)
    return F.relu(margin + near - far)


def _squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """Without a square root, whose gradient at zero is not a number."""
    lengths = a.square().sum(-1)[..., :, None] + b.square().sum(-1)[..., None, :]
    return lengths - 2 * a @ b.mT


TripletForm = Literal["pairwise", "mean"]
TRIPLETS: dict[str, Callable[[Tensor, Tensor, float], Tensor]] = {
    "pairwise": pairwise_triplet,
    "mean": mean_triplet,
}


class TripletLoss(Objective):
    """The mean triplet loss over cells, for a model that returns an embedding.

    The data's classes are the cells, and its two subgroups their right and wrong
    predictions. Batches must be sampled by "groups".

    Args:
        form: "pairwise", as in the authors' code, or "mean", as in their paper.
        margin: The triplet loss's margin, in squared distance.
    """

    def __init__(self, form: TripletForm = "pairwise", margin: float = 0.3) -> None:
        super().__init__()
        self.triplet = look_up("triplet loss", form, TRIPLETS)
        self.margin = margin

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Count the cells.

        Args:
            model: The network in training.
            data: The training data.
        """
        self.cells = data.n_classes

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the triplet loss of a batch.

        Args:
            model: The network in training.
            batch: The step's examples.
            step: Where training stands.

        Returns:
            The loss "triplet".
        """
        right, wrong = model(batch.x).unflatten(0, (self.cells, 2, -1)).unbind(1)
        return {"triplet": self.triplet(right, wrong, self.margin).mean()}
