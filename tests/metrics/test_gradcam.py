import pytest
import torch
from pytest import approx
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from torch import nn

import modellens as ml
from modellens.metrics import grad_cam


@pytest.mark.parametrize("network", [ml.models.small_cnn, ml.models.camel_cnn])
def test_grad_cam_agrees_with_the_library(digits, network):
    model = ml.recipe("erm", digits).vary(network=network).fit(digits).model
    x, y = digits.test.x[:8], digits.test.y[:8]
    layer = [m for m in model.modules() if isinstance(m, nn.Conv2d)][-1]
    ours = grad_cam(model, x, target=y)
    with GradCAM(model, [layer]) as library:
        theirs = library(x, [ClassifierOutputTarget(int(c)) for c in y])
    assert ours.max() == 1
    assert ours.numpy() == approx(theirs, abs=2e-3)


def test_grad_cam_on_a_frozen_model_leaves_it_as_it_was(digits):
    model = ml.models.small_cnn(digits.train).requires_grad_(False)
    with torch.no_grad():
        maps, flat = (
            grad_cam(model, digits.test.x[:8]),
            grad_cam(model, torch.zeros(1, 1, 28, 28)),
        )
    assert maps.isfinite().all()
    assert maps.max() == 1
    assert not flat.any()
    assert all(m.training and not m._forward_hooks for m in model.modules())
    assert all(p.grad is None and not p.requires_grad for p in model.parameters())
