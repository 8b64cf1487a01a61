"""The speed of the encoding step, which is nearly all the time on photographs."""

import timm
import torch
import torch.nn.functional as F

import modellens as ml
from tests.benchmarks.speed import interleaved

IMAGES, SIDE = 64, 168


def against_timm():
    """Both start from the same images, and neither reads a cache."""
    ours = ml.models.Backbone("dinov2-small", size=SIDE, frozen=True, weights=False)
    theirs = timm.create_model("vit_small_patch14_dinov2", img_size=SIDE).eval()
    encode, x = ours.cache("cpu"), torch.rand(IMAGES, 3, 128, 128)

    @torch.inference_mode()
    def plain():
        for batch in x.split(32):
            resized = F.interpolate(batch, SIDE, mode="bilinear")
            theirs((resized - ours.mean) / ours.std)

    seconds = interleaved(
        {"ours": lambda: [encode(batch) for batch in x.split(32)], "timm": plain}, 7
    )
    ratio = seconds["timm"] / seconds["ours"]
    figures = " against ".join(f"{IMAGES / each:.1f}" for each in seconds.values())
    measure = "Images a second through DINOv2-small, against timm in float32"
    yield measure, figures, f"{ratio:.2f}", "at least 2.5", ratio >= 2.5
