"""Telling which subgroup is plain, and where the images of another carry a mark.

A mark looks like parts of other marked images, and like no part of a plain one. The
reverse does not hold: whatever a plain image shows, a marked one can show beside its
mark. That asymmetry says which is which, whatever the mark's colour or texture.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

#: The share of an image that is taken for its mark, as a first guess.
MARKED = 0.1


def novelty(own: Tensor, other: Tensor) -> Tensor:
    """Score the patches of the first half of some images, against another subgroup.

    Args:
        own: The patches of one subgroup's images, ``(n, patches, features)``.
        other: Those of as many images of the other subgroup.

    Returns:
        How much further each patch is from its nearest one in the other subgroup than
        from its nearest in the second half of its own, ``(n // 2, patches)``.
    """
    half = max(1, len(own) // 2)

    def nearest(images: Tensor) -> Tensor:
        known = images[-half:].flatten(0, 1)  # a single image has to serve twice
        return torch.stack([torch.cdist(each, known).amin(1) for each in own[:half]])

    return nearest(other) - nearest(own)


def plain_subgroup(patches: Sequence[Tensor]) -> int:
    """Return the subgroup whose typical image shows least that the others lack."""

    def most_novel(own: Tensor, other: Tensor) -> Tensor:
        top = novelty(own, other).topk(max(1, round(MARKED * own.shape[1]))).values
        return top.mean(1).median()

    scores = [sum(most_novel(a, b) for b in patches if b is not a) for a in patches]
    return int(torch.tensor(scores).argmin())


def pixel_patches(x: Tensor) -> Tensor:
    """Describe images by overlapping squares of pixels, ``(n, 169, features)``."""
    small = F.interpolate(x, (28, 28), mode="bilinear", antialias=True)
    return F.unfold(small, 4, stride=2).mT
