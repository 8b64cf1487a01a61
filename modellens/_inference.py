"""Running a frozen network as fast as a CPU allows."""

import platform
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from modellens._runtime import CPU

K = TypeVar("K")

#: Pixels that each thread takes at once. With more, the activations of a transformer
#: outgrow the processor's cache.
PIXELS_PER_THREAD = 8 * 168**2


def precision(device: torch.device) -> torch.dtype:
    """Choose bfloat16 on a CPU that has it, where it is about twice as fast."""
    # Older versions of PyTorch cannot tell.
    has: Any = getattr(torch.cpu, "get_capabilities", dict)()
    native = device.type == "cpu" and (has.get("avx512_bf16") or has.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def pack_weights(network: nn.Module) -> None:
    """Store each linear layer's weights in the layout of oneDNN's x86 kernels.

    PyTorch otherwise rearranges them anew in every call. `torch.compile` would use the
    same two operators, but it needs a C++ compiler and a minute to start.
    """
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    if not (x86 and torch.backends.mkldnn.is_available()):
        return
    dtype = precision(CPU)
    for layer in network.modules():
        if type(layer) is nn.Linear:
            weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.to(dtype))
            bias = None if layer.bias is None else layer.bias.to(dtype)
            vars(layer)["forward"] = partial(_packed_linear, weight=weight, bias=bias)


@torch.no_grad()
def in_chunks(
    compute: Callable[[Tensor], dict[K, Tensor]],
    images: Tensor,
    *,
    device: torch.device,
    side: int | None,
) -> dict[K, Tensor]:
    """Compute features of images, which the network may resize to ``side`` pixels."""
    size = len(images)
    if device.type == "cpu":
        pixels = side**2 if side else images[0, 0].numel()
        size = max(1, PIXELS_PER_THREAD * torch.get_num_threads() // pixels)
    with torch.autocast("cpu", enabled=precision(device) == torch.bfloat16):
        chunks = [compute(chunk.to(device)) for chunk in images.split(size)]
    return {k: torch.cat([c[k] for c in chunks]).float().cpu() for k in chunks[0]}


def _packed_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    x = x.to(weight.dtype)
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
