"""Objectives for source tasks that share one encoder, with a head for each task.

They train on pooled data, in which no two tasks share a class or a subgroup. The heads
are the parts of one linear layer.
"""

from collections.abc import Sequence
from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens._precision import in_32_bits
from modellens.data import Batch, GroupedData
from modellens.models import with_features
from modellens.objectives.base import (
    Losses,
    Objective,
    Step,
    class_weights,
    group_means,
    reverse_gradient,
)


class TasksLoss(Objective):
    """Gives each example the logits of its own task. Subclasses say what to minimise.

    Args:
        classes: How many classes each task has.
    """

    class_task: Tensor
    subgroup_task: Tensor

    def __init__(self, classes: Sequence[int]) -> None:
        super().__init__()
        self.tasks = len(classes)
        self.register_buffer(
            "class_task", torch.repeat_interleave(torch.tensor(classes))
        )

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Find the task that each subgroup belongs to.

        Args:
            model: The network in training.
            data: The training data.
        """
        self.register_buffer("subgroup_task", self.class_task[data.counts.argmax(0)])

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the losses of a batch that was sampled by "subgroups".

        Args:
            model: The network in training.
            batch: The step's examples.
            step: Where training stands.

        Returns:
            The losses of `combine`.
        """
        model = with_features(model, "Learning from sources")
        features = model.encoder(batch.x)
        losses = self.own_losses(model.head(features), batch.y, self.class_task)
        return self.combine(losses, features, batch)

    def combine(self, losses: Tensor, features: Tensor, batch: Batch) -> Losses:
        """Turn each example's cross-entropy and features into named losses.

        Args:
            losses: Each example's loss, ``(n,)``.
            features: The encoder's output, ``(n, width)``.
            batch: The step's examples.

        Returns:
            Scalars by name.
        """
        raise NotImplementedError

    @staticmethod
    def own_losses(logits: Tensor, target: Tensor, task: Tensor) -> Tensor:
        """Cross-entropy among the columns of each target's own task.

        Args:
            logits: The outputs for all tasks, ``(n, columns)``.
            target: Each example's true column, ``(n,)``.
            task: The task that each column belongs to, ``(columns,)``.

        Returns:
            Each example's loss, ``(n,)``.
        """
        logits = logits.masked_fill(task[target, None] != task, -torch.inf)
        return F.cross_entropy(logits, target, reduction="none")


class WorstSetLoss(TasksLoss):
    """The highest loss of any subgroup of a task, as a mean over the tasks.

    On sets of right and wrong predictions, this is PI (Bao et al., arXiv 2105.12628).
    A task with one subgroup gets its mean loss.

    Args:
        classes: How many classes each task has.
    """

    def combine(self, losses: Tensor, features: Tensor, batch: Batch) -> Losses:
        """Take a hard maximum within each task.

        Args:
            losses: Each example's loss, ``(n,)``.
            features: The encoder's output, ``(n, width)``.
            batch: The step's examples.

        Returns:
            The loss "classification".
        """
        means, _ = group_means(losses, batch.z, len(self.subgroup_task))
        by_task = means[:, None] * F.one_hot(self.subgroup_task, self.tasks)
        return {"classification": by_task.amax(0).mean()}


def adversary(features: int, domains: int, width: int = 300) -> nn.Sequential:
    """Build a network with two hidden layers that predicts a domain from features."""
    return nn.Sequential(
        *(nn.Linear(features, width), nn.ReLU()),
        *(nn.Linear(width, width), nn.ReLU()),
        nn.Linear(width, domains),
    )


class DANNLoss(TasksLoss):
    """DANN (Ganin et al., arXiv 1505.07818): hide the environment from an adversary.

    Args:
        classes: How many classes each task has.
        strength: Scales the reversed gradient.
        conditional: For C-DANN, the adversary sees the features plus a learned vector
            for the class, and its loss gives every class the same weight.
    """

    def __init__(
        self, classes: Sequence[int], strength: float, conditional: bool = False
    ) -> None:
        super().__init__(classes)
        self.strength = strength
        self.conditional = conditional

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Create the adversary.

        Args:
            model: The network in training.
            data: The training data.
        """
        super().setup(model, data)
        width = with_features(model, "DANN").head.in_features
        self.adversary = adversary(width, data.n_subgroups)
        self.class_vectors = nn.Embedding(data.n_classes, width)

    def combine(self, losses: Tensor, features: Tensor, batch: Batch) -> Losses:
        """Return the mean loss, and the adversary's.

        Args:
            losses: Each example's loss, ``(n,)``.
            features: The encoder's output, ``(n, width)``.
            batch: The step's examples.

        Returns:
            The losses "classification" and "environment".
        """
        seen = reverse_gradient(features, self.strength)
        if self.conditional:
            seen = seen + self.class_vectors(batch.y)
        each = self.own_losses(self.adversary(seen), batch.z, self.subgroup_task)
        adversarial = each @ class_weights(batch.y) if self.conditional else each.mean()
        return {"classification": losses.mean(), "environment": adversarial}


@in_32_bits
def moment_distance(a: Tensor, b: Tensor) -> Tensor:
    """Mean squared difference of two samples' means, plus that of their covariances."""
    return F.mse_loss(a.mean(0), b.mean(0)) + F.mse_loss(a.T.cov(), b.T.cov())


class MMDLoss(TasksLoss):
    """Match the means and covariances of the environments' features.

    TOFU's paper calls this MMD. It is also known as CORAL, and uses no Gaussian kernel.

    Args:
        classes: How many classes each task has.
        weight: The weight of the penalty.
    """

    def __init__(self, classes: Sequence[int], weight: float) -> None:
        super().__init__(classes)
        self.weight = weight

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """List the pairs of environments that share a task.

        Args:
            model: The network in training.
            data: The training data.
        """
        super().setup(model, data)
        task, environments = self.subgroup_task, range(data.n_subgroups)
        self.pairs = [
            p for p in combinations(environments, 2) if task[p[0]] == task[p[1]]
        ]

    def combine(self, losses: Tensor, features: Tensor, batch: Batch) -> Losses:
        """Return the mean loss, and the weighted mean distance of the pairs.

        Args:
            losses: Each example's loss, ``(n,)``.
            features: The encoder's output, ``(n, width)``.
            batch: The step's examples.

        Returns:
            The losses "classification" and "moments".
        """
        distances = [
            moment_distance(features[batch.z == i], features[batch.z == j])
            for i, j in self.pairs
        ]
        return {
            "classification": losses.mean(),
            "moments": self.weight * torch.stack(distances).mean(),
        }
