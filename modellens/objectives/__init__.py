"""What a step of training minimises: one small class a method."""

from modellens.objectives.base import MeanLoss, Objective, Step
from modellens.objectives.consistency import (
    AugmentedLoss,
    ConsistencyLoss,
    WithCopies,
    camel_consistency,
    js_consistency,
    js_divergence,
    kl_consistency,
)
from modellens.objectives.invariance import CDATLoss, IRMLoss
from modellens.objectives.robust import GroupDROLoss, GroupLabelLoss, SGDROLoss

__all__ = [
    "AugmentedLoss",
    "CDATLoss",
    "ConsistencyLoss",
    "GroupDROLoss",
    "GroupLabelLoss",
    "IRMLoss",
    "MeanLoss",
    "Objective",
    "SGDROLoss",
    "Step",
    "WithCopies",
    "camel_consistency",
    "js_consistency",
    "js_divergence",
    "kl_consistency",
]
