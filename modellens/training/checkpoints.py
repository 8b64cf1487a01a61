"""Saving the loop's state, so that an interrupted run carries on where it stopped."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, cast

from torch import nn

from modellens import _storage
from modellens._digests import digest
from modellens._files import PathLike
from modellens.data import GroupedData


@dataclass(frozen=True)
class Checkpoints:
    """Where and how often to save training. A plain path stands for the defaults."""

    folder: PathLike
    #: The seconds between saves. Every stage is also saved when it ends.
    every: float = 30.0

    @classmethod
    def of(cls, value: "Checkpoints | PathLike") -> "Checkpoints":
        """Return checkpoints as they are, and a path as checkpoints."""
        return value if isinstance(value, Checkpoints) else cls(value)

    def within(self, *names: str) -> "Checkpoints":
        """Return the same for a subfolder."""
        return Checkpoints(Path(self.folder, *names), self.every)


Keep = Checkpoints | PathLike | None


class Slot:
    """The file that one stage of a run is saved in."""

    def __init__(self, path: Path, every: float, about: Mapping[str, str]) -> None:
        self.path, self.every, self.about = path, every, about
        self.saved_at = time.monotonic()

    @property
    def due(self) -> bool:
        """Whether it is time to save."""
        return time.monotonic() - self.saved_at >= self.every

    def save(self, state: Mapping[str, Any]) -> None:
        """Replace the checkpoint."""
        _storage.save(self.path, "checkpoint", {"about": self.about, "state": state})
        self.saved_at = time.monotonic()

    def load(self) -> dict[str, Any] | None:
        """Return the saved state, if there is one. Refuse another run's."""
        # A process that was killed in mid-write leaves one of these.
        for leftover in self.path.parent.glob(f".{self.path.name}.*.partial"):
            leftover.unlink(missing_ok=True)
        if not self.path.exists():
            return None
        saved = _storage.load(self.path, "checkpoint")
        # A name that one side lacks is an argument that was added since.
        shared = [name for name in self.about if name in saved["about"]]
        if changes := [
            f"{name} was {saved['about'][name]}, and is now {self.about[name]}"
            for name in shared
            if saved["about"][name] != self.about[name]
        ]:
            raise ValueError(
                f"{self.path.parent} holds the checkpoints of another run: "
                f"{'; '.join(changes[:3])}. Delete that folder, or name another."
            )
        return saved["state"]


# A method's stages reach the loop by many roads. They find their files here, in the
# order in which they run, so that no method has to know of checkpoints.
_SLOTS: ContextVar[Iterator[Slot] | None] = ContextVar("slots", default=None)


@contextmanager
def checkpointing(checkpoints: Keep, **arguments: object) -> Iterator[None]:
    """Save and resume every loop in the block, for the run with these arguments.

    Without ``checkpoints``, the loops belong to any run that surrounds the block.
    """
    slots = _SLOTS.get()
    if checkpoints is not None:
        where, about = Checkpoints.of(checkpoints), describe(arguments)
        paths = (Path(where.folder, f"stage-{i}.safetensors") for i in count(1))
        slots = (Slot(path, where.every, about) for path in paths)
    with _using(slots):
        yield


@contextmanager
def next_slot() -> Iterator[Slot | None]:
    """Give a loop its file. What it trains on the side, in a callback, gets none."""
    slots = _SLOTS.get()
    with _using(None):
        yield None if slots is None else next(slots)


@contextmanager
def _using(slots: Iterator[Slot] | None) -> Iterator[None]:
    token = _SLOTS.set(slots)
    try:
        yield
    finally:
        _SLOTS.reset(token)


def describe(thing: Any, name: str = "") -> dict[str, str]:
    """Flatten a run's arguments into text, with fingerprints for data and weights."""
    own = type(thing).__name__
    parts: dict[Any, Any] = {}
    if isinstance(thing, GroupedData):
        names = f"{thing.class_names} in subgroups {thing.subgroup_names}"
        own = f"{len(thing)} examples of {names}, with fingerprint {thing.fingerprint}"
    elif isinstance(thing, nn.Module) and hasattr(thing, "arguments"):  # a translator
        parts = cast(Any, thing).arguments | {"weights": digest(thing.state_dict())}
    elif isinstance(thing, nn.Module):
        layers = tuple((type(m).__name__, m.extra_repr()) for m in thing.modules())
        own = f"a {own} with fingerprint {digest(layers, thing.state_dict())}"
    elif is_dataclass(thing) and not isinstance(thing, type):
        parts = {field.name: getattr(thing, field.name) for field in fields(thing)}
    elif isinstance(thing, Mapping):
        parts = dict(thing)
    elif isinstance(thing, list | tuple):
        own, parts = f"{len(thing)} long", dict(enumerate(thing))
    elif isinstance(thing, partial):
        parts = {"function": thing.func, "arguments": thing.args, **thing.keywords}
    else:
        own = getattr(thing, "__qualname__", None) or repr(thing)
    described = {name: own} if name else {}
    for key, part in parts.items():
        described |= describe(part, f"{name}.{key}".lstrip("."))
    return described
