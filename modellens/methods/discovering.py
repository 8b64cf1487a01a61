"""Methods that infer groups, and then train as if those were the true ones."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import nn

from modellens._aliases import formerly
from modellens._arguments import Path
from modellens._runtime import Device
from modellens.data import GroupedData
from modellens.discover import eiil_environments, george_clusters, mistakes, train_twins
from modellens.discover.clusters import Reduction
from modellens.methods.base import Method, check_method
from modellens.methods.baselines import ERM, GroupDRO
from modellens.objectives import MeanLoss
from modellens.training import Run, Settings, Trainer
from modellens.training.run import Annotations
from modellens.training.selection import Rule
from modellens.training.trainer import stage
from modellens.translate import Pairing

# Settings for a preparatory model, which should stop before it has memorised anything.
BRIEF = Settings(steps=100, batch_size=100, lr=3e-3, checks=1)


@dataclass(frozen=True, kw_only=True)
class Discovering(Method):
    """A method with two stages: infer groups, then hand them to another method.

    A subclass implements `infer`, which never sees the true subgroups::

        groups = infer(inputs, labels)
        loss = the loss of `then`, on those groups

    Source: none; it is the pattern that TOFU, EIIL, GEORGE, JTT and XRM share.

    Args:
        then: The method that trains on the inferred groups. Any will do.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y = torch.arange(40) % 2
        >>> colour = torch.cat([y[:32], 1 - y[32:]])  # misleads on the last 8
        >>> data = ml.GroupedData(colour[:, None] - 0.5, y)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> class BySign(ml.Discovering):
        ...     def infer(self, model, splits, seed, device):
        ...         return [s.regroup(s.x[:][:, 0] > 0) for s in splits]
        >>> ml.fit(model, data, BySign(), settings=short).inferred.counts.tolist()
        [[16, 4], [4, 16]]
    """

    then: Method = GroupDRO(adjustment=0.0)

    infers_groups = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_method(self.then)
        name, then = type(self).__name__, type(self.then).__name__
        if self.then.needs == "counterparts":
            raise ValueError(
                f"{then} needs true counterparts, which the groups of {name} lack."
            )
        translator = getattr(self.then, "translator", None)
        # Pairing, distortions and a translator for each class never cross classes.
        crosses = getattr(translator, "targeted", False) and not (
            isinstance(translator, Pairing) or getattr(translator, "per_class", False)
        )
        if crosses and getattr(self, "per_class", False):
            raise ValueError(
                f"{then}'s translator needs subgroups that mean the same in every "
                f"class, but {name} clusters each class alone. Pass per_class=False."
            )

    @property
    def uses_sources(self) -> bool:  # type: ignore[override]
        """Whether either stage learns from other tasks."""
        return super().uses_sources or self.then.uses_sources

    @property
    def unused(self) -> Mapping[Path, str]:
        """Whatever the second stage does not use."""
        return {
            ("method", "then", *path[1:]) if path[0] == "method" else path: reason
            for path, reason in self.then.unused.items()
        }

    def needs_of_validation(self, rule: Rule) -> Annotations:
        """Say what both stages use of the validation data.

        Args:
            rule: The rule that chooses a checkpoint.

        Returns:
            "classes" where the second stage needs groups, since they are inferred.
        """
        own = super().needs_of_validation(rule)
        wanted = self.then.needs_of_validation(rule) != "none"
        return "classes" if own == "none" and wanted else own

    def infer(
        self, model: nn.Module, splits: Sequence[GroupedData], seed: int, device: Device
    ) -> list[GroupedData]:
        """Learn groups from the first split, and return every split regrouped.

        Args:
            model: The network to start from, which stays as it is.
            splits: The training data, then any other splits.
            seed: Sets all that is random.
            device: Where to compute. Default: a GPU if there is one.

        Returns:
            The splits in the same order, with inferred subgroups.
        """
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

        Args:
            model: The network to start from, which stays as it is.
            train: The data whose inputs and labels the groups are learned from.
            *others: Further splits, to assign to the same groups.
            seed: Sets all that is random.
            device: Where to compute. Default: a GPU if there is one.

        Returns:
            The splits in the same order, with inferred subgroups.
        """
        splits = [split.hide_annotations() for split in (train, *others)]
        return self.infer(model, splits, seed, device)

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Regroup the data, and run the second stage on it.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            The trained copy of the model, with its history.
        """
        splits = self._splits_to_regroup(data, trainer)
        found = self.discover(model, *splits, seed=trainer.seed, device=trainer.device)
        return self._train_on_inferred(model, found, trainer)

    def finish(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Run the second stage.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data, in the inferred groups.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            The trained copy of the model, with its history.
        """
        return self.then.train(model, data, trainer)

    @staticmethod
    def _splits_to_regroup(data: GroupedData, trainer: Trainer) -> list[GroupedData]:
        """Validation data is regrouped too, unless selection needs its true groups."""
        if trainer.val is None or trainer.select == "worst-group":
            return [data]
        return [data, trainer.val]

    def _train_on_inferred(
        self, model: nn.Module, splits: Sequence[GroupedData], trainer: Trainer
    ) -> Run:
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

    reference: Settings = BRIEF

    def reference_model(
        self, model: nn.Module, data: GroupedData, seed: int, device: Device
    ) -> nn.Module:
        """Train the model that the groups are read off.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data.
            seed: Sets all that is random.
            device: Where to compute. Default: a GPU if there is one.

        Returns:
            A copy of the model, trained with the settings ``reference``.
        """
        trainer = stage(self.reference, seed, device, "reference")
        return trainer.train(model, data, MeanLoss()).model


