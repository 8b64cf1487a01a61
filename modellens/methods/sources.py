"""Ways to learn a stable model from source tasks with several environments."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import nn

from modellens._runtime import Device, derive_seed
from modellens.data import GroupedData
from modellens.data.inputs import Inputs
from modellens.discover import environment_classifiers, partitions
from modellens.methods.base import Method
from modellens.methods.discovering import BRIEF
from modellens.models import Classifier, with_new_head
from modellens.objectives import DANNLoss, MMDLoss, Objective, WorstSetLoss
from modellens.training import Settings
from modellens.training.trainer import stage

#: Each task as a list of sets, from which a batch draws equally.
Sets = Sequence[Sequence[GroupedData]]


@dataclass(frozen=True)
class WithSources(Method):
    """A method that also learns from other tasks."""

    #: Each is `GroupedData` whose subgroups are its environments, as in
    #: ``task.sources``. All their other annotations are removed.
    sources: Sequence[GroupedData] = field(repr=False)

    uses_sources = True

    def __post_init__(self) -> None:
        given = self.sources
        given = [given] if isinstance(given, GroupedData) else list(given)
        if not given or any(len(source.z.unique()) < 2 for source in given):
            raise ValueError(
                f"{type(self).__name__} needs one or more source tasks, each with two "
                "or more environments as its subgroups."
            )
        bare = (s.hide_annotations().regroup(s.subgroups) for s in given)
        object.__setattr__(self, "sources", tuple(bare))


def pool(tasks: Sets) -> GroupedData:
    """Join tasks, so that no two share a class, and each set is a subgroup."""
    inputs, labels, first_class = [], [], 0
    for sets in tasks:
        inputs += [each.x for each in sets if len(each)]
        labels += [first_class + each.y for each in sets if len(each)]
        first_class += sets[0].n_classes
    z = torch.repeat_interleave(torch.tensor(list(map(len, labels))))
    y = torch.cat(labels)
    return GroupedData(Inputs.join(inputs), y, z, class_names=range(first_class))


def by_subgroup(data: GroupedData) -> list[GroupedData]:
    """Return a set for each subgroup."""
    return [data.where(subgroup=name) for name in data.subgroup_names]


@dataclass(frozen=True, kw_only=True)
class SourceLearner:
    """Trains one encoder on all sources, with a head for each."""

    settings: Settings = Settings(steps=500, batch_size=128, lr=3e-3, checks=1)

    def sets(
        self, model: nn.Module, source: GroupedData, seed: int, device: Device
    ) -> list[GroupedData]:
        """Return the sets that a batch draws equally from: here, the environments."""
        return by_subgroup(source)

    def objective(self, classes: Sequence[int]) -> Objective:
        """Return a new objective, for tasks with these numbers of classes."""
        raise NotImplementedError

    def learn(
        self,
        model: nn.Module,
        sources: Sequence[GroupedData],
        *,
        seed: int = 0,
        device: Device = None,
    ) -> nn.Module:
        """Train a copy of the model's encoder. The head has every source's classes."""
        data = pool([self.sets(model, source, seed, device) for source in sources])
        trainer = stage(self.settings, seed, device, "source")
        shared = with_new_head(model, data.n_classes, trainer.seed, "Transfer")
        objective = self.objective([source.n_classes for source in sources])
        return trainer.train(shared, data, objective, "subgroups").model

    def transfer(
        self,
        model: nn.Module,
        sources: Sequence[GroupedData],
        classes: int,
        seed: int,
        device: Device,
    ) -> Classifier:
        """Learn from the sources, and put an untrained head on the encoder."""
        learned = self.learn(model, sources, seed=seed, device=device)
        return with_new_head(learned, classes, derive_seed(seed, "head"), "Transfer")


@dataclass(frozen=True, kw_only=True)
class PI(SourceLearner):
    """Predict then Interpolate (Bao et al., arXiv 2105.12628).

    It takes TOFU's first two steps, then descends on whichever set of right or wrong
    predictions has the highest loss.
    """

    #: How to train each environment's classifier.
    classifiers: Settings = BRIEF

    def sets(
        self, model: nn.Module, source: GroupedData, seed: int, device: Device
    ) -> list[GroupedData]:
        """Return the right and the wrong side of every partition."""
        classifiers = environment_classifiers(
            model, source, self.classifiers, seed=seed, device=device
        )
        parts = partitions(classifiers, source, device=device).values()
        return [subset for part in parts for subset in by_subgroup(part)]

    def objective(self, classes: Sequence[int]) -> Objective:
        """Return a hard maximum over each task's sets."""
        return WorstSetLoss(classes)


@dataclass(frozen=True, kw_only=True)
class DANN(SourceLearner):
    """Domain-adversarial training. See `modellens.objectives.DANNLoss`."""

    #: Scales the reversed gradient.
    strength: float = 1.0
    #: Whether the adversary knows the class, which makes it C-DANN.
    conditional: bool = False

    def objective(self, classes: Sequence[int]) -> Objective:
        """Return the mean loss, with an adversary."""
        return DANNLoss(classes, self.strength, self.conditional)


@dataclass(frozen=True, kw_only=True)
class MMD(SourceLearner):
    """Match the environments' features. See `modellens.objectives.MMDLoss`."""

    #: The weight of the penalty.
    weight: float = 1.0

    def objective(self, classes: Sequence[int]) -> Objective:
        """Return the mean loss, with the penalty."""
        return MMDLoss(classes, self.weight)
