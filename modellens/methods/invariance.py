"""The other baselines of CAMEL's paper."""

from dataclasses import dataclass

from torch import nn

from modellens.data import GroupedData
from modellens.methods.base import Method
from modellens.objectives import CDATLoss, IRMLoss
from modellens.training import Trained, Trainer
from modellens.training.sampling import Sampling


@dataclass(frozen=True, kw_only=True)
class IRM(Method):
    """Invariant risk minimisation, with the subgroups as its environments.

    See `modellens.objectives.IRMLoss` for the formula.
    """

    #: The weight of the penalty.
    weight: float = 1.0
    #: The share of training before the penalty starts.
    warmup: float = 0.1
    #: "uniform" keeps each subgroup's own mix of classes. "groups" balances them.
    sampling: Sampling = "uniform"

    needs = "subgroups"

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Trained:
        """Minimise the subgroups' mean risk, plus the penalty."""
        objective = IRMLoss(self.weight, self.warmup)
        return trainer.train(model, data, objective, self.sampling)


@dataclass(frozen=True, kw_only=True)
class CDAT(Method):
    """Class-conditional domain-adversarial training.

    See `modellens.objectives.CDATLoss` for how it works.
    """

    #: Scales the reversed gradient.
    strength: float = 0.1
    #: With "uniform", the adversary rarely sees a small group. "groups" balances them.
    sampling: Sampling = "uniform"

    needs = "subgroups"

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Trained:
        """Classify with features from which the subgroup is hard to tell."""
        return trainer.train(model, data, CDATLoss(self.strength), self.sampling)
