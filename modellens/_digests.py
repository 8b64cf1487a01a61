"""Short fingerprints, which tell whether two things have the same content."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor


def digest(*parts: object) -> str:
    """Fingerprint tensors, mappings and iterators by content, and the rest by repr."""
    state = hashlib.sha256()

    def add(part: Any) -> None:
        if isinstance(part, Tensor):
            state.update(repr((part.dtype, tuple(part.shape))).encode())
            flat = part.detach().cpu().contiguous().view(-1)
            state.update(flat.view(torch.uint8).numpy().data)
        elif isinstance(part, Mapping | Iterator | tuple):
            for item in part.items() if isinstance(part, Mapping) else part:
                add(item)
        else:
            state.update(f"{part!r};".encode())

    add(parts)
    return state.hexdigest()[:16]
