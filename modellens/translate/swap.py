"""The background swap: find the object without annotations, and change its scene."""

import torch
from torch import Tensor

from modellens._runtime import send
from modellens.data import Batch, GroupedData
from modellens.translate.adversarial import check_images
from modellens.translate.masking import (
    GRID,
    MaskTranslator,
    Patches,
    draw_mask,
    fit_mask,
    paint_out,
)

#: The score above which a patch is foreground. The regression aims at 0 and 1.
THRESHOLD = 0.7


class BackgroundSwap(MaskTranslator):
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
    backdrops: Tensor  # (subgroups, scenes, channels, height, width), in bytes

    def __init__(self, *, patches: Patches = "dinov2", scenes: int = 100) -> None:
        super().__init__(patches)
        self.scenes = scenes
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
        features = self._describe_all(x, device)
        offset = (torch.arange(GRID) - (GRID - 1) / 2).abs()
        ring = torch.maximum(offset[:, None], offset).flatten().repeat(len(x))
        centre, border = ring < 2, ring > GRID / 2 - 1
        self.weights = fit_mask(
            features.flatten(0, 1), centre, border, (THRESHOLD,) * 2
        )
        empty = paint_out(x, draw_mask(features, self.weights, THRESHOLD, x))
        self.backdrops = (255 * empty).round().byte().unflatten(0, (len(donors), -1))

    def foreground(self, x: Tensor) -> Tensor:
        """Find the object in each image.

        Args:
            x: Images in [0, 1].

        Returns:
            Masks with soft edges, ``(n, 1, height, width)``.
        """
        return draw_mask(self._describe(x), self.weights, THRESHOLD, x)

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
