"""Run a model over data, and report on its predictions."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from modellens._labels import as_array
from modellens._runtime import Device, evaluating, pick_device
from modellens.data import GroupedData
from modellens.encoding import Encoding
from modellens.models import with_features
from modellens.report import GroupReport, group_report


@torch.no_grad()
def logits(
    model: nn.Module,
    data: GroupedData,
    *,
    batch_size: int | None = None,
    device: Device = None,
) -> Tensor:
    """Run a model over data, in evaluation mode.

    Args:
        model: Any module. It is left as it was.
        data: The examples.
        batch_size: How many to run at once. By default 256, or fewer large ones.
        device: Where to run the model.

    Returns:
        The model's output for every example, on the CPU.
    """
    if not len(data):
        raise ValueError("There are no examples to run the model on.")
    device = pick_device(device)
    encoding = Encoding(model, device)
    x = encoding.inputs(data.x)
    parts = torch.arange(len(x)).split(batch_size or x.batch_size)
    with evaluating(encoding.rest(), device) as model:
        return torch.cat([model(x[rows].to(device)).cpu() for rows in parts])


def features(model: nn.Module, data: GroupedData, *, device: Device = None) -> Tensor:
    """Run a model's encoder over data.

    Args:
        model: A module with an ``encoder`` and a linear ``head``.
        data: The examples.
        device: Where to run the encoder.

    Returns:
        What the head would be given, ``(n, features)``.
    """
    return logits(with_features(model, "features()").encoder, data, device=device)


def predict(
    model: nn.Module, data: GroupedData, *, device: Device = None
) -> NDArray[Any]:
    """Classify every example.

    Args:
        model: Any module that returns a logit for each class.
        data: The examples.
        device: Where to run the model.

    Returns:
        The name of each example's predicted class.
    """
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

    Args:
        model: Any module that returns a logit for each class.
        data: The examples to score. If they have an attribute named "unit", intervals
            resample whole units, as in `group_report`.
        train: Training data with the same subgroups. With it, the report also has the
            average in which each group counts as much as it did in training.
        batch_size: How many examples to run at once.
        device: Where to run the model.

    Returns:
        A `GroupReport`, which prints as a table.

    Example:
        >>> scores = torch.tensor([[1.0, 0], [0, 1], [0, 1], [0, 1]])
        >>> data = GroupedData(scores, [0, 0, 1, 1], ["in", "out"] * 2)
        >>> report = evaluate(nn.Identity(), data)
        >>> report.average, report.worst
        (0.75, 0.0)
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
