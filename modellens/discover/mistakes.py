"""Groups from what a biased model gets wrong: a step of JTT, XRM and TOFU."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from modellens._runtime import Device
from modellens.data import GroupedData
from modellens.metrics import logits

OUTCOMES = ("right", "wrong")


def mistakes(
    models: Sequence[nn.Module], data: GroupedData, *, device: Device = None
) -> GroupedData:
    """Regroup data as "wrong" where any of the models errs, and else as "right".

    Args:
        models: Run classifiers.
        data: The examples to predict.
        device: Where to compute. Default: a GPU if there is one.

    Returns:
        The data, with the subgroups "right" and "wrong".
    """
    errs = [logits(m, data, device=device).argmax(1) != data.y for m in models]
    wrong = torch.stack(errs).any(0).long().numpy()
    return data.regroup(np.take(OUTCOMES, wrong), OUTCOMES)
