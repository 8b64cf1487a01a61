"""Methods that train on translated copies."""

import copy
from dataclasses import KW_ONLY, dataclass

from torch import nn

from modellens._names import check_name
from modellens.data import GroupedData
from modellens.data.images import one_draw
from modellens.methods.base import Method
from modellens.objectives import (
    AugmentedLoss,
    ConsistencyLoss,
    Objective,
    SGDROLoss,
    WithCopies,
)
from modellens.objectives.consistency import FORMS, Form
from modellens.training import Run, Trainer
from modellens.training.run import Annotations
from modellens.training.sampling import Sampling
from modellens.translate import Counterparts, Translator
from modellens.translate.checks import judge


@dataclass(frozen=True)
class Translating(Method):
    """A method with two stages: fit a translator, then train on its copies."""

    translator: Translator

    @property
    def needs(self) -> Annotations:
        """Subgroups, or with the true counterparts as copies, those too."""
        given = isinstance(self.translator, Counterparts)
        return "counterparts" if given else "subgroups"

    def train_on_copies(
        self,
        model: nn.Module,
        data: GroupedData,
        trainer: Trainer,
        objective: Objective,
        sampling: Sampling,
    ) -> Run:
        """Translate once and for all, or at every step if the translator is random.

        A frozen backbone gets one draw of random copies, so that it encodes them once.
        A ``Dataset`` that distorts its items counts as random too, since copies must
        be made from the same draw as their originals. Copies that lose their class, or
        keep their subgroup, get a warning.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data.
            trainer: The loop, with the run's settings, validation data and seed.
            objective: What a step minimises, given a batch with its copies.
            sampling: How batches are drawn.

        Returns:
            The trained copy of the model, with its history.
        """
        translator = copy.deepcopy(self.translator)
        seed, device = trainer.seed, trainer.device
        if not translator.fitted:
            translator.fit(data, seed=seed, device=device)
        translator.check_data(data)
        encoding = trainer.encoding(model)
        varies = translator.random or not data.x.fixed
        if varies and not encoding.cached:
            if trainer.augment is None:
                translator.prepare(data, device)
            objective = WithCopies(objective, translator)
        else:
            data = data if data.x.fixed else data.with_inputs(one_draw(data.x))
            data = data.with_copies(translator.stored(data, seed=seed, device=device))
        judge(translator, data, encoding, seed).warn(translator, type(self).__name__)
        return trainer.train(model, data, objective, sampling)


@dataclass(frozen=True)
class CAMEL(Translating):
    """Model patching: train for each class's worst subgroup, and for consistency.

    A translator copies each example x into every subgroup z. With p(x) the predicted
    distribution, p_z that of the copy in z, and m their mean over the subgroups::

        self        = mean_z KL(p_z || m)
        translation = KL(p(x) || m)
        loss        = SGDRO on the originals + weight * mean_x (self + translation) / 2

    It is the paper's method when the translator is a CycleGAN.

    Source: Goel et al., Model Patching: Closing the Subgroup Performance Gap with Data
    Augmentation, arXiv 2008.06775.

    Args:
        translator: Makes the copies. One that is already fitted is used as it is.
            Otherwise a copy of it is fitted on the training data, with the run's seed.
        weight: The weight of the consistency loss's batch mean, which is four times the
            paper's lambda.
        anneal: The share of training over which that weight rises from zero.
        form: The paper's own consistency loss ("camel"), or "js" or "kl".
        step_size: How fast the groups' weights move, as in `GroupDRO`.
        adjustment: What a small group's loss is raised by, as in `GroupDRO`.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, z = torch.arange(40) % 2, torch.arange(40) // 20
        >>> data = ml.GroupedData(torch.stack([y, z], 1) - 0.5, y, z)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> method = ml.CAMEL(ml.translate.Pairing())
        >>> ml.evaluate(ml.fit(model, data, method, settings=short).model, data).worst
        1.0
    """

    _: KW_ONLY
    weight: float = 5.0
    anneal: float = 0.2
    form: Form = "camel"
    step_size: float = 0.01
    adjustment: float = 1.0

    def __post_init__(self) -> None:
        check_name("consistency loss", self.form, FORMS)
        if self.weight < 0 or not 0 <= self.anneal <= 1:
            raise ValueError("weight must be at least 0, and anneal between 0 and 1.")

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Minimise SGDRO on the originals, plus consistency with their copies.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            The trained copy of the model, with its history.
        """
        risk = SGDROLoss(self.step_size, self.adjustment)
        objective = ConsistencyLoss(risk, self.weight, self.anneal, self.form)
        return self.train_on_copies(model, data, trainer, objective, "groups")


@dataclass(frozen=True)
class Augmented(Translating):
    """Plain augmentation: ERM on the examples and their copies.

    With x' running over an example x and its copy in each subgroup::

        loss = mean_x mean_x' CE(model(x'), y)

    Source: a baseline in Goel et al., Model Patching, arXiv 2008.06775.

    Args:
        translator: Makes the copies. One that is already fitted is used as it is.
            Otherwise a copy of it is fitted on the training data, with the run's seed.
        by_group: Whether a batch takes equally many examples from every group, as
            CAMEL's does. The two then differ only in their loss.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, z = torch.arange(40) % 2, torch.arange(40) // 20
        >>> data = ml.GroupedData(torch.stack([y, z], 1) - 0.5, y, z)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> method = ml.Augmented(ml.translate.Pairing())
        >>> ml.evaluate(ml.fit(model, data, method, settings=short).model, data).worst
        1.0
    """

    _: KW_ONLY
    by_group: bool = False

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Minimise the mean loss, with each copy labelled like its original.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            The trained copy of the model, with its history.
        """
        sampling: Sampling = "groups" if self.by_group else "uniform"
        return self.train_on_copies(model, data, trainer, AugmentedLoss(), sampling)
