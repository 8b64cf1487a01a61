"""What other people's models return, turned into one logit for each class."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def as_logits(output: Any) -> Tensor:
    """Return ``(n, classes)`` logits from a tensor, a tuple or a mapping.

    A tuple has them first, and a mapping (as Hugging Face's outputs are) under
    "logits". A single logit, the log-odds of the second of two classes, becomes a pair
    with the same probabilities.
    """
    if isinstance(output, Mapping):
        output = output.get("logits")
    elif isinstance(output, tuple | list):
        output = output[0]
    if not isinstance(output, Tensor) or output.ndim not in (1, 2):
        raise ValueError(
            "The model should return logits of shape (n, classes): alone, first in a "
            'tuple, or under the key "logits".'
        )
    output = output.reshape(len(output), -1)
    return torch.cat([-output, output], 1) / 2 if output.shape[1] == 1 else output
