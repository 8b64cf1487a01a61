"""Methods that resist a bias within one run, with no groups and no source task."""

from dataclasses import dataclass

from torch import nn

from modellens.data import GroupedData
from modellens.methods.base import Method
from modellens.objectives import LfFLoss, MADALoss, MMLDLoss
from modellens.training import Trained, Trainer


@dataclass(frozen=True, kw_only=True)
class LfF(Method):
    """Learning from Failure. See `modellens.objectives.LfFLoss`."""

    #: How strongly the second network is encouraged to be biased, above 0 and up to 1.
    q: float = 0.7

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Trained:
        """Weigh each example by how hard a biased network finds it."""
        return trainer.train(model, data, LfFLoss(self.q))


@dataclass(frozen=True, kw_only=True)
class MADA(Method):
    """Meta-learning on adversarial domains. See `modellens.objectives.MADALoss`."""

    #: How near a fictitious example's features stay to the real one's.
    stay: float = 1.0
    #: How far it strays from what an auto-encoder can rebuild.
    stray: float = 2000.0
    ascent_steps: int = 25

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Trained:
        """Train on real and fictitious examples."""
        objective = MADALoss(self.stay, self.stray, self.ascent_steps)
        return trainer.train(model, data, objective)


@dataclass(frozen=True, kw_only=True)
class DGMMLD(Method):
    """Hide domains that were found by style. See `modellens.objectives.MMLDLoss`."""

    domains: int = 3
    #: The final weight of the reversed gradient, and of the entropy.
    weight: float = 1.0

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Trained:
        """Classify with features from which the domain is hard to tell."""
        return trainer.train(model, data, MMLDLoss(self.domains, self.weight))
