"""A recipe: a method with the network and settings that suit a task."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import partial
from typing import Any

from torch import nn

from modellens._names import check_name
from modellens._runtime import Device
from modellens.data import Task
from modellens.methods.base import Method, fit
from modellens.methods.run import Run
from modellens.models import small_cnn
from modellens.training import Settings
from modellens.training.checkpoints import Keep
from modellens.training.selection import Rule
from modellens.translate import Translator


@dataclass(frozen=True)
class Recipe:
    """Everything that a run needs, apart from the task and the seed."""

    method: Method
    settings: Settings = field(default_factory=Settings)
    #: Builds the untrained model, as ``network(task.train, seed=seed)``.
    network: Callable[..., nn.Module] = small_cnn
    #: As in `fit`.
    select: Rule | None = None

    @property
    def translator(self) -> Translator | None:
        """The method's translator, if it has one."""
        return getattr(self.method, "translator", None)

    @property
    def translator_name(self) -> str:
        """What tables call the translator, even one that a later stage holds."""
        last_stage = getattr(self.method, "then", self.method)
        return getattr(getattr(last_stage, "translator", None), "name", "none")

    @property
    def arguments(self) -> list[str]:
        """The names that `vary` takes."""
        return [*_fields(self.method), *_fields(self.settings), "network", "select"]

    def vary(self, **changes: Any) -> "Recipe":
        """Change arguments of the method, the settings or the recipe, by name.

        Example:
            >>> from modellens import GroupDRO
            >>> recipe = Recipe(GroupDRO()).vary(step_size=0.1, steps=200)
            >>> recipe.method.step_size, recipe.settings.steps
            (0.1, 200)
        """
        for name in changes:
            check_name("argument", name, self.arguments)

        def changed(part: Any) -> Any:
            own = {k: v for k, v in changes.items() if k in _fields(part)}
            return replace(part, **own) if own else part

        return Recipe(
            changed(self.method),
            changed(self.settings),
            changes.get("network", self.network),
            changes.get("select", self.select),
        )

    def fit(
        self,
        task: Task,
        *,
        seed: int = 0,
        device: Device = None,
        on_check: Callable[[int, nn.Module], object] | None = None,
        checkpoints: Keep = None,
    ) -> Run:
        """Build the network, and `fit` it on a task's training and validation data."""
        return fit(
            self.network(task.train, seed=seed),
            task.train,
            self.method,
            val=task.val,
            settings=self.settings,
            select=self.select,
            seed=seed,
            device=device,
            on_check=on_check,
            checkpoints=checkpoints,
        )

    def __repr__(self) -> str:
        network = getattr(self.network, "__name__", self.network)
        if isinstance(network, partial):
            options = ", ".join(f"{k}={v!r}" for k, v in network.keywords.items())
            network = f"{network.func.__name__}({options})"
        select = f", select={self.select!r}" if self.select else ""
        return f"Recipe({self.method}, {self.settings}, {network}{select})"


def _fields(part: object) -> list[str]:
    return [f.name for f in fields(part)] if is_dataclass(part) else []
