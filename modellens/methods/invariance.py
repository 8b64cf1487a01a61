"""The other baselines of CAMEL's paper."""

from dataclasses import dataclass

from torch import nn

from modellens.data import GroupedData
from modellens.methods.base import Method
from modellens.objectives import CDATLoss, IRMLoss
from modellens.training import Run, Trainer
from modellens.training.sampling import Sampling


@dataclass(frozen=True, kw_only=True)
class IRM(Method):
    """Invariant risk minimisation (IRMv1), with the subgroups as its environments.

    If no environment's loss falls when the logits are rescaled, one classifier suits
    them all. With L_e(s) the mean loss of environment e on ``s * logits``::

        loss = mean_e [L_e(1) + weight * (dL_e/ds at s = 1)^2]

    Source: Arjovsky et al., Invariant Risk Minimization, arXiv 1907.02893.

    Args:
        weight: The weight of the penalty.
        warmup: The share of training before the penalty starts.
        sampling: "uniform" keeps each subgroup's own mix of classes, and "groups"
            balances them.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, z = torch.arange(40) % 2, torch.arange(40) // 20
        >>> data = ml.GroupedData(torch.stack([y, z], 1) - 0.5, y, z)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> run = ml.fit(model, data, ml.IRM(), settings=short)
        >>> ml.evaluate(run.model, data).worst
        1.0
    """

    weight: float = 1.0
    warmup: float = 0.1
    sampling: Sampling = "uniform"

    needs = "subgroups"

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Minimise the subgroups' mean risk, plus the penalty.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            The trained copy of the model, with its history.
        """
        objective = IRMLoss(self.weight, self.warmup)
        return trainer.train(model, data, objective, self.sampling)


@dataclass(frozen=True, kw_only=True)
class CDAT(Method):
    """Class-conditional domain-adversarial training.

    Each class y has a linear adversary, which predicts the subgroup z from the features
    f::

        loss = CE(head(f), y) + CE(adversary_y(f), z)

    The encoder gets the adversary's gradient times ``-strength``, and so learns to hide
    the subgroup.

    Source: a baseline in Goel et al., Model Patching, arXiv 2008.06775.

    Args:
        strength: Scales the reversed gradient.
        sampling: With "uniform", the adversary rarely sees a small group. "groups"
            balances them.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, z = torch.arange(40) % 2, torch.arange(40) // 20
        >>> data = ml.GroupedData(torch.stack([y, z], 1) - 0.5, y, z)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> run = ml.fit(model, data, ml.CDAT(), settings=short)
        >>> ml.evaluate(run.model, data).worst
        1.0
    """

    strength: float = 0.1
    sampling: Sampling = "uniform"

    needs = "subgroups"

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Classify with features from which the subgroup is hard to tell.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            The trained copy of the model, with its history.
        """
        return trainer.train(model, data, CDATLoss(self.strength), self.sampling)
