"""What the measures that shorten the slowest chapters are worth."""

from unittest import mock

import torch
from joblib import Parallel, delayed

import modellens as ml
from modellens import backbones
from tests.benchmarks.speed import interleaved


def _row(measure, seconds):
    ratio = seconds["plain"] / seconds["ours"]
    figures = f"{seconds['ours']:.1f} against {seconds['plain']:.1f}"
    return measure, figures, f"{ratio:.2f}", "above 1", ratio > 1


def features():
    if not backbones._has_bfloat16():
        return
    backbone = ml.models.Backbone("dinov2-small", size=168, frozen=True, weights=False)
    x = torch.rand(32, 3, 128, 128)

    def plain():
        with mock.patch.object(backbones, "_has_bfloat16", return_value=False):
            backbone(x)

    seconds = interleaved({"ours": lambda: backbone(x), "plain": plain}, rounds=3)
    yield _row("Seconds for DINOv2 to encode 32 images, in 16 bits against 32", seconds)


def games():
    data = ml.data.mnist_correlation(profile="smoke", correlation=0.5).train
    kinds = ml.translate.AugmentedCycleGAN, ml.translate.DAGAN, ml.translate.StarGAN
    settings = ml.translate.GameSettings(steps=150)

    def fit(jobs):
        fits = (kind(settings=settings).fit for kind in kinds)
        Parallel(jobs, max_nbytes=None)(delayed(f)(data, device="cpu") for f in fits)

    seconds = interleaved({"ours": lambda: fit(3), "plain": lambda: fit(1)}, rounds=1)
    yield _row("Seconds to fit three generators, side by side against in turn", seconds)