@dataclass(frozen=True, kw_only=True)
class EIIL(AfterERM):
    """Environment inference for invariant learning, then GroupDRO.

    It looks for the two environments in which an ERM model violates IRM's penalty most.
    With g_i the derivative of example i's loss by a scale on the logits, it learns soft
    memberships q_i that maximise::

        mean_i(q_i * g_i)^2 + mean_i((1 - q_i) * g_i)^2

    Each example then joins its likelier environment.

    Source: Creager et al., Environment Inference for Invariant Learning,
    arXiv 2010.07249.

    Args:
        then: The method that trains on the inferred groups. Any will do.
        reference: How to train the ERM model. It should stop before it memorises.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y = torch.arange(40) % 2
        >>> colour = torch.cat([y[:32], 1 - y[32:]])  # misleads on the last 8
        >>> data = ml.GroupedData(colour[:, None] - 0.5, y)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> method = ml.EIIL(reference=short)
        >>> run = ml.fit(model, data, method, settings=short)
        >>> run.inferred.counts.tolist()  # a row for each class
        [[16, 4], [16, 4]]
    """

    def infer(
        self, model: nn.Module, splits: Sequence[GroupedData], seed: int, device: Device
    ) -> list[GroupedData]:
        """Split the data so that ERM's model is as far from invariant as can be.

        Args:
            model: The network to start from, which stays as it is.
            splits: The training data, then any other splits.
            seed: Sets all that is random.
            device: Where to compute. Default: a GPU if there is one.

        Returns:
            The splits in the same order, with inferred subgroups.
        """
        erm = self.reference_model(model, splits[0], seed, device)
        return [eiil_environments(erm, s, seed=seed, device=device) for s in splits]


@formerly(max_clusters="most")
@dataclass(frozen=True, kw_only=True)
class GEORGE(AfterERM):
    """Cluster each class in the features of an ERM model, then GroupDRO.

    Hidden subclasses often lie apart in those features. Within each class::

        groups = GaussianMixture(k) on reduction(features)
        k = the number from 2 to max_clusters with the highest silhouette

    Source: Sohoni et al., No Subclass Left Behind, arXiv 2011.12945.

    Args:
        then: The method that trains on the inferred groups. Any will do.
        reference: How to train the ERM model. It should stop before it memorises.
        reduction: "hardness" reduces an example to the margin of its own class's logit,
            and "pca" reduces its features to two numbers. Any scikit-learn transformer
            will do too, such as ``umap.UMAP()``.
        max_clusters: The most clusters that a class may get. Formerly ``most``.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y = torch.arange(40) % 2
        >>> colour = torch.cat([y[:32], 1 - y[32:]])  # misleads on the last 8
        >>> data = ml.GroupedData(colour[:, None] - 0.5, y)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> method = ml.GEORGE(reference=short, max_clusters=2)
        >>> run = ml.fit(model, data, method, settings=short)
        >>> run.inferred.counts.tolist()  # a row for each class
        [[16, 4], [16, 4]]
    """

    reduction: Reduction = "hardness"
    max_clusters: int = 10

    def infer(
        self, model: nn.Module, splits: Sequence[GroupedData], seed: int, device: Device
    ) -> list[GroupedData]:
        """Reduce each class's features, and cluster them.

        Args:
            model: The network to start from, which stays as it is.
            splits: The training data, then any other splits.
            seed: Sets all that is random.
            device: Where to compute. Default: a GPU if there is one.

        Returns:
            The splits in the same order, with inferred subgroups.
        """
        erm = self.reference_model(model, splits[0], seed, device)
        return george_clusters(
            erm, splits, self.reduction, self.max_clusters, seed=seed, device=device
        )


