"""Pretrained networks that turn images into features, and a cache of those features."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, Self

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens._digests import digest
from modellens._files import replacing
from modellens._runtime import device_of, seeded
from modellens.data import downloads
from modellens.data.inputs import Inputs

#: The one backbone that comes from transformers. The swap reads its patches too.
DINOV2 = "dinov2-small"
PATCH = 14  # pixels a side
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class Backbone(nn.Module):
    """A pretrained network, which takes images in [0, 1] and returns their features.

    A frozen one never trains. Training and evaluation compute its features once for
    each image, and keep those of image files in the cache folder.

    Args:
        name: A model of timm's, such as "resnet50", or "dinov2-small".
        size: The side to resize images to first. By default they stay as they are.
        frozen: Whether its weights and statistics stay fixed.
        weights: Whether to download the pretrained weights, or start from random ones.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str = "resnet18",
        *,
        size: int | None = None,
        frozen: bool = False,
        weights: bool = True,
    ) -> None:
        super().__init__()
        self.name, self.size, self.frozen = name, size, frozen
        self.network: Any = (
            copy.deepcopy(_pretrained(name)) if weights else _build(name)
        )
        statistics = getattr(self.network, "pretrained_cfg", IMAGENET)
        for key in IMAGENET:
            self.register_buffer(key, torch.tensor(statistics[key]).view(3, 1, 1))
        self.requires_grad_(not frozen).train()
        self.register_load_state_dict_post_hook(_fingerprint)
        _fingerprint(self)

    @property
    def width(self) -> int:
        """The number of features."""
        if self.name == DINOV2:
            return self.network.config.hidden_size
        return self.network.head_hidden_size

    @property
    def cam_layer(self) -> nn.Module:
        """The last layer whose positions reach the features, for Grad-CAM."""
        if self.name == DINOV2:
            return self.network.encoder.layer[-1].norm1
        last = self.network.get_submodule(self.network.feature_info[-1]["module"])
        return last.norm1 if hasattr(self.network, "cls_token") else last

    def train(self, mode: bool = True) -> Self:
        """Set the mode. A frozen backbone stays in evaluation mode."""
        return super().train(mode and not self.frozen)

    def forward(self, x: Tensor) -> Tensor:
        """Return features, ``(n, width)``."""
        with _fast(x.device, enabled=self.frozen):
            output = self.network(self.prepare(x))
        return (output.pooler_output if self.name == DINOV2 else output).float()

    def prepare(self, x: Tensor) -> Tensor:
        """Resize and normalise images as the network expects."""
        x = x if self.size is None else resize(x, (self.size, self.size))
        return ((x - self.mean) / self.std).contiguous(
            memory_format=torch.channels_last
        )

    def encode(self, x: Inputs, device: torch.device) -> Inputs:
        """Return the features of images, or of their copies, computing each once."""
        key = (self.name, self.size, self.fingerprint, device.type, _has_bfloat16())

        @cache
        def placed() -> nn.Module:
            return self if device_of(self) == device else copy.deepcopy(self).to(device)

        @torch.no_grad()
        def compute(images: Tensor) -> Tensor:
            features = placed()(images.flatten(0, -4).to(device))
            return features.cpu().unflatten(0, images.shape[:-3])

        return x.encoded(key, _remembered(compute, key) if x.on_disk else compute)


def resize(x: Tensor, size: tuple[int, ...]) -> Tensor:
    """Return images with this height and width."""
    if tuple(x.shape[-2:]) == tuple(size):
        return x
    return F.interpolate(x, size, mode="bilinear", antialias=size[0] < x.shape[-2])


@torch.no_grad()
def dinov2_patches(x: Tensor, grid: int) -> Tensor:
    """Return DINOv2's features for a grid of patches, ``(n, patches, width)``."""
    backbone = _patch_reader(grid, x.device)
    with _fast(x.device):
        tokens = backbone.network(backbone.prepare(x)).last_hidden_state
    return tokens[:, 1:].float()


@cache
def _patch_reader(grid: int, device: torch.device) -> Backbone:
    return Backbone(DINOV2, size=PATCH * grid, frozen=True).to(device)


def _fingerprint(backbone: Any, *_: object) -> None:
    backbone.fingerprint = digest(backbone.state_dict()) if backbone.frozen else None


def _remembered(
    compute: Callable[[Tensor], Tensor], key: object
) -> Callable[[Tensor], Tensor]:
    """Keep each batch's features in a file that is named for the batch's content."""

    def recall(images: Tensor) -> Tensor:
        name = digest(key, torch.__version__, images)
        path = downloads.cache_folder() / "features" / f"{name}.safetensors"
        if not path.exists():
            content = safetensors.torch.save({"features": compute(images).contiguous()})
            with replacing(path) as file:
                file.write(content)
        return safetensors.torch.load(path.read_bytes())["features"]

    return recall


@cache
def _has_bfloat16() -> bool:
    # Older versions of PyTorch cannot tell.
    capabilities: Any = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def _fast(device: torch.device, enabled: bool = True) -> AbstractContextManager[object]:
    """Use 16-bit arithmetic on a CPU that has it, where it is over twice as fast."""
    if enabled and device.type == "cpu" and _has_bfloat16():
        return torch.autocast("cpu")
    return nullcontext()


@cache
def _pretrained(name: str) -> nn.Module:
    with seeded(0):
        return _build(name, weights=True)


def _build(name: str, weights: bool = False) -> nn.Module:
    # Both libraries are slow to import, and most of the book needs neither.
    if name == DINOV2:
        from transformers import Dinov2Config, Dinov2Model

        if not weights:
            small = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
            return Dinov2Model(small)
        with downloads.quiet_hub():
            return Dinov2Model.from_pretrained(f"facebook/{DINOV2}")

    import timm

    if not timm.is_model(name):
        raise ValueError(
            f"Unknown backbone {name!r}. Choose {DINOV2}, or one of timm.list_models()."
        )
    with downloads.quiet_hub():
        network = timm.create_model(name, pretrained=weights, num_classes=0)
    return network.to(memory_format=torch.channels_last)
