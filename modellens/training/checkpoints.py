"""Saving the loop's state, so that an interrupted run carries on where it stopped."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from modellens import _storage
from modellens._digests import digest
from modellens._files import PathLike
from modellens.training.description import describe

#: Training goes on for at least this many times as long as the last save took.
WORK_PER_SAVE = 20
#: Names a folder for the runs that name none. See `modellens.notebook.resume_from`.
#: It is an environment variable so that joblib's processes see it too.
SHARED_FOLDER = "MODELLENS_CHECKPOINTS"


@dataclass(frozen=True)
class Checkpoints:
    """Where and how often to save training. A plain path stands for the defaults.

    Args:
        folder: Where the files go. It is made if it does not exist.
        every: The least seconds between saves. Slow saves are spaced out further, so
            that they take a twentieth of the time at most. With 0, every step is saved.
            Every stage is also saved when it ends.

    Example:
        >>> Checkpoints("runs", every=300).within("erm").folder.as_posix()
        'runs/erm'
    """

    folder: PathLike
    every: float = 30.0

    @classmethod
    def of(cls, value: "Checkpoints | PathLike") -> "Checkpoints":
        """Accept either form of a ``checkpoints`` argument.

        Args:
            value: Checkpoints, or a folder.

        Returns:
            The same checkpoints, or the default ones in that folder.
        """
        return value if isinstance(value, Checkpoints) else cls(value)

    def within(self, *names: str) -> "Checkpoints":
        """Make room for one of several runs.

        Args:
            *names: The parts of a subfolder's path.

        Returns:
            Checkpoints in that subfolder, saved as often.
        """
        return Checkpoints(Path(self.folder, *names), self.every)


Keep = Checkpoints | PathLike | None


class Slot:
    """The file that one stage of a run is saved in."""

    def __init__(self, path: Path, every: float, about: Mapping[str, str]) -> None:
        self.path, self.every, self.about = path, every, about
        self.saved_at, self.cost = time.monotonic(), 0.0

    @property
    def due(self) -> bool:
        """Whether it is time to save."""
        interval = self.every and max(self.every, WORK_PER_SAVE * self.cost)
        return time.monotonic() - self.saved_at >= interval

    def save(self, state: Mapping[str, Any]) -> None:
        """Replace the checkpoint."""
        start = time.monotonic()
        _storage.save(self.path, "checkpoint", {"about": self.about, "state": state})
        self.saved_at = time.monotonic()
        self.cost = self.saved_at - start

    def load(self) -> dict[str, Any] | None:
        """Return the saved state, if there is one. Refuse another run's."""
        # A process that was killed in mid-write leaves one of these.
        for leftover in self.path.parent.glob(f".{self.path.name}.*.partial"):
            leftover.unlink(missing_ok=True)
        if (saved := _storage.recall(self.path, "checkpoint")) is None:
            return None
        then, now, absent = saved["about"], self.about, "the default"
        if changes := [
            f"{name} was {then.get(name, absent)}, and is now {now.get(name, absent)}"
            for name in {**now, **then}
            if then.get(name) != now.get(name)
        ]:
            raise ValueError(
                f"{self.path.parent} holds the checkpoints of another run: "
                f"{'; '.join(changes[:3])}. Delete that folder, or name another."
            )
        return saved["state"]


# Each loop of a method takes the next file from here, in the order in which they run,
# so that no method has to know of checkpoints.
_SLOTS: ContextVar[Iterator[Slot] | None] = ContextVar("slots", default=None)


@contextmanager
def checkpointing(
    checkpoints: Keep, watched: bool = False, /, **arguments: object
) -> Iterator[None]:
    """Save and resume every loop in the block, for the run with these arguments.

    Without ``checkpoints``, the loops belong to any run that surrounds the block, or
    else go to the `SHARED_FOLDER`, if one is set. A run that a callback has ``watched``
    does not go there, because resuming would skip those calls.
    """
    slots, shared = _SLOTS.get(), os.environ.get(SHARED_FOLDER)
    if shared and checkpoints is None and slots is None and not watched:
        checkpoints = Path(shared, digest(describe(arguments)))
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
