"""TOFU's step S.3: a triplet loss whose embedding captures the unstable feature."""

from collections.abc import Callable
from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from modellens._names import look_up
from modellens.data import Batch, GroupedData
from modellens.objectives.base import Losses, Objective, Step


def pairwise_triplet(right: Tensor, wrong: Tensor, margin: float) -> Tensor:
    """The form in the authors' code, which compares single examples.

    Each right example should be nearer to every other right one than to the wrong one
    in the same position. Both arguments are ``(cells, n, features)``, and the result
    has a loss for each cell.
    """
    near, far = _squared_distances(right, right), _squared_distances(right, wrong)
    return F.relu(margin + near - far).mean((-2, -1))


def mean_triplet(right: Tensor, wrong: Tensor, margin: float) -> Tensor:
    """The form in the paper, which compares the means of three batches.

    The two halves of ``right`` are the first two batches, and ``wrong`` is the third.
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
    sides. Batches must be sampled by "groups".
    """

    def __init__(self, form: TripletForm = "pairwise", margin: float = 0.3) -> None:
        super().__init__()
        self.triplet = look_up("triplet loss", form, TRIPLETS)
        self.margin = margin

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Count the cells."""
        self.cells = data.n_classes

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the triplet loss of a batch."""
        right, wrong = model(batch.x).unflatten(0, (self.cells, 2, -1)).unbind(1)
        return {"triplet": self.triplet(right, wrong, self.margin).mean()}
