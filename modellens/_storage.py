"""The one format of saved models, translators, checkpoints and finished runs.

A file is in the safetensors format, so opening it runs no code. Its metadata holds the
format's version, the kind of thing saved, and the content as JSON, in which each tensor
is replaced by its key. A change to any kind's content needs a new version and a
migration in `load`; ``tests/stored`` has files of every version.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from modellens._files import replacing

VERSION = 1


def save(path: Path, kind: str, content: object) -> None:
    """Write nested mappings, lists, tuples, tensors and plain values, atomically."""
    tensors: dict[str, Tensor] = {}

    def pack(part: Any) -> Any:
        if isinstance(part, Tensor):
            key, layout = str(len(tensors)), torch.contiguous_format
            tensors[key] = part.detach().cpu().clone(memory_format=layout)
            return {"tensor": key}
        if isinstance(part, Mapping):
            return {"mapping": [[pack(k), pack(v)] for k, v in part.items()]}
        if isinstance(part, tuple | list):
            return {"list" if isinstance(part, list) else "tuple": [*map(pack, part)]}
        part = part.item() if isinstance(part, np.generic) else part
        if not isinstance(part, str | int | float | None):
            raise TypeError(f"Cannot save {part!r}: use text and numbers as names.")
        return part

    text = json.dumps(pack(content))
    metadata = {"modellens": str(VERSION), "kind": kind, "content": text}
    with replacing(path) as file:
        file.write(safetensors.torch.save(tensors, metadata))


def load(path: Path, kind: str) -> Any:
    """Return what `save` wrote."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no saved {kind} at {path}.")

    def unpack(part: dict[str, Any]) -> Any:
        ((form, value),) = part.items()
        if form == "tensor":
            return file.get_tensor(value).clone()
        return {"mapping": dict, "list": list, "tuple": tuple}[form](value)

    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if int(metadata["modellens"]) > VERSION:
                raise OSError(f"{path} needs a newer version of modellens.")
            if metadata["kind"] != kind:
                raise OSError(f"{path} holds a {metadata['kind']}, and not a {kind}.")
            return json.loads(metadata["content"], object_hook=unpack)
    except (SafetensorError, KeyError, ValueError):
        raise OSError(f"{path} is damaged, or is not a saved {kind}.") from None
