"""IRM (Arjovsky et al., arXiv 1907.02893): one classifier for every environment."""

import torch.nn.functional as F
from torch import Tensor, nn

from modellens.data import Batch, GroupedData
from modellens.objectives.base import Losses, Objective, Step, group_means


def scale_gradients(logits: Tensor, y: Tensor) -> Tensor:
    """Each example's derivative of ``cross_entropy(w * logits, y)`` at w = 1."""
    error = logits.softmax(1) - F.one_hot(y, logits.shape[1])
    return (error * logits).sum(1)


class IRMLoss(Objective):
    """IRMv1, with subgroups as environments. `modellens.IRM` has the equation.

    The penalty is each environment's squared mean derivative, as in IRM's paper;
    CAMEL's code squares each example's. Both terms are averaged over the environments
    in the batch.

    Source: Arjovsky et al., Invariant Risk Minimization, arXiv 1907.02893.

    Args:
        weight: The weight of the penalty.
        warmup: The share of training before the penalty starts.
    """

    def __init__(self, weight: float, warmup: float = 0.0) -> None:
        super().__init__()
        self.weight = weight
        self.warmup = warmup

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Count the environments.

        Args:
            model: The network in training.
            data: The training data.
        """
        self.environments = data.n_subgroups

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the mean risk and the weighted penalty.

        Args:
            model: The network in training.
            batch: The step's examples.
            step: Where training stands.

        Returns:
            The losses "classification" and "invariance".
        """
        logits, k = model(batch.x), self.environments
        losses = F.cross_entropy(logits, batch.y, reduction="none")
        risks, present = group_means(losses, batch.z, k)
        gradients, _ = group_means(scale_gradients(logits, batch.y), batch.z, k)
        weight = self.weight * (step.index >= self.warmup * step.total)
        return {
            "classification": risks.sum() / present.sum(),
            "invariance": weight * gradients.square().sum() / present.sum(),
        }
