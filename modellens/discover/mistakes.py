"""Groups from what a biased model gets wrong: a step of JTT, XRM and TOFU."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from modellens._runtime import Device
from modellens.data import GroupedData
from modellens.metrics import predict

OUTCOMES = ("right", "wrong")


def mistakes(
    models: Sequence[nn.Module], data: GroupedData, *, device: Device = None
) -> GroupedData:
    """Regroup data as "wrong" where any of the models errs, and else as "right".

    Args:
        models: Trained classifiers.
        data: The examples to predict.
        device: Where to compute. Default: a GPU if there is one.

    Returns:
        The data, with the subgroups "right" and "wrong".
    """
    errs = [predict(model, data, device=device) != data.labels for model in models]
    wrong = np.any(errs, axis=0).astype(int)
    return data.regroup(np.take(OUTCOMES, wrong), OUTCOMES)
