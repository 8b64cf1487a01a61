"""Methods that train on translated copies."""

import copy
from dataclasses import KW_ONLY, dataclass

from torch import nn

from modellens._names import check_name
from modellens.data import GroupedData
from modellens.methods.base import Method
from modellens.methods.run import Annotations
from modellens.models import frozen_backbone
from modellens.objectives import (
    AugmentedLoss,
    ConsistencyLoss,
    Objective,
    SGDROLoss,
    WithCopies,
)
from modellens.objectives.consistency import FORMS, Form
from modellens.training import Trained, Trainer
from modellens.training.sampling import Sampling
from modellens.translate import Counterparts, Translator


@dataclass(frozen=True)
class Translating(Method):
    """A method with two stages: fit a translator, then train on its copies."""

    #: One that is already fitted is used as it is. Otherwise a copy of it is fitted on
    #: the training data, with the run's seed.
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
    ) -> Trained:
        """Translate once and for all, or at every step if the translator is random.

        A frozen backbone gets one draw of random copies, so that it encodes them once.
        """
        translator = copy.deepcopy(self.translator)
        seed, device = trainer.seed, trainer.device
        if not translator.fitted:
            translator.fit(data, seed=seed, device=device)
        translator.check_data(data)
        if translator.random and frozen_backbone(model) is None:
            objective = WithCopies(objective, translator)
        else:
            data = data.with_copies(translator.stored(data, seed=seed, device=device))
        return trainer.train(model, data, objective, sampling)


@dataclass(frozen=True)
class CAMEL(Translating):
    """Model patching (Goel et al., arXiv 2008.06775): SGDRO plus consistency.

    It is the paper's method when the translator is a CycleGAN. See
    `modellens.objectives.ConsistencyLoss` for the loss.
    """

    _: KW_ONLY
    #: The weight of the consistency loss's batch mean, four times the paper's lambda.
    weight: float = 5.0
    #: The share of training over which that weight rises from zero.
    anneal: float = 0.2
    #: The paper's own consistency loss ("camel"), or "js" or "kl".
    form: Form = "camel"
    #: As in `GroupDRO`.
    step_size: float = 0.01
    adjustment: float = 1.0

    def __post_init__(self) -> None:
        check_name("consistency loss", self.form, FORMS)
        if self.weight < 0 or not 0 <= self.anneal <= 1:
            raise ValueError("weight must be at least 0, and anneal between 0 and 1.")

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Trained:
        """Minimise SGDRO on the originals, plus consistency with their copies."""
        risk = SGDROLoss(self.step_size, self.adjustment)
        objective = ConsistencyLoss(risk, self.weight, self.anneal, self.form)
        return self.train_on_copies(model, data, trainer, objective, "groups")


@dataclass(frozen=True)
class Augmented(Translating):
    """Plain augmentation: ERM on the examples and their copies."""

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Trained:
        """Minimise the mean loss, with each copy labelled like its original."""
        return self.train_on_copies(model, data, trainer, AugmentedLoss(), "uniform")
