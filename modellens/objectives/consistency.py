"""Losses that ask for the same prediction on an example and on its copies.

Nothing is detached: gradients reach the predictions on both sides.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens._names import look_up
from modellens._precision import unmixed
from modellens.data import Batch
from modellens.metrics.divergences import js_divergence, kl_divergence, mixture
from modellens.objectives.base import (
    Losses,
    MeanLoss,
    Objective,
    Step,
    WrappingObjective,
)


def camel_consistency(original: Tensor, copies: Tensor) -> Tensor:
    """CAMEL's loss: the copies agree with each other, and the original with them.

    With p the prediction on the original, and m the mean of those on its copies::

        loss = (JS(p_1, ..., p_k) + KL(p || m)) / 2

    Source: Goel et al., Model Patching, arXiv 2008.06775.

    Args:
        original: Log-probabilities for the originals, ``(n, classes)``.
        copies: Log-probabilities for their copies, ``(n, k, classes)``.

    Returns:
        Each example's loss, ``(n,)``, in nats.
    """
    self_consistency = js_divergence(copies)
    translation_consistency = kl_divergence(original, mixture(copies))
    return (self_consistency + translation_consistency) / 2


def js_consistency(original: Tensor, copies: Tensor) -> Tensor:
    """``JS(p, p_1, ..., p_k)``, over the original and its copies, as in AugMix.

    Args:
        original: Log-probabilities for the originals, ``(n, classes)``.
        copies: Log-probabilities for their copies, ``(n, k, classes)``.

    Returns:
        Each example's loss, ``(n,)``, in nats.
    """
    return js_divergence(torch.cat([original[:, None], copies], dim=1))


def kl_consistency(original: Tensor, copies: Tensor) -> Tensor:
    """``sum_j KL(p || p_j)``, from the original to each of its copies, as in UDA.

    Args:
        original: Log-probabilities for the originals, ``(n, classes)``.
        copies: Log-probabilities for their copies, ``(n, k, classes)``.

    Returns:
        Each example's loss, ``(n,)``, in nats.
    """
    return kl_divergence(original[:, None], copies).sum(1)


Form = Literal["camel", "js", "kl"]
Consistency = Callable[[Tensor, Tensor], Tensor]
FORMS: dict[str, Consistency] = {
    "camel": camel_consistency,
    "js": js_consistency,
    "kl": kl_consistency,
}


def consistency_loss(
    logits: Tensor, copy_logits: Tensor, form: Form | Consistency = "camel"
) -> Tensor:
    """The mean consistency loss of a batch, from plain tensors.

    Pass the originals and their copies through the model together, so that batch norm
    treats them alike. CAMEL adds a multiple of this loss to `sgdro_loss`.

    Args:
        logits: The model's output on the originals, ``(n, classes)``.
        copy_logits: Its output on k copies of each, ``(n, k, classes)``. CAMEL has
            one copy in every subgroup.
        form: "camel", "js" or "kl", for `camel_consistency`, `js_consistency` or
            `kl_consistency`. A function with their arguments will do too.

    Returns:
        A scalar, in nats.

    Example:
        >>> logits = torch.tensor([[0.9, 0.1]]).log()
        >>> copy_logits = torch.tensor([[[0.8, 0.2], [0.4, 0.6]]]).log()
        >>> consistency_loss(logits, copy_logits)
        tensor(0.1563)
    """
    if copy_logits.ndim != 3 or copy_logits.shape[::2] != logits.shape:
        raise ValueError(
            "logits must be (n, classes) and copy_logits (n, k, classes), but they are "
            f"{tuple(logits.shape)} and {tuple(copy_logits.shape)}."
        )
    divergence = form if callable(form) else look_up("consistency loss", form, FORMS)
    log_p = torch.cat([logits[:, None], copy_logits], dim=1).float().log_softmax(-1)
    return divergence(log_p[:, 0], log_p[:, 1:]).mean()


class ConsistencyLoss(WrappingObjective):
    """Stage 2 of CAMEL: a risk on the originals, plus weighted `consistency_loss`.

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
        """Return the classification and consistency losses of a batch.

        Args:
            model: The network in training.
            batch: The step's examples.
            step: Where training stands.

        Returns:
            The losses "classification" and the weighted "consistency".
        """
        logits = forward_with_copies(model, batch)
        consistency = consistency_loss(logits[:, 0], logits[:, 1:], self.consistency)
        return {
            "classification": self.base.risk(logits[:, 0], batch),
            "consistency": self.weight * step.ramp(self.anneal) * consistency,
        }


class AugmentedLoss(Objective):
    """Plain augmentation: copies are further training examples with the same label."""

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the mean cross-entropy over the originals and their copies.

        Args:
            model: The network in training.
            batch: The step's examples.
            step: Where training stands.

        Returns:
            The loss "classification".
        """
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

    Args:
        base: An objective that needs copies.
        translator: Maps a batch to its copies. It is not trained.
    """

    def __init__(self, base: Objective, translator: nn.Module) -> None:
        super().__init__(base)
        self.translator = translator.requires_grad_(False)

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Translate a batch, and return the objective's losses.

        Args:
            model: The network in training.
            batch: The step's examples.
            step: Where training stands.

        Returns:
            The losses of ``base``.
        """
        if self.translator.training:
            self.translator.eval()
        with unmixed(batch.x.device):  # so that they equal stored copies
            batch = replace(batch, copies=self.translator(batch))
        losses: Losses = self.base(model, batch, step)
        return losses
