"""The background swap: find the object without annotations, and change its scene.

It is this project's own, and in neither paper.
"""

from functools import cache
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from modellens._names import check_name
from modellens._runtime import send
from modellens.backbones import PATCH, Backbone
from modellens.data import Batch, GroupedData
from modellens.translate.adversarial import check_images
from modellens.translate.base import Translator

Patches = Literal["dinov2", "colour"]
GRID = 12  # patches a side
#: The score above which a patch is foreground. The regression aims at 0 and 1.
THRESHOLD = 0.7
ROUNDS = 4


class BackgroundSwap(Translator):
    """Pastes each image's foreground on a training scene from the target subgroup.

    It assumes that the subgroup is the background, and that the object is usually near
    the centre. A linear regression on the features of an image's patches starts from
    that guess, and is refitted on its own answers. It sees no mask and no label.

    Args:
        patches: What describes a patch. "dinov2" downloads DINOv2-small (88 MB).
            "colour" suits only objects whose colour sets them apart.
        scenes: How many training images of each subgroup to learn from, and to keep
            as scenes.
    """

    name = "swap"
    random = True

    weights: Tensor
    backdrops: Tensor  # (subgroups, scenes, channels, height, width), in bytes

    def __init__(self, *, patches: Patches = "dinov2", scenes: int = 100) -> None:
        super().__init__()
        check_name("patches", patches, get_args(Patches))
        self.patches, self.scenes = patches, scenes
        self.register_buffer("weights", torch.zeros(0))
        self.register_buffer("backdrops", torch.zeros(0, dtype=torch.uint8))

    def learn(self, data: GroupedData, seed: int, device: torch.device) -> None:
        """Learn what foreground looks like, and paint it out of some scenes.

        Args:
            data: The training images.
            seed: Unused: `fit` has already seeded the choice of scenes.
            device: Where to describe the patches.
        """
        check_images(data, self.name)
        donors = [data[data.z == z] for z in range(data.n_subgroups)]
        if not all(donors):
            raise ValueError("The swap needs a training image of every subgroup.")
        order = torch.arange(self.scenes)
        x = torch.cat([d.x[torch.randperm(len(d))[order % len(d)]] for d in donors])
        self.prepare(GroupedData(x, torch.zeros(len(x))), device)
        features = torch.cat([self._describe(b.to(device)).cpu() for b in x.split(32)])
        self.weights = fit_foreground(features)
        empty = paint_out(x, self._mask(features, x))
        self.backdrops = (255 * empty).round().byte().unflatten(0, (len(donors), -1))

    def prepare(self, data: GroupedData, device: torch.device) -> None:
        """Encode the images, so that a classifier on DINOv2 shares the same pass.

        Args:
            data: The images that are about to be translated.
            device: Where to run DINOv2.
        """
        if self.patches == "dinov2" and data.x.fixed:
            _dinov2(device).encode(data.x, device)

    def foreground(self, x: Tensor) -> Tensor:
        """Find the object in each image.

        Args:
            x: Images in [0, 1].

        Returns:
            Masks with soft edges, ``(n, 1, height, width)``.
        """
        return self._mask(self._describe(x), x)

    def move(self, batch: Batch, target: int) -> Tensor:
        """Paste each foreground on a scene of one subgroup.

        Args:
            batch: The examples.
            target: The subgroup's code.

        Returns:
            The translated images.
        """
        return self.forward(batch)[:, target]

    def forward(self, batch: Batch) -> Tensor:
        """Paste each foreground on a scene of every subgroup, its own included.

        Args:
            batch: The examples.

        Returns:
            The copies, ``(n, subgroups, channels, height, width)``.
        """
        picks = send(torch.randint(self.scenes, (len(batch.x),)), batch.x.device)
        scenes = self.backdrops[:, picks].transpose(0, 1) / 255
        return torch.lerp(scenes, batch.x[:, None], self.foreground(batch.x)[:, None])

    def _describe(self, x: Tensor) -> Tensor:
        """Return ``(n, patches, features)``, with a constant for the intercept."""
        if self.patches == "dinov2":
            tokens = _dinov2(x.device).cache(x.device)(x)
            features = tokens[:, 1:].to(x.device)
        else:
            features = 20 * F.interpolate(x, GRID, mode="bilinear", antialias=True)
            features = features.flatten(2).mT
        return F.pad(features, (0, 1), value=10.0)

    def _mask(self, features: Tensor, x: Tensor) -> Tensor:
        scores = (features @ self.weights.to(features)).view(-1, 1, GRID, GRID)
        scores = F.interpolate(scores, x.shape[-2:], mode="bicubic")
        return (0.5 + 10 * (scores - THRESHOLD)).clamp(0, 1)


@cache
def _dinov2(device: torch.device) -> Backbone:
    backbone = Backbone("dinov2-small", size=PATCH * GRID, frozen=True, output="tokens")
    return backbone.to(device)


def fit_foreground(features: Tensor) -> Tensor:
    """Fit a ridge regression that tells central patches from those at the border.

    It is then refitted on its own predictions for all patches, which frees it from
    position. Foreground and background carry equal weight.
    """
    offset = (torch.arange(GRID) - (GRID - 1) / 2).abs()
    ring = torch.maximum(offset[:, None], offset).flatten().repeat(len(features))
    features = features.flatten(0, 1)
    inside, outside = ring < 2, ring > GRID / 2 - 1
    for _ in range(ROUNDS):
        a, b = features[inside], features[outside]
        moments = (a.T @ a / len(a) + b.T @ b / len(b)) / 2
        weights = torch.linalg.solve(moments + torch.eye(len(moments)), a.mean(0) / 2)
        inside = features @ weights > THRESHOLD
        if inside.all() or not inside.any():
            break
        outside = ~inside
    return weights


def paint_out(x: Tensor, mask: Tensor) -> Tensor:
    """Fill what a mask covers, and a margin, with the colours that surround it."""
    known = 1 - F.max_pool2d(mask, 7, stride=1, padding=3)
    fill = x.mean((2, 3), keepdim=True).expand_as(x)
    for cells in (2, 4, 8, 16):  # finer averages win, where they have pixels to go by
        total, weight = (
            F.interpolate(
                F.adaptive_avg_pool2d(v, cells), x.shape[-2:], mode="bilinear"
            )
            for v in (x * known, known)
        )
        fill = (total + 0.05 * fill) / (weight + 0.05)
    return torch.lerp(fill, x, known)
