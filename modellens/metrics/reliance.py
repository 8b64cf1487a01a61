"""How much a model knows about the subgroup, and how much it acts on it."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import entropy
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from modellens._runtime import Device
from modellens.data import GroupedData
from modellens.metrics.evaluation import features, logits


def version_logits(
    model: nn.Module, versions: Tensor, *, device: Device = None
) -> Tensor:
    """Run a model on several versions of each example, such as its copies.

    Args:
        model: A trained classifier.
        versions: k versions of each of n inputs, ``(n, k, ...)``.
        device: Where to run the model. By default, the fastest device.

    Returns:
        The logits, ``(n, k, classes)``.
    """
    flat = versions.flatten(0, 1)
    unlabelled = GroupedData(flat, torch.zeros(len(flat)))
    outputs: Tensor = logits(model, unlabelled, device=device).unflatten(
        0, versions.shape[:2]
    )
    return outputs


def flip_rate(model: nn.Module, data: GroupedData, *, device: Device = None) -> float:
    """Measure how often a change of subgroup alone changes the predicted class.

    Args:
        model: A trained classifier.
        data: Data with true counterparts.
        device: Where to run the model. By default, the fastest device.

    Returns:
        The share of examples whose counterparts are not all given one class.
    """
    if data.counterparts is None:
        raise ValueError("The flip rate needs data with true counterparts.")
    predictions = version_logits(model, data.counterparts[:], device=device).argmax(2)
    return float((predictions != predictions[:, :1]).any(1).float().mean())


def mutual_information(
    model: nn.Module,
    data: GroupedData,
    *,
    examples: int = 2000,
    seed: int = 0,
    device: Device = None,
) -> float:
    """Estimate I(features; subgroup | class) in nats, as in CAMEL's Table 3.

    For each class, a linear probe learns to tell the subgroup from the model's last
    features. The estimate is H(subgroup | class) minus the probe's cross-entropy on
    examples that it has not seen. Groups are balanced first, so with two subgroups it
    runs from 0 to log 2 = 0.69.

    This is a lower bound, up to sampling error: a stronger probe may find more. It
    can fall slightly below zero.

    Args:
        model: A model with an encoder.
        data: Held-out data with subgroups.
        examples: The most to use of each group.
        seed: Chooses them.
        device: Where to compute the features.

    Returns:
        The estimate, in nats.
    """
    if not data.has_subgroups:
        raise ValueError("Mutual information needs data with subgroups.")
    sample = data.balanced(examples, seed=seed)
    if sample.counts.max() < 2:
        raise ValueError("Mutual information needs two examples in every group.")
    phi = features(model, sample, device=device).double().numpy()
    estimate = 0.0
    for label, sizes in enumerate(sample.counts):
        if sizes.count_nonzero() > 1:  # one subgroup leaves nothing to tell apart
            rows = (sample.y == label).numpy()
            z = sample.z.numpy()[rows]
            estimate += rows.mean() * (entropy(sizes) - _probe_loss(phi[rows], z))
    return float(estimate)


def _probe_loss(phi: NDArray[np.float64], z: NDArray[np.int64]) -> float:
    """Cross-entropy of a probe on one half, when fitted on the other, both ways."""
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    probabilities = cross_val_predict(probe, phi, z, cv=2, method="predict_proba")
    return float(log_loss(z, probabilities))
