"""Devices, seeds and progress bars."""

import copy
import hashlib
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import TypeVar

import torch
from torch import nn

T = TypeVar("T")
M = TypeVar("M", bound=nn.Module)
Device = str | torch.device | None
CPU = torch.device("cpu")


def pick_device(device: Device = None) -> torch.device:
    """Return the named device. ``None`` or "auto" tries CUDA, MPS, then the CPU."""
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    usable = [name for name, present in available.items() if present]
    if device is None or device == "auto":
        device = usable[0]
    if str(device).partition(":")[0] not in usable:
        raise ValueError(
            f"No device {str(device)!r} here. Choose from: auto, {', '.join(usable)}."
        )
    return torch.empty(0, device=device).device  # fills in the index: cuda -> cuda:0


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor to a device, without waiting for CUDA to finish its work first."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def device_of(module: nn.Module) -> torch.device:
    """Return the device that a module's tensors are on."""
    tensor = next(chain(module.parameters(), module.buffers()), None)
    return CPU if tensor is None else tensor.device


@contextmanager
def evaluating(module: M, device: torch.device) -> Iterator[M]:
    """Lend a module in evaluation mode on a device, and leave it as it was."""
    if device_of(module) != device:
        module = copy.deepcopy(module).to(device)
    modes = [(part, part.training) for part in module.modules()]
    try:
        yield module.eval()
    finally:
        for part, mode in modes:
            part.training = mode


def derive_seed(seed: int, *purpose: object) -> int:
    """Derive an unrelated seed for one purpose, such as one step of training."""
    digest = hashlib.blake2s(repr((int(seed), *purpose)).encode(), digest_size=4)
    return int.from_bytes(digest.digest())


def generator(seed: int, *purpose: object) -> torch.Generator:
    """Return a private CPU generator for one purpose."""
    return torch.Generator().manual_seed(derive_seed(seed, *purpose))


def reseed(seed: int, device: torch.device = CPU) -> None:
    """Seed the global generators of the CPU and one device. Use inside `seeded`."""
    torch.default_generator.manual_seed(int(seed))
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(int(seed))
    elif device.type == "mps":
        torch.mps.manual_seed(int(seed))


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed PyTorch inside the block, and restore its random state afterwards."""
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
        reseed(seed, device)
        yield


def watched() -> bool:
    """Whether to show bars: in a terminal or notebook, unless MODELLENS_PROGRESS=0."""
    if os.environ.get("MODELLENS_PROGRESS") == "0":
        return False
    return "ipykernel" in sys.modules or sys.stderr.isatty()


def progress(items: Iterable[T], description: str) -> Iterable[T]:
    """Show a bar, if anybody is watching."""
    if not watched():
        return items
    with warnings.catch_warnings(action="ignore"):  # without ipywidgets, text will do
        from tqdm.auto import tqdm
    bar: Iterable[T] = tqdm(items, desc=description, leave=False)
    return bar
