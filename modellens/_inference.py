"""Running a frozen network as fast as a CPU allows."""

import math
import platform
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens._runtime import CPU

K = TypeVar("K")
T = TypeVar("T")
Layer = Callable[[Tensor], Tensor]

#: Whether this processor can run `packed` layers.
CAN_PACK = (
    platform.machine().lower() in ("x86_64", "amd64")
    and torch.backends.mkldnn.is_available()
)
HEAD_WIDTH = 64  # of DINOv2's attention, at every size
#: Pixels that each thread takes at once. With more, the activations of a transformer
#: outgrow the processor's cache.
PIXELS_PER_THREAD = 4 * 168**2


def precision(device: torch.device) -> torch.dtype:
    """Choose bfloat16 on a CPU that has it, where it is about twice as fast."""
    # Older versions of PyTorch cannot tell.
    has: Any = getattr(torch.cpu, "get_capabilities", dict)()
    native = device.type == "cpu" and (has.get("avx512_bf16") or has.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def packed(weight: Tensor, bias: Tensor | None, *, gelu: bool = False) -> Layer:
    """Return a linear layer with its weights in the layout of oneDNN's x86 kernels.

    PyTorch otherwise rearranges them anew in every call. `torch.compile` would use the
    same two operators, but it needs a C++ compiler and a minute to start.
    """
    dtype, operators = precision(CPU), torch.ops.mkldnn
    weight = operators._reorder_linear_weight(weight.to(dtype))
    bias = None if bias is None else bias.to(dtype)
    after: Any = ("gelu", [], "none") if gelu else ("none", [], "")
    return lambda x: operators._linear_pointwise(x.to(dtype), weight, bias, *after)


def pack_weights(network: nn.Module) -> None:
    """Make every linear layer of a network a `packed` one."""
    for layer in network.modules():
        if type(layer) is nn.Linear:
            vars(layer)["forward"] = packed(layer.weight, layer.bias)


class FusedBlock(nn.Module):
    """A block of DINOv2 in four `packed` layers, which computes the same function.

    One layer gives the queries, keys and values. The GELU and the two layer scales are
    folded into the others, which spares as many passes over the activations.

    Args:
        block: The block, as transformers builds it.
        class_token_only: Whether to leave the patches out of its output.
    """

    def __init__(self, block: Any, class_token_only: bool) -> None:
        super().__init__()
        self.norm1, self.norm2 = block.norm1, block.norm2
        self.queries = slice(1 if class_token_only else None)
        *qkv, out, up, down = (m for m in block.modules() if type(m) is nn.Linear)
        first, second = block.layer_scale1.lambda1, block.layer_scale2.lambda1
        weight = torch.cat([each.weight for each in qkv])
        self.qkv = packed(weight, torch.cat([each.bias for each in qkv]))
        self.out = packed(first[:, None] * out.weight, first * out.bias)
        self.up = packed(up.weight, up.bias, gelu=True)
        self.down = packed(second[:, None] * down.weight, second * down.bias)

    def forward(self, x: Tensor, *_: object, **__: object) -> Tensor:
        """Take tokens, ``(n, length, width)``, to the next block's."""
        heads = self.qkv(self.norm1(x)).unflatten(-1, (3, -1, HEAD_WIDTH))
        q, k, v = heads.permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q[:, :, self.queries], k, v)
        x = x[:, self.queries] + self.out(attended.transpose(1, 2).flatten(2))
        return x.add_(self.down(self.up(self.norm2(x))))


def in_chunks(
    compute: Callable[[Tensor], dict[K, Tensor]],
    images: Tensor,
    *,
    device: torch.device,
    side: int | None,
) -> dict[K, Tensor]:
    """Compute features of images, which the network may resize to ``side`` pixels."""

    def run(chunk: Tensor) -> dict[K, Tensor]:
        mixed = precision(device) == torch.bfloat16
        with torch.no_grad(), torch.autocast("cpu", enabled=mixed):
            return compute(chunk.to(device))

    if device.type == "cpu":
        pixels = side**2 if side else images[0, 0].numel()
        share = math.ceil(len(images) / torch.get_num_threads())
        size = max(1, min(share, PIXELS_PER_THREAD // pixels))
        chunks = _a_thread_each(run, images.split(size))
    else:
        chunks = [run(images)]
    return {k: torch.cat([c[k] for c in chunks]).float().cpu() for k in chunks[0]}


def _a_thread_each(run: Callable[[Tensor], T], chunks: Sequence[Tensor]) -> list[T]:
    """Run chunks side by side. Threads that share a layer wait for each other."""
    threads = torch.get_num_threads()
    if threads == 1 or len(chunks) == 1:
        return list(map(run, chunks))
    try:
        with ThreadPoolExecutor(threads, "", torch.set_num_threads, (1,)) as pool:
            return list(pool.map(run, chunks))
    finally:
        torch.set_num_threads(threads)  # which threads that start later inherit
