"""XRM (Pezeshki et al., arXiv 2309.16748): twins that relabel each other's data."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens.data import Batch, GroupedData
from modellens.objectives.base import Losses, Objective, Step, class_weights


def flip_probability(logits: Tensor) -> Tensor:
    """Rescale confidence so that a uniform prediction gives 0, and certainty 1."""
    classes = logits.shape[1]
    return (logits.softmax(1).amax(1) - 1 / classes) * classes / (classes - 1)


class TwinLoss(Objective):
    """XRM's loss, for a ``ModuleList`` of two twins. `modellens.XRM` has the equation.

    Each twin learns from its own half of the examples. An example's label may be
    replaced by the other twin's prediction, more often the surer that twin is.

    Source: Pezeshki et al., Discovering Environments with XRM, arXiv 2309.16748.
    """

    labels: Tensor  # (examples,): the labels as flipped so far
    owner: Tensor  # (examples,): which twin trains on each

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Give each example to a twin.

        Args:
            model: The network in training.
            data: The training data.
        """
        self.register_buffer("labels", data.y.clone())
        self.register_buffer("owner", torch.randint(2, (len(data),)))

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the class-balanced loss, and flip labels for the steps to come.

        Args:
            model: The network in training.
            batch: The step's examples.
            step: Where training stands.

        Returns:
            The loss "classification".
        """
        logits = torch.stack([twin(batch.x) for twin in model.children()], dim=1)
        rows, owner = torch.arange(len(logits)), self.owner[batch.index]
        held_in, held_out = logits[rows, owner], logits[rows, 1 - owner].detach()
        y = self.labels[batch.index]
        flip = torch.rand_like(held_out[:, 0]) < flip_probability(held_out)
        self.labels[batch.index] = torch.where(flip, held_out.argmax(1), y)
        losses = F.cross_entropy(held_in, y, reduction="none")
        return {"classification": losses @ class_weights(y)}
