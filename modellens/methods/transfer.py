"""Methods that carry a source's stable features over to the target."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from torch import Tensor, nn

from modellens._arguments import Path
from modellens._runtime import derive_seed
from modellens.data import GroupedData
from modellens.methods.sources import PI, SourceLearner, WithSources, pool
from modellens.metrics import features
from modellens.models import Classifier, with_features, with_new_head
from modellens.objectives import MeanLoss, WorstSetLoss
from modellens.training import Run, Trainer


@dataclass(frozen=True)
class Finetune(WithSources):
    """Start from an encoder that was trained on the sources, and train all by ERM.

    On the target, over both the encoder and a new head::

        loss = mean_i CE(head(encoder(x_i)), y_i)

    Source: a baseline in Bao et al., Learning Stable Classifiers by Transferring
    Unstable Features, arXiv 2106.07847.

    Args:
        sources: The source tasks, as in ``task.sources``. Each is `GroupedData` whose
            subgroups are its environments. Other annotations are removed.
        learner: Trains the encoder on the sources: `PI`, `DANN` or `MMD`.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, environment = torch.arange(80) % 2, torch.arange(80) // 40
        >>> colour = torch.where(torch.arange(80) % 10 < 8, y, 1 - y)
        >>> source = ml.GroupedData(colour[:, None] - 0.5, y, environment)
        >>> model = ml.models.Classifier(torch.nn.Linear(1, 8), torch.nn.Linear(8, 2))
        >>> short = ml.Settings(steps=20, lr=0.1, checks=1)
        >>> target = source[:40].hide_annotations()
        >>> method = ml.Finetune([source], ml.MMD(settings=short))
        >>> print(ml.fit(model, target, method, settings=short).supervision)
        train: classes; val: none; source tasks
    """

    learner: SourceLearner = PI()

    def pretrained(
        self, model: nn.Module, data: GroupedData, trainer: Trainer
    ) -> Classifier:
        """Return the sources' encoder, under a new head.

        Args:
            model: The network to start from, which stays as it is.
            data: The target's training data, which gives the number of classes.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            A classifier that is ready to train on the target.
        """
        return self.learner.transfer(
            model, self.sources, data.n_classes, trainer.seed, trainer.device
        )

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Minimise the target's mean loss.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            The trained copy of the model, with its history.
        """
        return trainer.train(self.pretrained(model, data, trainer), data, MeanLoss())


@dataclass(frozen=True)
class Reuse(Finetune):
    """Freeze an encoder that was trained on the sources, and train a head by ERM.

    On the target, over the head alone::

        loss = mean_i CE(head(encoder(x_i)), y_i)

    Source: a baseline in Bao et al., Learning Stable Classifiers by Transferring
    Unstable Features, arXiv 2106.07847.

    Args:
        sources: The source tasks, as in ``task.sources``. Each is `GroupedData` whose
            subgroups are its environments. Other annotations are removed.
        learner: Trains the encoder on the sources: `PI`, `DANN` or `MMD`.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, environment = torch.arange(80) % 2, torch.arange(80) // 40
        >>> colour = torch.where(torch.arange(80) % 10 < 8, y, 1 - y)
        >>> source = ml.GroupedData(colour[:, None] - 0.5, y, environment)
        >>> model = ml.models.Classifier(torch.nn.Linear(1, 8), torch.nn.Linear(8, 2))
        >>> short = ml.Settings(steps=20, lr=0.1, checks=1)
        >>> target = source[:40].hide_annotations()
        >>> method = ml.Reuse([source], ml.MMD(settings=short))
        >>> print(ml.fit(model, target, method, settings=short).supervision)
        train: classes; val: none; source tasks
    """

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Compute the features once, and minimise the target's mean loss on them.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            The trained copy of the model, with its history.
        """
        if trainer.augment is not None:
            raise ValueError("Reuse encodes each input once, so it cannot augment.")
        model = self.pretrained(model, data, trainer)

        def encoded(split: GroupedData) -> GroupedData:
            return split.with_inputs(features(model, split, device=trainer.device))

        def on_check(step: int, head: nn.Module) -> None:
            if trainer.on_check is not None:
                model.head.load_state_dict(head.state_dict())
                trainer.on_check(step, model)

        val = None if trainer.val is None else encoded(trainer.val)
        on_features = replace(trainer, val=val, on_check=on_check)
        head = on_features.train(model.head, encoded(data), MeanLoss())
        model.head.load_state_dict(head.model.state_dict())
        return replace(head, model=model.eval())


class FirstTask(Classifier):
    """A model with several tasks' heads, which answers for the first task alone."""

    def __init__(self, model: Classifier, classes: int) -> None:
        super().__init__(model.encoder, model.head)
        self.classes = classes

    def forward(self, x: Tensor) -> Tensor:
        """Return the first task's logits."""
        return super().forward(x)[:, : self.classes]

    def alone(self) -> Classifier:
        """Return an ordinary classifier, without the other tasks' heads."""
        model = with_new_head(self, self.classes, 0, "Multitask")
        weights = self.head.state_dict().items()
        model.head.load_state_dict({k: v[: self.classes] for k, v in weights})
        return model.eval()


