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
from modellens.objectives.failures import LfFLoss, TwinLoss
from modellens.objectives.fictitious import MADALoss
from modellens.objectives.invariance import CDATLoss, IRMLoss
from modellens.objectives.latent_domains import MMLDLoss
from modellens.objectives.robust import (
    GroupDROLoss,
    GroupLabelLoss,
    SGDROLoss,
    WorstGroupLoss,
)
from modellens.objectives.sources import DANNLoss, MMDLoss, WorstSetLoss
from modellens.objectives.triplet import TripletLoss, mean_triplet, pairwise_triplet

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
    "js_consistency",
    "js_divergence",
    "kl_consistency",
    "mean_triplet",
    "pairwise_triplet",
]
