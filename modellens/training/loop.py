"""The training loop."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn, optim
from torch.amp.grad_scaler import GradScaler

from modellens._precision import Precision, compute_type, widened
from modellens._runtime import derive_seed, progress, reseed, seeded
from modellens.objectives.base import Losses, Step
from modellens.training.checkpoints import next_slot
from modellens.training.settings import SCHEDULES

UNSCALED = GradScaler(enabled=False)


class Loop:
    """Takes steps, and keeps their record. Subclasses say what a step does.

    A step's batch, learning rate and random numbers depend only on the seed and the
    step's index. So `state_dict` has no random state or schedule to save, and a loop
    that loads it continues exactly as the first would have.
    """

    def __init__(
        self,
        networks: nn.Module,
        optimizers: Mapping[str, optim.Optimizer],
        *,
        steps: int,
        checks: int,
        schedule: str,
        seed: int,
        device: torch.device,
        precision: Precision = "float32",
    ) -> None:
        self.networks = networks
        self.optimizers = optimizers
        self.peak_rates = [group["lr"] for group in self._parameter_groups()]
        self.steps = steps
        self.check_at = {-(-steps * i // checks) for i in range(1, checks + 1)}
        self.schedule = SCHEDULES[schedule]
        self.seed = seed
        self.device = device
        self.dtype = compute_type(precision, device)
        self.scaler = GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.done = 0
        self.records: list[dict[str, float]] = []
        self.recent: list[Mapping[str, Any]] = []  # losses since the last check

    def update(self, step: Step) -> Losses:
        """Take one step, and return its losses."""
        raise NotImplementedError

    def check(self) -> dict[str, float]:
        """Return further figures to record at a check."""
        return {}

    def run(self, description: str = "Training", until: int | None = None) -> None:
        """Take the remaining steps, or those up to ``until``.

        Within a run that has checkpoints, it first takes up from the latest.
        """
        self.networks.train()
        with seeded(self.seed, self.device), next_slot() as slot:
            if slot and (state := slot.load()):
                self.load_state_dict(state)
            stop = self.steps if until is None else min(until, self.steps)
            for index in progress(range(self.done, stop), description):
                reseed(derive_seed(self.seed, "step", index), self.device)
                self._set_learning_rates(self.schedule(index / self.steps))
                losses = self.update(Step(index, self.steps))
                self._note(losses)
                self.done = index + 1
                if self.done in self.check_at:
                    means = self._mean_losses()
                    self.records.append({"step": self.done, **means, **self.check()})
                if slot and (slot.due or self.done == stop):
                    slot.save(self.state_dict())

    @property
    def history(self) -> pd.DataFrame:
        """A row a check, with each loss averaged since the check before."""
        return pd.DataFrame(self.records)

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of everything that training has changed."""
        state = {
            "networks": self.networks.state_dict(),
            "optimizers": {k: v.state_dict() for k, v in self.optimizers.items()},
            "done": self.done,
            "records": self.records,
            "recent": self._read_recent(),
            "scaler": self.scaler.state_dict(),
        }
        return copy.deepcopy(state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from the `state_dict` of a loop with the same arguments."""
        state = copy.deepcopy(state)
        self.networks.load_state_dict(state["networks"])
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(state["optimizers"][name])
            # A fused optimiser takes its moments to be laid out like their weights.
            for weight, moments in optimizer.state.items():
                for key, value in moments.items():
                    if weight.ndim == 4 and value.ndim == 4:
                        moments[key] = torch.empty_like(weight).copy_(value)
        if state.get("scaler"):  # only a run in float16 has one
            self.scaler.load_state_dict(state["scaler"])
        self.done = state["done"]
        self.records, self.recent = state["records"], state["recent"]

    def _parameter_groups(self) -> list[dict[str, Any]]:
        return [g for each in self.optimizers.values() for g in each.param_groups]

    def _set_learning_rates(self, factor: float) -> None:
        for group, peak in zip(self._parameter_groups(), self.peak_rates, strict=True):
            group["lr"] = factor * peak

    def _note(self, losses: Losses) -> None:
        """Keep a step's losses, which on a CPU are read at once.

        Small tensors that outlive their step split up the memory that its large ones
        have freed, and the process then grows with every step.
        """
        keep = Tensor.item if self.device.type == "cpu" else Tensor.detach
        self.recent.append({name: keep(loss) for name, loss in losses.items()})

    def _read_recent(self) -> list[dict[str, float]]:
        """Fetch the losses from the device. Doing so only at checks keeps it busy."""
        return [{k: float(v) for k, v in step.items()} for step in self.recent]

    def _mean_losses(self) -> dict[str, float]:
        """Average the recent losses, and stop if one is not finite."""
        recent, self.recent = self._read_recent(), []
        losses = pd.DataFrame(recent)
        for offset, step in enumerate(recent):
            for name, value in step.items():
                if not math.isfinite(value):
                    raise FloatingPointError(
                        f"The {name} loss became {value} at step "
                        f"{self.done - len(recent) + offset + 1}. Lower the learning "
                        "rate or the loss's weight, and check the scale of the inputs."
                    )
        return {str(name): mean for name, mean in losses.mean().items()}


def descend(
    optimizer: optim.Optimizer,
    losses: Losses,
    clip: float | None = None,
    scaler: GradScaler = UNSCALED,
) -> None:
    """Take one gradient step on the sum of the losses. Only float16 needs a scaler."""
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    optimizer.zero_grad()
    total = torch.stack([widened(loss) for loss in losses.values()]).sum()
    scaler.scale(total).backward(inputs=parameters)
    if clip is not None:
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(parameters, clip)
    scaler.step(optimizer)
    scaler.update()
