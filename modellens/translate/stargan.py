"""StarGAN v2 (Choi et al., arXiv 1912.01865): one generator for every subgroup."""

from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens.data import Batch, GroupedData
from modellens.objectives.base import Losses, Step
from modellens.translate.adversarial import (
    AdversarialTranslator,
    Game,
    GameSettings,
    Match,
    fooling_loss,
    input_gradients,
)
from modellens.translate.cyclegan import distance
from modellens.translate.networks import Encoder, Generator, critic, perceptron

LATENT_SIZE = 4
STYLE_SIZE = 8


def branch(outputs: Tensor, domain: Tensor, domains: int) -> Tensor:
    """From a network with a branch for each domain, take each row's own branch."""
    return outputs.unflatten(1, (domains, -1))[torch.arange(len(domain)), domain]


def r1_penalty(verdicts: Tensor, x: Tensor) -> Tensor:
    """Half the mean squared norm of a critic's gradient at real images."""
    return input_gradients(verdicts, x).square().sum(1).mean() / 2


class StarGame(Game):
    """A style says how to look in a domain. It comes from noise, or from an image."""

    def __init__(
        self,
        shape: Sequence[int],
        domains: int,
        cycle: float,
        diversity: float,
        r1: float,
    ) -> None:
        super().__init__()
        self.paint = Generator(shape, STYLE_SIZE)
        self.mapping = perceptron(LATENT_SIZE, domains * STYLE_SIZE)
        # PyTorch's default weights are so small that styles would start out all alike.
        for weight in self.mapping.parameters():
            if weight.ndim == 2:
                nn.init.kaiming_normal_(weight)
        self.style_encoder = Encoder(shape, domains * STYLE_SIZE)
        self.generators = nn.ModuleList([self.paint, self.mapping, self.style_encoder])
        self.critics = critic(shape, domains)
        self.domains, self.cycle, self.diversity, self.r1 = (
            domains,
            cycle,
            diversity,
            r1,
        )

    def random_style(self, domain: Tensor) -> Tensor:
        """Map Gaussian noise to a style in each given domain."""
        noise = torch.randn(len(domain), LATENT_SIZE, device=domain.device)
        return branch(self.mapping(noise), domain, self.domains)

    def style_of(self, x: Tensor, domain: Tensor) -> Tensor:
        """Read the style of images, as members of the given domains."""
        return branch(self.style_encoder(x), domain, self.domains)

    def generator_losses(
        self, real: Sequence[Tensor], step: Step
    ) -> tuple[Losses, list[Tensor]]:
        """Send each image to the domain of another, in two different styles."""
        x, source = _pool(real)
        order = torch.randperm(len(x))
        target = source[order]

        def style() -> Tensor:
            if step.index % 2:
                return self.random_style(target)
            references = torch.cat([side[torch.randperm(len(side))] for side in real])
            return self.style_of(references[order], target)

        chosen = style()
        fake = self.paint(x, chosen)
        with torch.no_grad():
            other = self.paint(x, style())
        x_again = self.paint(fake, self.style_of(x, source))
        losses = {
            "adversarial": fooling_loss(self._verdicts(fake, target)),
            "style": F.l1_loss(self.style_of(fake, target), chosen),
            "diversity": -self.diversity * (1 - step.ramp(1.0)) * distance(fake, other),
            "cycle": self.cycle * distance(x_again, x),
        }
        return losses, [fake, target]

    def critic_losses(self, real: Sequence[Tensor], fakes: Sequence[Tensor]) -> Losses:
        """Judge each image in its own domain, and keep the critic smooth."""
        x, source = _pool(real)
        on_real = self._verdicts(x.requires_grad_(), source)
        return {
            "critic": fooling_loss(on_real) + fooling_loss(-self._verdicts(*fakes)),
            "r1": self.r1 * r1_penalty(on_real, x),
        }

    def _verdicts(self, x: Tensor, domain: Tensor) -> Tensor:
        return branch(self.critics(x), domain, self.domains)


def _pool(real: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return all sides' images in one batch, and the side that each came from."""
    x = torch.cat(list(real))
    sizes = torch.tensor([len(side) for side in real], device=x.device)
    return x, torch.repeat_interleave(sizes)


class StarGAN(AdversarialTranslator):
    """StarGAN v2, small: mapping network, style encoder, AdaIN, R1 and diversity loss.

    One game serves any number of subgroups. Its steps alternate between styles from
    noise and from reference images. It leaves out the published model's residual
    blocks and moving average of weights, and translates with styles from noise.

    Args:
        cycle: The weight of the round trip's error.
        diversity: The reward for two styles giving different images. It falls to zero
            over training.
        r1: The weight of the critic's gradient penalty.
        settings: How to train.
    """

    name = "stargan"
    random = True

    def __init__(
        self,
        *,
        cycle: float = 1.0,
        diversity: float = 2.0,
        r1: float = 0.1,
        settings: GameSettings | None = None,
    ) -> None:
        super().__init__(settings or GameSettings(steps=1200))
        self.cycle, self.diversity, self.r1 = cycle, diversity, r1

    def plan(self, data: GroupedData) -> list[Match]:
        """Return one match between all subgroups."""
        return [Match(tuple(range(data.n_subgroups)))]

    def new_game(self, shape: Sequence[int], match: Match) -> Game:
        """Build the four untrained networks."""
        return StarGame(
            shape, len(match.subgroups), self.cycle, self.diversity, self.r1
        )

    def move(self, batch: Batch, target: int) -> Tensor:
        """Paint each example in a random style of the target subgroup."""
        game = cast(StarGame, self.games[0])
        style = game.random_style(torch.full_like(batch.z, target))
        moved: Tensor = game.paint(batch.x, style)
        return moved
