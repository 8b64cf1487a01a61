"""Classifiers: an encoder that computes features, and a linear head."""

from typing import cast

import torch
from torch import Tensor, nn

from modellens._runtime import M, evaluating, seeded
from modellens.data import GroupedData

__all__ = ["Classifier", "linear", "paper_cnn", "small_cnn"]


class Classifier(nn.Module):
    """``head(encoder(x))``: the form that methods which use features rely on.

    Any module that returns logits can be trained. Wrap its two halves in this class,
    or name them ``encoder`` and ``head``, to use DFR, CDAT or a probe as well.
    """

    def __init__(self, encoder: nn.Module, head: nn.Linear) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head

    def forward(self, x: Tensor) -> Tensor:
        """Return logits, ``(n, classes)``."""
        logits: Tensor = self.head(self.encoder(x))
        return logits


def with_features(model: nn.Module, user: str) -> Classifier:
    """Check that a model has an encoder and a linear head, which ``user`` needs."""
    encoder, head = getattr(model, "encoder", None), getattr(model, "head", None)
    if not (isinstance(encoder, nn.Module) and isinstance(head, nn.Linear)):
        raise TypeError(
            f"{user} needs the model's features, but this {type(model).__name__} has "
            "no .encoder with an nn.Linear .head. Wrap its two halves in "
            "modellens.models.Classifier(encoder, head)."
        )
    return cast(Classifier, model)


def small_cnn(data: GroupedData, *, seed: int = 0) -> Classifier:
    """Build the book's network: three convolutions and 64 features.

    The data gives the image size and the number of classes.
    """

    def block(inputs: int, outputs: int, kernel: int, pool: bool) -> nn.Sequential:
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, kernel, bias=False),
            nn.MaxPool2d(2) if pool else nn.Identity(),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        )

    with seeded(seed):
        convolutions = nn.Sequential(
            block(_channels(data), 16, kernel=5, pool=True),  # 28 -> 12 pixels
            block(16, 32, kernel=3, pool=True),  # -> 5
            block(32, 64, kernel=3, pool=False),  # -> 3
        )
        return _finish(convolutions, data, dropout=0.0)


def paper_cnn(data: GroupedData, *, seed: int = 0) -> Classifier:
    """Build the network that Goel et al. train on MNIST-Correlation."""

    def block(inputs: int, outputs: int) -> nn.Sequential:
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(outputs, outputs, 3),
            nn.MaxPool2d(2),  # commutes with ReLU, and is cheaper before it
            nn.ReLU(),
            nn.Dropout(0.25),
        )

    with seeded(seed):
        convolutions = nn.Sequential(block(_channels(data), 32), block(32, 64))
        return _finish(convolutions, data, dropout=0.5)


def linear(data: GroupedData, *, seed: int = 0) -> Classifier:
    """Build a linear classifier, for inputs that are already features."""
    with seeded(seed):
        return Classifier(nn.Flatten(), nn.Linear(data.x[0].numel(), data.n_classes))


def _channels(data: GroupedData) -> int:
    shape = data.x.shape
    if len(shape) != 4 or min(shape[2:]) < 20:
        raise ValueError(
            "This network takes images of shape (n, channels, height, width), at "
            f"least 20 pixels a side, but the inputs have shape {shape}."
        )
    return shape[1]


def _finish(convolutions: nn.Module, data: GroupedData, dropout: float) -> Classifier:
    """Add a dense layer of 64 features, and a head."""
    with evaluating(convolutions, torch.device("cpu")):
        size = convolutions(data.x[:1]).numel()
    encoder = nn.Sequential(
        convolutions, nn.Flatten(), nn.Linear(size, 64), nn.ReLU(), nn.Dropout(dropout)
    )
    return channels_last(Classifier(encoder, nn.Linear(64, data.n_classes)))


def channels_last(module: M) -> M:
    """Store convolution weights in the layout that CPUs run fastest."""
    for weight in module.parameters():
        if weight.ndim == 4:
            weight.data = weight.data.to(memory_format=torch.channels_last)
    return module
