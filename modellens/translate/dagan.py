"""DAGAN (Antoniou et al., arXiv 1711.04340): another image of the same class."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from modellens.data import Batch, GroupedData
from modellens.objectives.base import Losses, Step
from modellens.translate.adversarial import (
    AdversarialTranslator,
    Game,
    GameSettings,
    Match,
    input_gradients,
)
from modellens.translate.networks import Encoder, Generator

CODE_SIZE = 8


def gradient_penalty(critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    """Ask for a gradient of norm 1 between real and fake inputs, as in WGAN-GP."""
    share = torch.rand(len(real), 1, 1, 1, device=real.device)
    between = torch.lerp(real, fake, share).requires_grad_()
    return (input_gradients(critic(between), between).norm(dim=1) - 1).square().mean()


class PairsGame(Game):
    """The sides are the classes. The critic sees an image beside a classmate."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.generators = Generator(shape, CODE_SIZE)
        self.critics = Encoder((2 * shape[0], *shape[1:]))

    def vary(self, x: Tensor) -> Tensor:
        """Make up a classmate for each image."""
        code = torch.randn(len(x), CODE_SIZE, device=x.device)
        classmates: Tensor = self.generators(x, code)
        return classmates

    def generator_losses(
        self, real: Sequence[Tensor], step: Step
    ) -> tuple[Losses, list[Tensor]]:
        """Raise the critic's score of each image beside its made-up classmate."""
        x = torch.cat(list(real))
        pairs = torch.cat([x, self.vary(x)], dim=1)
        return {"adversarial": -self.critics(pairs).mean()}, [pairs]

    def critic_losses(self, real: Sequence[Tensor], fakes: Sequence[Tensor]) -> Losses:
        """Score real pairs above made-up ones: a Wasserstein critic."""
        pairs = torch.cat([torch.cat([side, side.roll(1, 0)], dim=1) for side in real])
        return {
            "critic": self.critics(fakes[0]).mean() - self.critics(pairs).mean(),
            "gradient penalty": 10 * gradient_penalty(self.critics, pairs, fakes[0]),
        }


class DAGAN(AdversarialTranslator):
    """Turns an image and noise into a new image of the same class.

    It has no target subgroup, so it serves for augmentation and not for patching. A
    small version: the shared generator stands in for the published UResNet, and the
    critic takes one step, not five, for each of the generator's.

    Args:
        settings: How to train.
    """

    name = "dagan"
    random = True
    targeted = False

    def __init__(self, *, settings: GameSettings | None = None) -> None:
        super().__init__(settings or GameSettings(lr=2e-3, critic_lr=2e-3, shift=0))

    def learn(self, data: GroupedData, seed: int, device: torch.device) -> None:
        """Play one game in which the classes are the sides."""
        by_class = GroupedData(data.x, torch.zeros_like(data.y), data.y)
        super().learn(by_class, seed, device)

    def plan(self, data: GroupedData) -> list[Match]:
        """Return one match between all sides."""
        return [Match(tuple(range(data.n_subgroups)))]

    def new_game(self, shape: Sequence[int], match: Match) -> Game:
        """Build an untrained generator and critic."""
        return PairsGame(shape)

    def move(self, batch: Batch, target: int) -> Tensor:
        """Make up a classmate for each example, whatever the target."""
        return cast(PairsGame, self.games[0]).vary(batch.x)
