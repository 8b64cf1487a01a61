"""Drawing an attribute that goes with the label."""

import torch
from torch import Tensor


def agreeing(
    y: Tensor, values: int, chance: float | Tensor, rng: torch.Generator
) -> Tensor:
    """Return codes that equal ``y`` by some chance, and are otherwise any other."""
    keep = torch.rand(y.shape, generator=rng) < chance
    other = (y + torch.randint(1, values, y.shape, generator=rng)) % values
    return torch.where(keep, y, other)
