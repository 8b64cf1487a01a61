"""Divergences between predictions, which are given as log-probabilities."""

import math

from torch import Tensor


def kl_divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    """KL(p || q), over the last dimension."""
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def mixture(log_p: Tensor) -> Tensor:
    """The log of the mean of k distributions: ``(n, k, classes) -> (n, classes)``."""
    return log_p.logsumexp(1) - math.log(log_p.shape[1])


def js_divergence(log_p: Tensor) -> Tensor:
    """The Jensen-Shannon divergence of k distributions, whose mean is m::

        JS(p_1, ..., p_k) = mean_j KL(p_j || m)

    Args:
        log_p: Log-probabilities, ``(n, k, classes)``.

    Returns:
        One divergence for each row, ``(n,)``, between 0 and log k nats.
    """
    return kl_divergence(log_p, mixture(log_p)[:, None]).mean(1)
