"""Run a model over data, and report on its predictions."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from modellens._labels import as_array
from modellens._runtime import Device, evaluating, pick_device
from modellens.data import GroupedData
from modellens.models import frozen_backbone, replaced, with_features
from modellens.report import GroupReport, group_report


@torch.no_grad()
def logits(
    model: nn.Module,
    data: GroupedData,
    *,
    batch_size: int | None = None,
    device: Device = None,
) -> Tensor:
    """Return a model's output for every example, in evaluation mode, on the CPU."""
    if not len(data):
        raise ValueError("There are no examples to run the model on.")
    device, x = pick_device(device), data.x
    if (backbone := frozen_backbone(model)) is not None:
        model, x = replaced(model, backbone, nn.Identity()), backbone.encode(x, device)
    parts = torch.arange(len(x)).split(batch_size or x.batch_size)
    with evaluating(model, device) as model:
        return torch.cat([model(x[rows].to(device)).cpu() for rows in parts])


def features(model: nn.Module, data: GroupedData, *, device: Device = None) -> Tensor:
    """Return what a model's encoder computes for every example."""
    return logits(with_features(model, "features()").encoder, data, device=device)


def predict(
    model: nn.Module, data: GroupedData, *, device: Device = None
) -> NDArray[Any]:
    """Return the name of the predicted class of every example."""
    return as_array(data.class_names)[
        logits(model, data, device=device).argmax(1).numpy()
    ]


def evaluate(
    model: nn.Module,
    data: GroupedData,
    *,
    train: GroupedData | None = None,
    batch_size: int | None = None,
    device: Device = None,
) -> GroupReport:
    """Report a model's accuracy in each of the data's groups.

    Give ``train`` to get the average weighted by training share as well. It must have
    the same subgroups. If the data has an attribute named "unit", intervals resample
    whole units, as in `group_report`.
    """
    outputs = logits(model, data, batch_size=batch_size, device=device)
    return report_logits(outputs, data, train)


def report_logits(
    outputs: Tensor, data: GroupedData, train: GroupedData | None = None
) -> GroupReport:
    """Report on logits that are already computed."""
    if outputs.shape != (len(data), data.n_classes):
        raise ValueError(
            f"The model should return {data.n_classes} logits an example, one for "
            f"each class, but its output has shape {tuple(outputs.shape)}."
        )
    if not outputs.isfinite().all():
        raise FloatingPointError("The model's output is not finite.")
    return group_report(
        data.labels,
        np.take(as_array(data.class_names), outputs.argmax(1).numpy()),
        subgroup=data.subgroups,
        unit=data.attributes.get("unit"),
        scores=outputs.double().log_softmax(1),
        train_counts=None if train is None else train.count_table().stack().to_dict(),
        class_names=data.class_names,
        subgroup_names=data.subgroup_names,
    )