@dataclass(frozen=True, kw_only=True)
class JTT(AfterERM):
    """Just Train Twice: train by ERM, then train afresh with its mistakes repeated.

    With E the training examples that the first model gets wrong, the second minimises,
    up to a constant factor::

        loss = repeats * sum_{i in E} CE_i + sum_{i not in E} CE_i

    Its paper selects on true validation groups. For that, pass ``select="worst-group"``
    to `fit`.

    Source: Liu et al., Just Train Twice, arXiv 2107.09044.

    Args:
        then: The method that trains on the data with its repeats.
        reference: How to train the ERM model. It should stop before it memorises.
        repeats: How many times each mistake appears in the second training set.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y = torch.arange(40) % 2
        >>> colour = torch.cat([y[:32], 1 - y[32:]])  # misleads on the last 8
        >>> data = ml.GroupedData(colour[:, None] - 0.5, y)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> method = ml.JTT(reference=short, repeats=4)
        >>> run = ml.fit(model, data, method, settings=short)
        >>> run.inferred.counts.tolist()  # a row for each class
        [[16, 4], [16, 4]]
    """

    then: Method = ERM()
    repeats: int = 10

    def infer(
        self, model: nn.Module, splits: Sequence[GroupedData], seed: int, device: Device
    ) -> list[GroupedData]:
        """Mark what ERM gets wrong.

        Args:
            model: The network to start from, which stays as it is.
            splits: The training data, then any other splits.
            seed: Sets all that is random.
            device: Where to compute. Default: a GPU if there is one.

        Returns:
            The splits in the same order, with inferred subgroups.
        """
        erm = self.reference_model(model, splits[0], seed, device)
        return [mistakes([erm], split, device=device) for split in splits]

    def finish(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Train afresh, with the mistakes repeated.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data, in the inferred groups.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            The trained copy of the model, with its history.
        """
        rows = torch.repeat_interleave(1 + (self.repeats - 1) * data.z)
        return super().finish(model, data[rows], trainer)


@dataclass(frozen=True, kw_only=True)
class XRM(Discovering):
    """Cross-risk minimisation: groups from the mistakes of two twins, then GroupDRO.

    Each twin trains on its own half of the data, with classes weighted equally. At each
    step, an example takes the label that the other twin predicts with the probability::

        (highest class probability - 1 / classes) * classes / (classes - 1)

    That strengthens the bias in both. The examples that either twin gets wrong in the
    end form one subgroup, and the rest another.

    Source: Pezeshki et al., Discovering Environments with XRM, arXiv 2309.16748.

    Args:
        then: The method that trains on the inferred groups. Any will do.
        twins: How to train the twins, apart from the learning rate.
        rates: The learning rates to try. The one that flips most labels wins.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y = torch.arange(40) % 2
        >>> colour = torch.cat([y[:32], 1 - y[32:]])  # misleads on the last 8
        >>> data = ml.GroupedData(colour[:, None] - 0.5, y)
        >>> model, short = ml.models.linear(data), ml.Settings(steps=30, lr=0.3)
        >>> method = ml.XRM(twins=short, rates=(0.1,))
        >>> run = ml.fit(model, data, method, settings=short)
        >>> run.inferred.counts.tolist()  # a row for each class
        [[16, 4], [16, 4]]
    """

    twins: Settings = BRIEF
    rates: tuple[float, ...] = (1e-3, 3e-3)

    @property
    def unused(self) -> Mapping[Path, str]:
        """The twins' own learning rate."""
        return {**super().unused, ("method", "twins", "lr"): "rates takes its place"}

    def infer(
        self, model: nn.Module, splits: Sequence[GroupedData], seed: int, device: Device
    ) -> list[GroupedData]:
        """Mark what either twin gets wrong.

        Args:
            model: The network to start from, which stays as it is.
            splits: The training data, then any other splits.
            seed: Sets all that is random.
            device: Where to compute. Default: a GPU if there is one.

        Returns:
            The splits in the same order, with inferred subgroups.
        """
        twins = train_twins(
            model, splits[0], self.twins, self.rates, seed=seed, device=device
        )
        return [mistakes(twins, split, device=device) for split in splits]
