"""Methods that infer groups, and then train as if those were the true ones."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import nn

from modellens._aliases import formerly
from modellens._runtime import Device
from modellens.data import GroupedData
from modellens.discover import eiil_environments, george_clusters, mistakes, train_twins
from modellens.discover.clusters import Reduction
from modellens.methods.base import Method
from modellens.methods.baselines import ERM, GroupDRO
from modellens.objectives import MeanLoss
from modellens.training import Settings, Trained, Trainer
from modellens.training.trainer import stage

#: Settings for a preparatory model, which should stop before it has memorised anything.
BRIEF = Settings(steps=100, batch_size=100, lr=3e-3, checks=1)


@dataclass(frozen=True, kw_only=True)
class Discovering(Method):
    """A method with two stages: infer groups, then hand them to another method.

    A subclass implements `infer`.
    """

    #: What to train with on the inferred groups. Any method will do.
    then: Method = GroupDRO(adjustment=0.0)

    infers_groups = True

    def infer(
        self, model: nn.Module, splits: Sequence[GroupedData], seed: int, device: Device
    ) -> list[GroupedData]:
        """Learn groups from the first split, and return every split regrouped."""
        raise NotImplementedError

    def discover(
        self,
        model: nn.Module,
        train: GroupedData,
        *others: GroupedData,
        seed: int = 0,
        device: Device = None,
    ) -> list[GroupedData]:
        """Return the training data, and any other splits, in inferred groups.

        The groups are learned from the training data's inputs and labels. ``model`` is
        the untrained network, which stays as it is.
        """
        splits = [split.hide_annotations() for split in (train, *others)]
        return self.infer(model, splits, seed, device)

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Trained:
        """Regroup the data, and run the second stage on it."""
        splits = self._splits_to_regroup(data, trainer)
        found = self.discover(model, *splits, seed=trainer.seed, device=trainer.device)
        return self._train_on_inferred(model, found, trainer)

    def finish(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Trained:
        """Run the second stage."""
        return self.then.train(model, data, trainer)

    @staticmethod
    def _splits_to_regroup(data: GroupedData, trainer: Trainer) -> list[GroupedData]:
        """Validation data is regrouped too, unless selection needs its true groups."""
        if trainer.val is None or trainer.select == "worst-group":
            return [data]
        return [data, trainer.val]

    def _train_on_inferred(
        self, model: nn.Module, splits: Sequence[GroupedData], trainer: Trainer
    ) -> Trained:
        data, *val = splits
        if len(data.z.unique()) == 1:
            warnings.warn(
                f"{type(self).__name__} found one subgroup only, so its second stage "
                "is no more robust than ERM. Train its first stage for fewer steps.",
                stacklevel=3,
            )
        trainer = replace(trainer, val=val[0]) if val else trainer
        return replace(self.finish(model, data, trainer), inferred=data)


@dataclass(frozen=True, kw_only=True)
class AfterERM(Discovering):
    """A method that reads its groups off a model that was trained by ERM."""

    #: How to train that model.
    reference: Settings = BRIEF

    def reference_model(
        self, model: nn.Module, data: GroupedData, seed: int, device: Device
    ) -> nn.Module:
        """Train the model that the groups are read off."""
        trainer = stage(self.reference, seed, device, "reference")
        return trainer.train(model, data, MeanLoss()).model


@dataclass(frozen=True, kw_only=True)
class EIIL(AfterERM):
    """Environment inference (Creager et al., arXiv 2010.07249), then GroupDRO."""

    def infer(
        self, model: nn.Module, splits: Sequence[GroupedData], seed: int, device: Device
    ) -> list[GroupedData]:
        """Split the data so that ERM's model is as far from invariant as can be."""
        erm = self.reference_model(model, splits[0], seed, device)
        return [eiil_environments(erm, s, seed=seed, device=device) for s in splits]


@formerly(max_clusters="most")
@dataclass(frozen=True, kw_only=True)
class GEORGE(AfterERM):
    """Cluster ERM's features (Sohoni et al., arXiv 2011.12945), then GroupDRO."""

    #: "hardness", "pca" or a transformer. See `modellens.discover.george_clusters`.
    reduction: Reduction = "hardness"
    #: The most clusters that a class may get.
    max_clusters: int = 10

    def infer(
        self, model: nn.Module, splits: Sequence[GroupedData], seed: int, device: Device
    ) -> list[GroupedData]:
        """Reduce each class's features, and cluster them."""
        erm = self.reference_model(model, splits[0], seed, device)
        return george_clusters(
            erm, splits, self.reduction, self.max_clusters, seed=seed, device=device
        )


@dataclass(frozen=True, kw_only=True)
class JTT(AfterERM):
    """Just Train Twice (Liu et al., arXiv 2107.09044): repeat ERM's mistakes.

    Its paper selects on true validation groups. For that, pass
    ``select="worst-group"`` to `fit`.
    """

    then: Method = ERM()
    #: How many times each mistake appears in the second training set.
    repeats: int = 10

    def infer(
        self, model: nn.Module, splits: Sequence[GroupedData], seed: int, device: Device
    ) -> list[GroupedData]:
        """Mark what ERM gets wrong."""
        erm = self.reference_model(model, splits[0], seed, device)
        return [mistakes([erm], split, device=device) for split in splits]

    def finish(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Trained:
        """Train afresh, with the mistakes repeated."""
        rows = torch.repeat_interleave(1 + (self.repeats - 1) * data.z)
        return super().finish(model, data[rows], trainer)


@dataclass(frozen=True, kw_only=True)
class XRM(Discovering):
    """Cross-risk minimisation (Pezeshki et al., arXiv 2309.16748), then GroupDRO."""

    #: How to train the twins.
    twins: Settings = BRIEF
    #: The learning rates to try for them.
    rates: tuple[float, ...] = (1e-3, 3e-3)

    def infer(
        self, model: nn.Module, splits: Sequence[GroupedData], seed: int, device: Device
    ) -> list[GroupedData]:
        """Mark what either twin gets wrong."""
        twins = train_twins(
            model, splits[0], self.twins, self.rates, seed=seed, device=device
        )
        return [mistakes(twins, split, device=device) for split in splits]
