"""How long and how fast to train."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from torch import nn, optim

from modellens._names import check_name


def _one_cycle(done: float) -> float:
    rising = 0.04 + 0.96 * done / 0.15
    falling = (1 + math.cos(math.pi * (done - 0.15) / 0.85)) / 2
    return rising if done < 0.15 else falling


#: The learning rate's factor, given the share of training that is done.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "one-cycle": _one_cycle,
    "constant": lambda done: 1.0,
    "late-decay": lambda done: min(1.0, 2 * (1 - done)),
}
OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "adamw": partial(optim.AdamW, fused=True),
    "adam": partial(optim.Adam, fused=True),
    "sgd": partial(optim.SGD, momentum=0.9, nesterov=True),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of the training loop. The defaults suit small images."""

    #: The number of gradient steps.
    steps: int = 1500
    #: Examples a step. Sampling by group shares them out equally, rounding up.
    batch_size: int = 64
    #: The learning rate at its peak.
    lr: float = 6e-3
    #: Decoupled from the loss with "adamw", and an L2 penalty otherwise.
    weight_decay: float = 0.05
    #: "sgd" has Nesterov momentum 0.9.
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    #: "one-cycle" rises over the first 15% of the steps and falls along a cosine.
    #: "late-decay" is constant for half of them and then falls linearly.
    schedule: Literal["one-cycle", "constant", "late-decay"] = "one-cycle"
    #: The largest norm that a gradient may have, or ``None``.
    clip: float | None = None
    #: How often, evenly spaced, to record the losses and score the validation data.
    checks: int = 5
    #: Either 16-bit choice trains in mixed precision, which is faster on a GPU. The
    #: weights stay in 32 bits. "float16" suits older GPUs, and scales its gradients.
    precision: Literal["float32", "bfloat16", "float16"] = "float32"

    def __post_init__(self) -> None:
        check_name("optimizer", self.optimizer, OPTIMIZERS)
        check_name("schedule", self.schedule, SCHEDULES)
        check_name("precision", self.precision, ("float32", "bfloat16", "float16"))
        check_positive(self, "steps", "batch_size", "lr", "checks", "clip")

    def make_optimizer(self, parameters: Iterable[nn.Parameter]) -> optim.Optimizer:
        """Build the optimiser for those of the parameters that are not frozen."""
        trainable = [p for p in parameters if p.requires_grad]
        build = OPTIMIZERS[self.optimizer]
        return build(trainable, lr=self.lr, weight_decay=self.weight_decay)


def check_positive(settings: object, *names: str) -> None:
    """Refuse settings that are not above zero. ``None`` passes."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not value > 0:
            raise ValueError(f"{name} must be above zero, not {value}.")
