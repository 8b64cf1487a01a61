"""CDAT: class-conditional domain-adversarial training."""

import torch
import torch.nn.functional as F
from torch import nn

from modellens._adapter import as_logits
from modellens.data import Batch, GroupedData
from modellens.models import with_features
from modellens.objectives.base import Losses, Objective, Step, reverse_gradient


class CDATLoss(Objective):
    """Class-conditional domain-adversarial training, a baseline in CAMEL's paper.

    Each class has a linear head that learns to tell its subgroups apart from the
    features. The encoder gets that head's gradient reversed, and so learns to hide the
    subgroup.

    Args:
        strength: Scales the reversed gradient.
    """

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength = strength

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Create all classes' subgroup heads, as one layer.

        Args:
            model: The network in training.
            data: The training data.
        """
        width = with_features(model, "CDAT").head.in_features
        self.shape = (data.n_classes, data.n_subgroups)
        self.heads = nn.Linear(width, data.n_classes * data.n_subgroups)

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the classification loss, and that of each example's own head.

        Args:
            model: The network in training.
            batch: The step's examples.
            step: Where training stands.

        Returns:
            The losses "classification" and "subgroup".
        """
        model = with_features(model, "CDAT")
        features = model.encoder(batch.x)
        logits = self.heads(reverse_gradient(features, self.strength))
        own = logits.unflatten(1, self.shape)[torch.arange(len(batch.y)), batch.y]
        return {
            "classification": F.cross_entropy(as_logits(model.head(features)), batch.y),
            "subgroup": F.cross_entropy(own, batch.z),
        }
