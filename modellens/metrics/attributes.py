"""Accuracy by attributes that no method was told about."""

import warnings
from collections.abc import Sequence

import pandas as pd
from torch import nn

from modellens._runtime import Device
from modellens.data import GroupedData
from modellens.metrics.evaluation import predict
from modellens.report import ReportWarning, group_report


def by_attribute(
    model: nn.Module,
    data: GroupedData,
    names: Sequence[str] | None = None,
    *,
    device: Device = None,
) -> pd.DataFrame:
    """Take each attribute in turn as the subgroup, and score the model's groups.

    Args:
        model: A trained classifier.
        data: Held-out data with attributes.
        names: The attributes to use. Default: all of the data's.
        device: Where to run the model. By default, the fastest device.

    Returns:
        A row for each attribute. ``worst`` and ``balanced`` are as in a `GroupReport`,
        and ``n`` is the size of the worst group. Empty groups are left out.
    """
    predictions, rows = predict(model, data, device=device), {}
    for name in data.attributes if names is None else names:
        subgroups = data.regroup(name).subgroups
        with warnings.catch_warnings(action="ignore", category=ReportWarning):
            report = group_report(data.labels, predictions, subgroup=subgroups)
        size = report.table["n"][report.table["accuracy"].idxmin()]
        rows[name] = {"worst": report.worst, "balanced": report.balanced, "n": size}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("attribute")
