"""Moving the decision threshold of a model with two classes."""

import warnings

import torch
from scipy.optimize import brentq
from torch import Tensor, nn

from modellens.data import GroupedData
from modellens.models import has_features, with_features

#: The smoothing's width, as a share of the margins' standard deviation within a group.
SMOOTHING = 0.25


def best_offset(logits: Tensor, data: GroupedData) -> Tensor:
    """Return what to add to two logits, so that the worst group does best.

    An offset towards one class raises the accuracy of all its groups, and lowers that
    of the other's. So the best one makes the two classes' worst groups equal. A sigmoid
    of each margin stands in for its 0 or 1, since a few borderline examples of a small
    group would otherwise decide.
    """
    margins, rows = logits.double().diff()[:, 0], data.group_rows()
    width = SMOOTHING * torch.cat([margins[r] - margins[r].mean() for r in rows]).std()
    width = width.clamp(min=1e-6)

    def worst(label: int, offset: float) -> float:
        right = torch.sigmoid((2 * label - 1) * (margins + offset) / width)
        return min(float(right[r].mean()) for r in rows if data.y[r[0]] == label)

    reach = float(margins.abs().max() + 10 * width)
    offset = brentq(lambda each: worst(1, each) - worst(0, each), -reach, reach)
    return torch.tensor([-offset / 2, offset / 2])


def shift(model: nn.Module, offset: Tensor) -> None:
    """Add to a model's two logits, in its head's bias, so that saving keeps it."""
    bias = with_features(model, "Choosing a threshold").head.bias
    with torch.no_grad():  # a single logit is the second minus the first
        bias.add_((offset if len(bias) == 2 else offset.diff()).to(bias))


def can_move(model: nn.Module, val: GroupedData | None) -> bool:
    """Whether a threshold can be chosen. If not, a warning says why."""
    head = with_features(model, "").head if has_features(model) else None
    if val is None or val.n_classes != 2 or len(val.y.unique()) != 2:
        needs = "two classes, both in validation data, and a rule other than 'last'"
    elif head is None or head.bias is None or head.out_features > 2:
        needs = "a model with an .encoder, and a .head of two logits with a bias"
    else:
        return True
    warnings.warn(
        f"The threshold stays as it is: moving it needs {needs}.", stacklevel=2
    )
    return False
