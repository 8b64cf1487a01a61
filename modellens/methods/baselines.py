"""Methods that change only how examples are drawn or weighed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from torch import nn

from modellens._arguments import Path
from modellens.data import GroupedData
from modellens.methods.base import Method
from modellens.objectives import GroupDROLoss, MeanLoss, SGDROLoss, WorstGroupLoss
from modellens.training import Run, Trainer
from modellens.training.sampling import Sampling


class Reweighing(Method):
    """A method that is a way to draw batches, and a way to weigh their losses."""

    sampling: ClassVar[Sampling] = "uniform"

    def objective(self) -> MeanLoss:
        """Return a new objective.

        Returns:
            An objective that has not been set up yet.
        """
        return MeanLoss()

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Minimise the objective.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            The trained copy of the model, with its history.
        """
        return trainer.train(model, data, self.objective(), self.sampling)


@dataclass(frozen=True)
class ERM(Reweighing):
    """Empirical risk minimisation: the mean loss, with every example drawn alike.

    With CE the cross-entropy::

        loss = mean_i CE(model(x_i), y_i)

    A small group has little say in that mean, so the model can afford to fail on it.

    Source: none; this is ordinary training.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, z = torch.arange(40) % 2, torch.arange(40) // 20
        >>> data = ml.GroupedData(torch.stack([y, z], 1) - 0.5, y, z)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> run = ml.fit(model, data, ml.ERM(), settings=short)
        >>> ml.evaluate(run.model, data).worst
        1.0
    """


@dataclass(frozen=True)
class Balanced(Reweighing):
    """ERM on batches that hold equally many examples of each group.

    With L_g the mean cross-entropy of group g, a pair of class and subgroup::

        loss = mean_g L_g

    Source: Idrissi et al., Simple Data Balancing Achieves Competitive
    Worst-Group-Accuracy, arXiv 2110.14503, where it is called RWG.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, z = torch.arange(40) % 2, torch.arange(40) // 20
        >>> data = ml.GroupedData(torch.stack([y, z], 1) - 0.5, y, z)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> run = ml.fit(model, data, ml.Balanced(), settings=short)
        >>> ml.evaluate(run.model, data).worst
        1.0
    """

    needs = "subgroups"
    sampling = "groups"


@dataclass(frozen=True, kw_only=True)
class GroupDRO(Balanced):
    """Group distributionally robust optimisation: more weight on high-loss groups.

    Batches are balanced. With L_g the mean loss of group g in the batch, and n_g its
    size in the training data, every step computes::

        A_g = L_g + adjustment / sqrt(n_g)
        q_g = q_g * exp(step_size * A_g), normalised to sum to 1
        loss = sum_g q_g * A_g

    For a loop of your own, see `modellens.objectives.group_dro_loss`.

    Source: Sagawa et al., Distributionally Robust Neural Networks for Group Shifts,
    arXiv 1911.08731.

    Args:
        step_size: How fast weight moves to a group with a high loss. With 0, all groups
            count the same.
        adjustment: Favours small groups, whose training loss understates their test
            loss the most.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, z = torch.arange(40) % 2, torch.arange(40) // 20
        >>> data = ml.GroupedData(torch.stack([y, z], 1) - 0.5, y, z)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> method = ml.GroupDRO(step_size=0.1)
        >>> run = ml.fit(model, data, method, settings=short)
        >>> ml.evaluate(run.model, data).worst
        1.0
    """

    step_size: float = 0.01
    adjustment: float = 1.0

    def objective(self) -> MeanLoss:
        """Return a soft maximum over all groups.

        Returns:
            An objective that has not been set up yet.
        """
        return GroupDROLoss(self.step_size, self.adjustment)


@dataclass(frozen=True, kw_only=True)
class SGDRO(GroupDRO):
    """Subgroup DRO: GroupDRO within each class, or CAMEL without its consistency loss.

    With L_yz the mean loss of class y in subgroup z, and n_yz that group's size::

        A_yz = L_yz + adjustment / sqrt(n_yz)
        q_yz = q_yz * exp(step_size * A_yz), normalised within each class
        loss = mean_y sum_z q_yz * A_yz

    If classes differ in their number of subgroups, the mean weighs them by it. For a
    loop of your own, see `modellens.objectives.sgdro_loss`.

    Source: Goel et al., Model Patching, arXiv 2008.06775.

    Args:
        step_size: How fast weight moves to a group with a high loss. With 0, all groups
            count the same.
        adjustment: Favours small groups, whose training loss understates their test
            loss the most.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, z = torch.arange(40) % 2, torch.arange(40) // 20
        >>> data = ml.GroupedData(torch.stack([y, z], 1) - 0.5, y, z)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> run = ml.fit(model, data, ml.SGDRO(), settings=short)
        >>> ml.evaluate(run.model, data).worst
        1.0
    """

    def objective(self) -> MeanLoss:
        """Return the mean over classes of a soft maximum over their subgroups.

        Returns:
            An objective that has not been set up yet.
        """
        return SGDROLoss(self.step_size, self.adjustment)


@dataclass(frozen=True, kw_only=True)
class WorstGroup(Method):
    """Descend on the one group whose loss is highest: TOFU's last step.

    With L_g the mean loss of group g in the batch::

        loss = max_g L_g

    On the true groups, this is the oracle of TOFU's paper.

    Source: Bao et al., Learning Stable Classifiers by Transferring Unstable Features,
    arXiv 2106.07847.

    Args:
        per_group: Examples a step from each group, in place of the settings' batch
            size.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, z = torch.arange(40) % 2, torch.arange(40) // 20
        >>> data = ml.GroupedData(torch.stack([y, z], 1) - 0.5, y, z)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> method = ml.WorstGroup(per_group=4)
        >>> run = ml.fit(model, data, method, settings=short)
        >>> ml.evaluate(run.model, data).worst
        1.0
    """

    per_group: int = 16

    needs = "subgroups"

    @property
    def unused(self) -> Mapping[Path, str]:
        """The batch size, since `per_group` sets it."""
        return {("settings", "batch_size"): "per_group sets the size of a batch"}

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Minimise a hard maximum over the groups.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            The trained copy of the model, with its history.
        """
        size = self.per_group * len(data.group_rows())
        trainer = replace(trainer, settings=replace(trainer.settings, batch_size=size))
        return trainer.train(model, data, WorstGroupLoss(), "groups")


@dataclass(frozen=True)
class SUBG(Method):
    """ERM on one subsample in which every group is as small as the smallest.

    With S a random draw of min_g n_g examples from each group::

        loss = mean_{i in S} CE(model(x_i), y_i)

    Source: Idrissi et al., Simple Data Balancing Achieves Competitive
    Worst-Group-Accuracy, arXiv 2110.14503.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, z = torch.arange(40) % 2, torch.arange(40) // 20
        >>> data = ml.GroupedData(torch.stack([y, z], 1) - 0.5, y, z)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> run = ml.fit(model, data, ml.SUBG(), settings=short)
        >>> ml.evaluate(run.model, data).worst
        1.0
    """

    needs = "subgroups"

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Subsample once, then minimise the mean loss.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            The trained copy of the model, with its history.
        """
        return trainer.train(model, data.balanced(seed=trainer.seed), MeanLoss())
