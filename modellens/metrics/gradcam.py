"""Grad-CAM (Selvaraju et al., arXiv 1610.02391): where a model finds a class."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens._runtime import device_of, evaluating
from modellens.backbones import Backbone


def grad_cam(
    model: nn.Module,
    x: Tensor,
    *,
    target: int | Tensor | None = None,
    layer: nn.Module | None = None,
) -> Tensor:
    """Return a map for each image, ``(n, height, width)``, scaled to [0, 1].

    Each channel of a layer is weighted by the mean gradient of a class's logit. A map
    that is flat comes back as zeros. Frozen models and ``torch.no_grad`` are fine, and
    the model is left as it was.

    Args:
        model: A convolutional classifier, or a vision transformer.
        x: Images, ``(n, channels, height, width)``.
        target: The class code to explain, for all images or for each. Default: the
            predicted class.
        layer: The module whose output to look at. Default: a backbone's last block,
            or else the last convolution.
    """
    if layer is None:
        layers = [m.cam_layer for m in model.modules() if isinstance(m, Backbone)]
        layers = layers or [m for m in model.modules() if isinstance(m, nn.Conv2d)]
        if not layers:
            raise ValueError("Grad-CAM needs a model with a convolution, or a layer=.")
        layer = layers[-1]
    seen: list[Tensor] = []

    def capture(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
        seen.append(output.detach().requires_grad_())
        return seen[-1].clone()  # the next layer may work in place

    device = device_of(model)
    with (
        evaluating(model, device),
        torch.enable_grad(),
        layer.register_forward_hook(capture),
    ):
        logits = model(x.to(device))
        if not seen:
            raise ValueError("The model does not use the given layer.")
        classes = logits.argmax(1) if target is None else target
        chosen = logits[torch.arange(len(x)), classes]
        (gradient,) = torch.autograd.grad(chosen.sum(), seen[-1])

    weights = _as_maps(gradient).mean((2, 3), keepdim=True)
    maps = F.relu((weights * _as_maps(seen[-1].detach())).sum(1, keepdim=True))
    maps = F.interpolate(_rescale(maps), x.shape[-2:], mode="bilinear")
    return _rescale(maps)[:, 0].cpu()


def _as_maps(output: Tensor) -> Tensor:
    """Lay a transformer's tokens out as a square, without those that lead them."""
    if output.ndim == 3:
        side = math.isqrt(output.shape[1])
        output = output[:, -side * side :].mT.unflatten(2, (side, side))
    return output.float()


def _rescale(maps: Tensor) -> Tensor:
    maps = maps - maps.amin((2, 3), keepdim=True)
    return maps / maps.amax((2, 3), keepdim=True).clamp(min=1e-12)
