"""DG-MMLD (Matsuura and Harada, arXiv 1911.07661): invariance to latent domains."""

import math

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.metrics import confusion_matrix
from torch import Tensor, nn

from modellens._adapter import as_logits
from modellens._runtime import device_of
from modellens.data import Batch, GroupedData
from modellens.metrics.evaluation import logits
from modellens.models import with_features
from modellens.objectives.base import (
    Losses,
    Objective,
    Step,
    class_weights,
    reverse_gradient,
)
from modellens.objectives.sources import adversary


def style(maps: Tensor) -> Tensor:
    """Return the mean and the standard deviation of each channel, over positions."""
    return torch.cat([maps.flatten(2).mean(2), maps.flatten(2).std(2)], dim=1)


def styles(model: nn.Module, data: GroupedData) -> Tensor:
    """Return every example's style in the model's first two convolutions.

    Inputs that are features, such as a frozen backbone's, have no positions left. They
    are then their own style: the channels' means, at the last layer.
    """
    if len(data.x.shape) == 2:
        return data.x[:]
    layers = [m for m in model.modules() if isinstance(m, nn.Conv1d | nn.Conv2d)][:2]
    if not layers:
        raise TypeError("DG-MMLD needs a model with a convolution.")
    found: dict[nn.Module, list[Tensor]] = {layer: [] for layer in layers}
    hooks = [
        layer.register_forward_hook(lambda m, _, maps: found[m].append(style(maps)))
        for layer in layers
    ]
    try:
        logits(model, data, device=device_of(model))
    finally:
        for hook in hooks:
            hook.remove()
    return torch.cat([torch.cat(parts) for parts in found.values()], dim=1).cpu()


def align(new: Tensor, old: Tensor, clusters: int) -> Tensor:
    """Renumber clusters so that as many examples as possible keep their number."""
    overlap = confusion_matrix(new, old, labels=range(clusters))
    return torch.from_numpy(linear_sum_assignment(overlap, maximize=True)[1])[new]


def ramp(done: float) -> float:
    """Rise from 0 towards 1, quickly at first."""
    return 2 / (1 + math.exp(-10 * done)) - 1


class MMLDLoss(Objective):
    """Cross-entropy, an adversary on pseudo-domains, and the predictions' entropy.

    `modellens.DGMMLD` has the equation.

    Source: Matsuura and Harada, Domain Generalization Using a Mixture of Multiple
    Latent Domains, arXiv 1911.07661.

    Args:
        domains: How many clusters of style to find.
        weight: The final weight of the reversed gradient, and of the entropy.
        rounds: How many times in a run to cluster afresh.
    """

    domain: Tensor

    def __init__(self, domains: int = 3, weight: float = 1.0, rounds: int = 5) -> None:
        super().__init__()
        self.domains, self.weight, self.rounds = domains, weight, rounds

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Create the adversary, and a record of every example's domain.

        Args:
            model: The network in training.
            data: The training data.
        """
        width = with_features(model, "DG-MMLD").head.in_features
        self.adversary = adversary(width, self.domains)
        self.register_buffer("domain", torch.zeros(len(data), dtype=torch.long))

    def refresh(self, model: nn.Module, data: GroupedData, step: Step) -> None:
        """Cluster the examples by style, if a round begins.

        Args:
            model: The network in training.
            data: The training data.
            step: Where training stands.
        """
        if step.index % math.ceil(step.total / self.rounds) == 0:
            kmeans = KMeans(self.domains, random_state=int(torch.randint(2**31, ())))
            found = torch.from_numpy(kmeans.fit_predict(styles(model, data).numpy()))
            self.domain.copy_(align(found.long(), self.domain.cpu(), self.domains))

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the three losses of a batch.

        Args:
            model: The network in training.
            batch: The step's examples.
            step: Where training stands.

        Returns:
            The losses "classification", "domain" and "entropy".
        """
        model = with_features(model, "DG-MMLD")
        weight = self.weight * ramp(step.index / step.total)
        features, domain = model.encoder(batch.x), self.domain[batch.index]
        log_p = as_logits(model.head(features)).log_softmax(1)
        domain_logits = self.adversary(reverse_gradient(features, weight))
        domain_losses = F.cross_entropy(domain_logits, domain, reduction="none")
        return {
            "classification": F.nll_loss(log_p, batch.y),
            "domain": domain_losses @ class_weights(domain),
            "entropy": -weight * (log_p.exp() * log_p).sum(1).mean(),
        }
