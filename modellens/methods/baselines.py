"""Methods that change only how examples are drawn or weighed."""

from dataclasses import dataclass, replace
from typing import ClassVar

from torch import nn

from modellens.data import GroupedData
from modellens.methods.base import Method
from modellens.objectives import GroupDROLoss, MeanLoss, SGDROLoss, WorstGroupLoss
from modellens.training import Trained, Trainer
from modellens.training.sampling import Sampling


class Reweighing(Method):
    """A method that is a way to draw batches, and a way to weigh their losses."""

    sampling: ClassVar[Sampling] = "uniform"

    def objective(self) -> MeanLoss:
        """Return a new objective."""
        return MeanLoss()

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Trained:
        """Minimise the objective."""
        return trainer.train(model, data, self.objective(), self.sampling)


@dataclass(frozen=True)
class ERM(Reweighing):
    """Empirical risk minimisation: the mean loss, with every example drawn alike."""


@dataclass(frozen=True)
class Balanced(Reweighing):
    """ERM on batches that hold equally many examples of each group."""

    needs = "subgroups"
    sampling = "groups"


@dataclass(frozen=True, kw_only=True)
class GroupDRO(Balanced):
    """Balanced batches, with more weight on the groups whose loss is high.

    See `modellens.objectives.GroupDROLoss` for the formula.
    """

    #: How fast weight moves to a group with a high loss.
    step_size: float = 0.01
    #: Adds ``adjustment / sqrt(size)`` to each group's loss.
    adjustment: float = 1.0

    def objective(self) -> MeanLoss:
        """Return a soft maximum over all groups."""
        return GroupDROLoss(self.step_size, self.adjustment)


@dataclass(frozen=True, kw_only=True)
class SGDRO(GroupDRO):
    """GroupDRO within each class: CAMEL without its consistency loss."""

    def objective(self) -> MeanLoss:
        """Return the mean over classes of a soft maximum over their subgroups."""
        return SGDROLoss(self.step_size, self.adjustment)


@dataclass(frozen=True, kw_only=True)
class WorstGroup(Method):
    """Descend on the one group whose loss is highest: TOFU's last step.

    On the true groups, this is the oracle of TOFU's paper.
    """

    #: Examples a step from each group, in place of the settings' batch size.
    per_group: int = 16

    needs = "subgroups"

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Trained:
        """Minimise a hard maximum over the groups."""
        size = self.per_group * len(data.group_rows())
        trainer = replace(trainer, settings=replace(trainer.settings, batch_size=size))
        return trainer.train(model, data, WorstGroupLoss(), "groups")


@dataclass(frozen=True)
class SUBG(Method):
    """ERM on one subsample in which every group is as small as the smallest.

    From Idrissi et al., arXiv 2110.14503.
    """

    needs = "subgroups"

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Trained:
        """Subsample once, then minimise the mean loss."""
        return trainer.train(model, data.balanced(seed=trainer.seed), MeanLoss())
