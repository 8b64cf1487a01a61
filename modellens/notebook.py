"""What the book's notebooks share: claims that can fail, parameters, and diagrams."""

import ast
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import Any

from modellens._files import PathLike
from modellens._names import check_name
from modellens.training.checkpoints import SHARED_FOLDER

__all__ = ["Claims", "diagram", "resume_from", "start"]


@dataclass(frozen=True)
class Claims:
    """Prints a verdict on each claim. The book's tests compare those lines.

    A claim's range belongs to the parameters that it was calibrated on. If any of
    them has ``changed``, the claim shows its value and no verdict.

    Args:
        changed: The parameters that differ from those the ranges were chosen at.

    Example:
        >>> claim = Claims()
        >>> claim("ERM fails on a group", 0.64, 0.4, 0.8)
        ERM fails on a group [0.4, 0.8]: holds
        >>> claim("ERM fails on a group", 0.95, 0.4, 0.8)
        ERM fails on a group [0.4, 0.8]: FAILS (got 0.95)
        >>> Claims(changed=["profile"])("ERM fails on a group", 0.95, 0.4, 0.8)
        ERM fails on a group: 0.95 (no verdict: profile changed)
    """

    changed: Sequence[str] = ()

    def __call__(self, text: str, value: float, low: float, high: float) -> None:
        """Say whether the value lies between low and high.

        Args:
            text: What is claimed.
            value: The measured figure.
            low: The least value at which the claim holds.
            high: The greatest.
        """
        value = float(value)
        if self.changed:
            print(
                f"{text}: {value:.3g} (no verdict: {', '.join(self.changed)} changed)"
            )
        else:
            verdict = "holds" if low <= value <= high else f"FAILS (got {value:.4g})"
            print(f"{text} [{low:g}, {high:g}]: {verdict}")


def start(namespace: Mapping[str, Any], **calibrated: object) -> Claims:
    """Begin a notebook, and return the function that checks its claims.

    It also refuses a misspelt parameter, about which papermill only warns.

    Args:
        namespace: The notebook's ``globals()``.
        **calibrated: The parameters that the claims depend on, with the values at which
            their ranges were chosen.

    Returns:
        The `Claims` to call with each claim.
    """
    cells = namespace.get("In", [])  # IPython's record of the cells that have run
    for declared, cell in pairwise(cells):
        if cell.startswith("# Parameters\n"):  # papermill's, right after the notebook's
            for name in _assigned(cell):
                check_name("parameter", name, _assigned(declared))
            break
    return Claims([k for k, value in calibrated.items() if namespace[k] != value])


def resume_from(folder: PathLike | None) -> None:
    """Keep checkpoints of every later `modellens.fit`, and of every translator's.

    Each run gets a subfolder, named for its data, model, settings and seed. So a
    notebook that is run again skips what it had finished, and resumes the rest. A run
    with ``on_check`` is left out, since its callback has to see every check.

    Args:
        folder: Where to keep them. ``None`` stops keeping them.
    """
    if folder is None:
        os.environ.pop(SHARED_FOLDER, None)
    else:
        os.environ[SHARED_FOLDER] = str(Path(folder).expanduser().absolute())


def diagram(name: str, alt: str) -> None:
    """Display a method's diagram. As an output, it stays with a notebook that moves.

    Args:
        name: "camel" or "tofu".
        alt: Its alt text.
    """
    from IPython.display import SVG, display

    drawing = (files("modellens") / f"diagrams/{name}.svg").read_text("utf-8")
    display(SVG(drawing), metadata={"image/svg+xml": {"alt": alt}})


def _assigned(source: str) -> list[str]:
    names = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]
