"""Grad-CAM (Selvaraju et al., arXiv 1610.02391): where a model finds a class."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens._runtime import device_of, evaluating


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
        model: A convolutional classifier.
        x: Images, ``(n, channels, height, width)``.
        target: The class code to explain, for all images or for each. Default: the
            predicted class.
        layer: The module whose output to look at. Default: the last convolution.
    """
    if layer is None:
        convolutions = [m for m in model.modules() if isinstance(m, nn.Conv2d)]
        if not convolutions:
            raise ValueError("Grad-CAM needs a model with a convolution, or a layer=.")
        layer = convolutions[-1]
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

    weights = gradient.mean((2, 3), keepdim=True)
    maps = F.relu((weights * seen[-1].detach()).sum(1, keepdim=True))
    maps = F.interpolate(_rescale(maps), x.shape[-2:], mode="bilinear")
    return _rescale(maps)[:, 0].cpu()


def _rescale(maps: Tensor) -> Tensor:
    maps = maps - maps.amin((2, 3), keepdim=True)
    return maps / maps.amax((2, 3), keepdim=True).clamp(min=1e-12)
