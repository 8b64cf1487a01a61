"""Checks of a translator's output. Its training losses do not show a failure."""

import warnings

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from modellens._runtime import Device
from modellens.data import GroupedData
from modellens.translate.base import Translator


class TranslatorWarning(UserWarning):
    """A translator ignores its input, leaves it as it is, or destroys its class."""


def quality(
    translator: Translator,
    data: GroupedData,
    *,
    examples: int = 500,
    seed: int = 0,
    device: Device = None,
) -> pd.DataFrame:
    """Measure translations between each pair of subgroups, on held-out data.

    All figures are mean absolute differences of pixels:

    - ``change``: between an image and its translation.
    - ``variety``: between the changes made to two images, as a share of the most that
      it could be. Near 0, every image gets the same edit.
    - ``error``: between a translation and the true counterpart.
    - ``do_nothing``: the error of returning the image unchanged.

    The last two need true counterparts, and mean little where many answers are right,
    as when adding a random mark. Warns if the translator has collapsed.

    Args:
        translator: A fitted translator.
        data: Data with the same classes and subgroups.
        examples: The most images to use of each group.
        seed: For the sample, and for a random translator.
        device: Where to translate.

    Returns:
        A table of those figures, with a row for each ``source`` and ``target``.
    """
    sample, rows = data.balanced(examples, seed=seed), []
    for source in data.subgroup_names:
        part = sample.where(subgroup=source)
        for z, target in enumerate(data.subgroup_names):
            if target == source or len(part) < 2:
                continue
            x = part.x[:]
            moved = translator.translate(part, to=target, seed=seed, device=device)
            truth = None if part.counterparts is None else part.counterparts[:][:, z]
            rows.append(
                {"source": source, "target": target} | _measure(x, moved, truth)
            )
            _warn_of_collapse(x, moved, f"from {source!r} to {target!r}")
    return pd.DataFrame(rows)


def _measure(x: Tensor, moved: Tensor, truth: Tensor | None) -> dict[str, float]:
    change = _distance(moved, x)
    return {
        "change": change,
        "variety": _spread(moved - x) / (2 * change) if change else 0.0,
        "error": np.nan if truth is None else _distance(moved, truth),
        "do_nothing": np.nan if truth is None else _distance(x, truth),
    }


def _warn_of_collapse(x: Tensor, moved: Tensor, direction: str) -> None:
    if _spread(moved) < 0.1 * _spread(x):
        problem = "all look alike. Raise the cycle weight, or lower the learning rate"
    elif _distance(moved, x) < 0.01 * _spread(x):
        problem = "barely change the image. Lower the cycle weight, or train longer"
    else:
        return
    message = f"Translations {direction} {problem}."
    warnings.warn(message, TranslatorWarning, stacklevel=3)


def _distance(a: Tensor, b: Tensor) -> float:
    return float(F.l1_loss(a, b))


def _spread(x: Tensor) -> float:
    """The mean distance between different images."""
    return _distance(x, torch.roll(x, 1, dims=0))
