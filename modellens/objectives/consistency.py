"""Losses that ask for the same prediction on an example and on its copies.

Each function takes log-probabilities for the originals, ``(n, classes)``, and for
their copies, ``(n, k, classes)``, and returns one loss an example. Nothing is
detached: gradients reach the predictions on both sides.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens._names import look_up
from modellens.data import Batch
from modellens.objectives.base import (
    Losses,
    MeanLoss,
    Objective,
    Step,
    WrappingObjective,
)


def kl_divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    """KL(p || q), over the last dimension."""
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def mixture(log_p: Tensor) -> Tensor:
    """The log of the mean of k distributions: ``(n, k, classes) -> (n, classes)``."""
    return log_p.logsumexp(1) - math.log(log_p.shape[1])


def js_divergence(log_p: Tensor) -> Tensor:
    """The Jensen-Shannon divergence of k distributions, ``(n, k, classes)``."""
    return kl_divergence(log_p, mixture(log_p)[:, None]).mean(1)


def camel_consistency(original: Tensor, copies: Tensor) -> Tensor:
    """CAMEL's loss: the copies agree with each other, and the original with them."""
    self_consistency = js_divergence(copies)
    translation_consistency = kl_divergence(original, mixture(copies))
    return (self_consistency + translation_consistency) / 2


def js_consistency(original: Tensor, copies: Tensor) -> Tensor:
    """One divergence over the original and its copies, as in AugMix."""
    return js_divergence(torch.cat([original[:, None], copies], dim=1))


def kl_consistency(original: Tensor, copies: Tensor) -> Tensor:
    """The sum of the original's divergences from each copy, as in UDA."""
    return kl_divergence(original[:, None], copies).sum(1)


Form = Literal["camel", "js", "kl"]
FORMS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "camel": camel_consistency,
    "js": js_consistency,
    "kl": kl_consistency,
}


class ConsistencyLoss(WrappingObjective):
    """Stage 2 of CAMEL: a risk on the originals, plus weighted consistency.

    Args:
        base: The risk. It sees the originals only.
        weight: Multiplies the batch's mean consistency loss. The authors' code sums
            four group means, so multiply their weights by four.
        anneal: The share of training over which the weight rises from zero.
        form: The consistency loss: "camel", "js" or "kl".
    """

    base: MeanLoss

    def __init__(
        self, base: MeanLoss, weight: float, anneal: float = 0.0, form: Form = "camel"
    ) -> None:
        super().__init__(base)
        self.weight = weight
        self.anneal = anneal
        self.consistency = look_up("consistency loss", form, FORMS)

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the classification and consistency losses of a batch."""
        logits = forward_with_copies(model, batch)
        log_p = logits.float().log_softmax(-1)
        weight = self.weight * step.ramp(self.anneal)
        return {
            "classification": self.base.risk(logits[:, 0], batch),
            "consistency": weight * self.consistency(log_p[:, 0], log_p[:, 1:]).mean(),
        }


class AugmentedLoss(Objective):
    """Plain augmentation: copies are further training examples with the same label."""

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the mean cross-entropy over the originals and their copies."""
        logits = forward_with_copies(model, batch)
        labels = batch.y[:, None].expand(logits.shape[:2])
        return {
            "classification": F.cross_entropy(logits.flatten(0, 1), labels.flatten())
        }


def forward_with_copies(model: nn.Module, batch: Batch) -> Tensor:
    """Return logits, ``(n, 1 + k, classes)``, with each original before its copies.

    They share one forward pass, so that batch norm treats them alike.
    """
    if batch.copies is None:
        raise ValueError("This objective needs batches that carry copies.")
    x = torch.cat([batch.x[:, None], batch.copies], dim=1)
    logits: Tensor = model(x.flatten(0, 1)).unflatten(0, x.shape[:2])
    return logits


class WithCopies(WrappingObjective):
    """Give an objective fresh copies at every step, in place of stored ones.

    ``translator`` maps a batch to its copies. It is not trained.
    """

    def __init__(self, base: Objective, translator: nn.Module) -> None:
        super().__init__(base)
        self.translator = translator.requires_grad_(False)

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Translate a batch, and return the objective's losses."""
        if self.translator.training:
            self.translator.eval()
        batch = replace(batch, copies=self.translator(batch))
        losses: Losses = self.base(model, batch, step)
        return losses
