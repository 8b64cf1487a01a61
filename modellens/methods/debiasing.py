"""Methods that resist a bias within one run, with no groups and no source task."""

from dataclasses import dataclass

from torch import nn

from modellens.data import GroupedData
from modellens.methods.base import Method
from modellens.objectives import LfFLoss, MADALoss, MMLDLoss
from modellens.training import Run, Trainer


@dataclass(frozen=True, kw_only=True)
class LfF(Method):
    """Learning from Failure: upweight the examples that a biased network gets wrong.

    A second network trains alongside on the generalised cross-entropy, which favours
    easy examples and so amplifies the bias. With p_y its probability of the label::

        biased loss = mean_i (1 - p_y^q) / q
        loss = mean_i B_i / (B_i + D_i) * CE(model(x_i), y_i)

    B_i and D_i are the cross-entropies of the biased network and of the model, as
    moving averages that are divided by the highest in their class.

    Source: Nam et al., Learning from Failure, arXiv 2007.02561.

    Args:
        q: How strongly the second network is biased, above 0 and up to 1. Near 0, its
            loss is the ordinary cross-entropy.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, z = torch.arange(40) % 2, torch.arange(40) // 20
        >>> data = ml.GroupedData(torch.stack([y, z], 1) - 0.5, y, z)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> run = ml.fit(model, data, ml.LfF(), settings=short)
        >>> ml.evaluate(run.model, data).worst
        1.0
    """

    q: float = 0.7

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Weigh each example by how hard a biased network finds it.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            The trained copy of the model, with its history.
        """
        return trainer.train(model, data, LfFLoss(self.q))


@dataclass(frozen=True, kw_only=True)
class MADA(Method):
    """Meta-learning based adversarial domain augmentation (M-ADA).

    Gradient ascent turns a real example x into an adversarial one, x', by maximising::

        CE(model(x'), y)
        - stay * MSE(features(x'), features(x))
        + stray * MSE(autoencoder(x'), x')

    The weights w then learn to do well on those after a trial step on real ones::

        loss = L_real(w) + L_adversarial(w - 0.001 * gradient of L_real(w))

    `modellens.objectives.MADALoss` has the schedule and further settings.

    Source: Qiao et al., Learning to Learn Single Domain Generalization,
    arXiv 2003.13216.

    Args:
        stay: Keeps an adversarial example's features near its original's,
            so that its label stays true. The paper's alpha.
        stray: Rewards inputs that the auto-encoder reconstructs badly, so
            that they leave the training domain. The paper's beta.
        ascent_steps: How many steps of gradient ascent make an adversarial example.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, z = torch.arange(40) % 2, torch.arange(40) // 20
        >>> data = ml.GroupedData(torch.stack([y, z], 1) - 0.5, y, z)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> method = ml.MADA(stray=1.0, ascent_steps=2)
        >>> run = ml.fit(model, data, method, settings=short)
        >>> ml.evaluate(run.model, data).worst
        1.0
    """

    stay: float = 1.0
    stray: float = 2000.0
    ascent_steps: int = 25

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Train on real and adversarial examples.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            The trained copy of the model, with its history.
        """
        objective = MADALoss(self.stay, self.stray, self.ascent_steps)
        return trainer.train(model, data, objective)


@dataclass(frozen=True, kw_only=True)
class DGMMLD(Method):
    """Domain generalisation with a mixture of multiple latent domains (DG-MMLD).

    K-means on style, the means and deviations of early convolutions, gives each example
    a pseudo-domain d, which an adversary learns to predict from the features f::

        loss = CE(head(f), y) + CE(adversary(f), d) + a * entropy(head(f))
        a = weight * (2 / (1 + exp(-10 * share of training done)) - 1)

    The encoder gets the adversary's gradient times -a, and so learns to hide the
    domain. The adversary's loss gives every domain the same weight.

    Source: Matsuura and Harada, Domain Generalization Using a Mixture of Multiple
    Latent Domains, arXiv 1911.07661.

    Args:
        domains: How many clusters of style to find.
        weight: The final weight of the reversed gradient, and of the entropy.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, z = torch.arange(40) % 2, torch.arange(40) // 20
        >>> data = ml.GroupedData(torch.stack([y, z], 1) - 0.5, y, z)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> run = ml.fit(model, data, ml.DGMMLD(domains=2), settings=short)
        >>> ml.evaluate(run.model, data).worst
        1.0
    """

    domains: int = 3
    weight: float = 1.0

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Classify with features from which the domain is hard to tell.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            The trained copy of the model, with its history.
        """
        return trainer.train(model, data, MMLDLoss(self.domains, self.weight))
