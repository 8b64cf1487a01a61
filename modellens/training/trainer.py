"""Training a classifier: the loop, with an objective and a selection rule."""

import copy
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import nn
from torch.amp.grad_scaler import GradScaler

from modellens._runtime import CPU, Device, derive_seed, device_of, pick_device, seeded
from modellens.data import GroupedData
from modellens.metrics.evaluation import logits, report_logits
from modellens.models import Backbone, frozen_backbone, replaced
from modellens.objectives.base import Losses, Objective, Step
from modellens.report import GroupReport, ReportWarning
from modellens.training.feed import Feed
from modellens.training.loop import Loop, descend
from modellens.training.sampling import Sampler, Sampling
from modellens.training.selection import Rule, score
from modellens.training.settings import Settings


@dataclass(frozen=True)
class Trained:
    """A trained model, and how it came to be chosen."""

    #: In evaluation mode, on the device that the untrained model was on.
    model: nn.Module = field(repr=False)
    #: A row a check, with the step, the mean of each loss, and validation scores.
    history: pd.DataFrame = field(repr=False)
    #: The step that the model's weights come from.
    step: int
    #: The selection rule's validation score, or ``None`` for the rule "last".
    val_score: float | None
    #: The training data in the groups that the method inferred, if it inferred any.
    inferred: GroupedData | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """Everything about training that a method does not decide.

    A method calls `train` once, or several times if it has stages. It derives a
    trainer for another stage with ``dataclasses.replace``.
    """

    settings: Settings = field(default_factory=Settings)
    val: GroupedData | None = None
    select: Rule = "last"
    seed: int = 0
    device: torch.device = CPU
    #: Called at every check with the step and the model as it then is.
    on_check: Callable[[int, nn.Module], object] | None = None

    def train(
        self,
        model: nn.Module,
        data: GroupedData,
        objective: Objective,
        sampling: Sampling = "uniform",
    ) -> Trained:
        """Train a copy of the model, and return the checkpoint that the rule picks."""
        if (backbone := frozen_backbone(model)) is not None:
            return self._train_on_features(model, backbone, data, objective, sampling)
        loop = ClassifierLoop(copy.deepcopy(model), data, objective, sampling, self)
        loop.run()
        loop.model.load_state_dict(loop.best["weights"])
        loop.model.zero_grad()
        chosen = loop.model.to(device_of(model)).eval()
        return Trained(chosen, loop.history, loop.best["step"], loop.best["score"])

    def _train_on_features(
        self,
        model: nn.Module,
        backbone: Backbone,
        data: GroupedData,
        objective: Objective,
        sampling: Sampling,
    ) -> Trained:
        """Encode every image once, and train what follows the frozen backbone."""

        def encoded(split: GroupedData) -> GroupedData:
            features = split.with_inputs(backbone.encode(split.x, self.device))
            if split.copies is None:
                return features
            return features.with_copies(backbone.encode(split.copies, self.device))

        def whole(rest: nn.Module) -> nn.Module:
            trunk = copy.deepcopy(backbone).to(device_of(rest))
            return replaced(rest, rest.get_submodule(place), trunk)

        place = next(name for name, part in model.named_modules() if part is backbone)
        watch, val = self.on_check, self.val
        trainer = replace(
            self,
            val=None if val is None else encoded(val),
            on_check=watch and (lambda step, rest: watch(step, whole(rest))),
        )
        rest = replaced(model, backbone, nn.Identity())
        trained = trainer.train(rest, encoded(data), objective, sampling)
        return replace(trained, model=whole(trained.model))

    def validate(self, model: nn.Module, val: GroupedData) -> GroupReport:
        """Report on validation data, without the warnings that a user would get."""
        with warnings.catch_warnings(action="ignore", category=ReportWarning):
            return report_logits(logits(model, val, device=self.device), val)


def stage(settings: Settings, seed: int, device: Device, *purpose: object) -> Trainer:
    """Return a trainer for a preparatory stage, which keeps its last checkpoint."""
    seed = derive_seed(seed, *purpose)
    return Trainer(settings=settings, seed=seed, device=pick_device(device))


class ClassifierLoop(Loop):
    """Minimises an objective, and remembers the best checkpoint."""

    def __init__(
        self,
        model: nn.Module,
        data: GroupedData,
        objective: Objective,
        sampling: Sampling,
        trainer: Trainer,
    ) -> None:
        settings, seed = trainer.settings, trainer.seed
        self.model, self.data, self.objective = model, data, objective
        self.trainer = trainer
        self.sampler = Sampler(data, sampling, settings.batch_size, seed)
        self.feed = Feed(data, trainer.device)
        kind, dtype = trainer.device.type, getattr(torch, settings.precision)
        self.precision: Callable[[], AbstractContextManager[object]] = (
            nullcontext
            if dtype == torch.float32
            else partial(torch.autocast, kind, dtype)
        )
        self.scaler = GradScaler(kind, enabled=dtype == torch.float16)
        self.best: dict[str, Any] = {"score": None}
        with seeded(derive_seed(seed, "objective"), trainer.device):
            objective.setup(model, data)
        networks = nn.ModuleDict({"model": model, "objective": objective})
        networks.to(trainer.device)
        super().__init__(
            networks,
            {"all": settings.make_optimizer(networks.parameters())},
            steps=settings.steps,
            checks=settings.checks,
            schedule=settings.schedule,
            seed=seed,
            device=trainer.device,
        )

    def update(self, step: Step) -> Losses:
        """Draw a batch, and descend on the objective's losses."""
        self.objective.refresh(self.model, self.data, step)
        batch = self.feed(self.sampler(step.index))
        with self.precision():
            losses: Losses = self.objective(self.model, batch, step)
        descend(self.optimizers["all"], losses, self.trainer.settings.clip, self.scaler)
        return losses

    def check(self) -> dict[str, float]:
        """Score the model. It becomes the best unless an earlier one scored higher."""
        trainer, figures, value = self.trainer, {}, None
        if trainer.val is not None:
            report = trainer.validate(self.model, trainer.val)
            figures["val average"] = report.average
            if trainer.select != "last":
                value = figures[f"val {trainer.select}"] = score(trainer.select, report)
        if self.best["score"] is None or value >= self.best["score"]:
            weights = copy.deepcopy(self.model.state_dict())
            self.best = {"score": value, "step": self.done, "weights": weights}
        if trainer.on_check is not None:
            trainer.on_check(self.done, self.model)
        return figures

    def state_dict(self) -> dict[str, Any]:
        """Return the loop's state, with the best checkpoint so far."""
        return super().state_dict() | {
            "best": self.best,
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from the `state_dict` of a loop with the same arguments."""
        super().load_state_dict(state)
        self.best = state["best"]
        self.scaler.load_state_dict(state["scaler"])
