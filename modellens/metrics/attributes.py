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
    """Take each attribute in turn as the subgroup, and return a row for each.

    ``worst`` and ``balanced`` are as in a `GroupReport`, and ``n`` is the size of the
    worst group. Empty groups are left out. By default, all the data's attributes count.
    """
    predictions, rows = predict(model, data, device=device), {}
    for name in data.attributes if names is None else names:
        subgroups = data.regroup(name).subgroups
        with warnings.catch_warnings(action="ignore", category=ReportWarning):
            report = group_report(data.labels, predictions, subgroup=subgroups)
        size = report.table["n"][report.table["accuracy"].idxmin()]
        rows[name] = {"worst": report.worst, "balanced": report.balanced, "n": size}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("attribute")