@dataclass(frozen=True)
class Multitask(WithSources):
    """Train one encoder on the target and the sources at once, with a head for each.

    With L_s the mean loss of one of `PI`'s sets of right or wrong predictions::

        loss = (target's mean loss + sum over sources of max_s L_s) / number of tasks

    Source: a baseline in Bao et al., Learning Stable Classifiers by Transferring
    Unstable Features, arXiv 2106.07847.

    Args:
        sources: The source tasks, as in ``task.sources``. Each is `GroupedData` whose
            subgroups are its environments. Other annotations are removed.
        learner: Finds the sources' sets. Its own ``settings`` go unused.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, environment = torch.arange(80) % 2, torch.arange(80) // 40
        >>> colour = torch.where(torch.arange(80) % 10 < 8, y, 1 - y)
        >>> source = ml.GroupedData(colour[:, None] - 0.5, y, environment)
        >>> model = ml.models.Classifier(torch.nn.Linear(1, 8), torch.nn.Linear(8, 2))
        >>> short = ml.Settings(steps=20, lr=0.1, checks=1)
        >>> target = source[:40].hide_annotations()
        >>> method = ml.Multitask([source], ml.PI(classifiers=short))
        >>> print(ml.fit(model, target, method, settings=short).supervision)
        train: classes; val: none; source tasks
    """

    learner: PI = PI()

    @property
    def unused(self) -> Mapping[Path, str]:
        """The learner's own settings."""
        return {("method", "learner", "settings"): "the run's settings train all tasks"}

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Minimise the mean of the tasks' losses.

        Args:
            model: The network to start from, which stays as it is.
            data: The training data.
            trainer: The loop, with the run's settings, validation data and seed.

        Returns:
            The trained copy of the model, with its history.
        """
        with_features(model, "Multitask")
        seed, device = trainer.seed, trainer.device
        sets = [self.learner.sets(model, s, seed, device) for s in self.sources]
        pooled = pool([[data], *sets])
        head_seed = derive_seed(seed, "head")
        shared = with_new_head(model, pooled.n_classes, head_seed, "Multitask")
        # The target gets a whole batch, as with ERM, and so does every other set.
        size = trainer.settings.batch_size * pooled.n_subgroups
        trainer = replace(trainer, settings=replace(trainer.settings, batch_size=size))
        objective = WorstSetLoss([t.n_classes for t in (data, *self.sources)])
        trained = trainer.train(
            FirstTask(shared, data.n_classes), pooled, objective, "subgroups"
        )
        assert isinstance(trained.model, FirstTask)
        return replace(trained, model=trained.model.alone())
