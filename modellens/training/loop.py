"""The training loop."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn, optim

from modellens._runtime import derive_seed, progress, reseed, seeded
from modellens.objectives.base import Losses, Step
from modellens.training.settings import SCHEDULES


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
    ) -> None:
        self.networks = networks
        self.optimizers = optimizers
        self.steps = steps
        self.check_at = {-(-steps * i // checks) for i in range(1, checks + 1)}
        self.schedule = SCHEDULES[schedule]
        self.seed = seed
        self.device = device
        self.done = 0
        self.records: list[dict[str, float]] = []
        self.recent: list[dict[str, Tensor]] = []  # losses since the last check

    def update(self, step: Step) -> Losses:
        """Take one step, and return its losses."""
        raise NotImplementedError

    def check(self) -> dict[str, float]:
        """Return further figures to record at a check."""
        return {}

    def run(self, description: str = "Training", until: int | None = None) -> None:
        """Take the remaining steps, or those up to ``until``."""
        self.networks.train()
        with seeded(self.seed, self.device):
            stop = self.steps if until is None else min(until, self.steps)
            for index in progress(range(self.done, stop), description):
                reseed(derive_seed(self.seed, "step", index), self.device)
                self._set_learning_rates(self.schedule(index / self.steps))
                losses = self.update(Step(index, self.steps))
                self.recent.append({k: v.detach() for k, v in losses.items()})
                self.done = index + 1
                if self.done in self.check_at:
                    means = self._mean_losses()
                    self.records.append({"step": self.done, **means, **self.check()})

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
            "recent": self.recent,
        }
        return copy.deepcopy(state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from the `state_dict` of a loop with the same arguments."""
        state = copy.deepcopy(state)
        self.networks.load_state_dict(state["networks"])
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(state["optimizers"][name])
        self.done = state["done"]
        self.records, self.recent = state["records"], state["recent"]

    def _set_learning_rates(self, factor: float) -> None:
        for optimizer in self.optimizers.values():
            for group in optimizer.param_groups:
                group["lr"] = factor * optimizer.defaults["lr"]

    def _mean_losses(self) -> dict[str, float]:
        """Read the recent losses. Doing so only at checks keeps a GPU busy."""
        recent, self.recent = self.recent, []
        losses = pd.DataFrame([{k: float(v) for k, v in r.items()} for r in recent])
        for offset, step in enumerate(recent):
            for name, value in step.items():
                if not math.isfinite(value):
                    raise FloatingPointError(
                        f"The {name} loss became {float(value)} at step "
                        f"{self.done - len(recent) + offset + 1}. Lower the learning "
                        "rate or the loss's weight, and check the scale of the inputs."
                    )
        return {str(name): mean for name, mean in losses.mean().items()}


def descend(
    optimizer: optim.Optimizer, losses: Losses, clip: float | None = None
) -> None:
    """Take one gradient step on the sum of the losses."""
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    optimizer.zero_grad()
    torch.stack(list(losses.values())).sum().backward(inputs=parameters)
    if clip is not None:
        nn.utils.clip_grad_norm_(parameters, clip)
    optimizer.step()
