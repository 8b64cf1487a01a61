"""What a step of training minimises: one small class a method.

`group_dro_loss`, `sgdro_loss`, `worst_group_loss` and `consistency_loss` take plain
tensors, for use in a training loop of your own.
"""

from modellens.metrics.divergences import js_divergence
from modellens.objectives.base import MeanLoss, Objective, Step
from modellens.objectives.cdat import CDATLoss
from modellens.objectives.consistency import (
    AugmentedLoss,
    ConsistencyLoss,
    WithCopies,
    camel_consistency,
    consistency_loss,
    js_consistency,
    kl_consistency,
)
from modellens.objectives.dg_mmld import MMLDLoss
from modellens.objectives.group_dro import (
    GroupDROLoss,
    GroupLabelLoss,
    SGDROLoss,
    WorstGroupLoss,
    group_dro_loss,
    sgdro_loss,
    worst_group_loss,
)
from modellens.objectives.irm import IRMLoss
from modellens.objectives.lff import LfFLoss
from modellens.objectives.mada import MADALoss
from modellens.objectives.sources import DANNLoss, MMDLoss, WorstSetLoss
from modellens.objectives.triplet import TripletLoss, mean_triplet, pairwise_triplet
from modellens.objectives.xrm import TwinLoss

__all__ = [
    "AugmentedLoss",
    "CDATLoss",
    "ConsistencyLoss",
    "DANNLoss",
    "GroupDROLoss",
    "GroupLabelLoss",
    "IRMLoss",
    "LfFLoss",
    "MADALoss",
    "MMDLoss",
    "MMLDLoss",
    "MeanLoss",
    "Objective",
    "SGDROLoss",
    "Step",
    "TripletLoss",
    "TwinLoss",
    "WithCopies",
    "WorstGroupLoss",
    "WorstSetLoss",
    "camel_consistency",
    "consistency_loss",
    "group_dro_loss",
    "js_consistency",
    "js_divergence",
    "kl_consistency",
    "mean_triplet",
    "pairwise_triplet",
    "sgdro_loss",
    "worst_group_loss",
]
