"""Augmented CycleGAN (Almahairi et al., arXiv 1802.10151): a cycle with codes."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens.objectives.base import Losses, Step
from modellens.translate.adversarial import (
    Game,
    GameSettings,
    Match,
    critic_loss,
    fooling_loss,
    total,
)
from modellens.translate.cyclegan import PairGame, PairwiseTranslator, distance
from modellens.translate.networks import Encoder, Generator, critic, perceptron


class AugmentedGame(PairGame):
    """Each side has a generator into it, an encoder of its codes, and two critics."""

    def __init__(self, shape: Sequence[int], code_size: int, cycle: float) -> None:
        super().__init__()
        pair = (2 * shape[0], *shape[1:])  # an encoder sees an image and its source
        self.paint = nn.ModuleList(Generator(shape, code_size) for _ in "AB")
        self.encode = nn.ModuleList(Encoder(pair, code_size) for _ in "AB")
        self.generators = nn.ModuleList([self.paint, self.encode])
        self.judge = nn.ModuleList(critic(shape) for _ in "AB")
        self.judge_code = nn.ModuleList(perceptron(code_size, 1) for _ in "AB")
        self.critics = nn.ModuleList([self.judge, self.judge_code])
        self.code_size, self.cycle = code_size, cycle

    def into(self, side: int, x: Tensor) -> Tensor:
        """Translate images into a side, each with a new code."""
        translated: Tensor = self.paint[side](x, self._codes(x))
        return translated

    def generator_losses(
        self, real: Sequence[Tensor], step: Step
    ) -> tuple[Losses, list[Tensor]]:
        """Go round in both directions. The image and the code must both survive."""
        terms, fakes, lost_codes = [], {}, {}
        for source, target in ((0, 1), (1, 0)):
            x, code = real[source], self._codes(real[source])
            fake = fakes[target] = self.paint[target](x, code)
            # What x has and its translation lacks travels in a code, not in the pixels.
            lost = lost_codes[source] = self.encode[source](torch.cat([x, fake], 1))
            x_again = self.paint[source](fake, lost)
            code_again = self.encode[target](torch.cat([fake, x], 1))
            terms.append(
                {
                    "adversarial": fooling_loss(self.judge[target](fake)),
                    "code adversarial": fooling_loss(self.judge_code[source](lost)),
                    "cycle": self.cycle * distance(x_again, x),
                    "code cycle": F.l1_loss(code_again, code),
                }
            )
        losses = {name: terms[0][name] + terms[1][name] for name in terms[0]}
        return losses, [fakes[0], fakes[1], lost_codes[0], lost_codes[1]]

    def critic_losses(self, real: Sequence[Tensor], fakes: Sequence[Tensor]) -> Losses:
        """Tell fake images from real ones, and encoded codes from Gaussian ones."""
        images = map(critic_loss, self.judge, real, fakes[:2])
        codes = map(critic_loss, self.judge_code, map(self._codes, real), fakes[2:])
        return {"critic": total(images), "code critic": total(codes)}

    def _codes(self, x: Tensor) -> Tensor:
        return torch.randn(len(x), self.code_size, device=x.device)


class AugmentedCycleGAN(PairwiseTranslator):
    """A CycleGAN whose generators also take a random code: one image, many answers.

    A small version of the published model, without its supervised term for pairs.

    Args:
        per_class: Train one for each class, or one for all.
        code_size: How many numbers a code has.
        cycle: The weight of the images' round trips. That of the codes' is 1.
        settings: How to train.
    """

    name = "augmented-cyclegan"
    random = True

    def __init__(
        self,
        *,
        per_class: bool = False,
        code_size: int = 4,
        cycle: float = 10.0,
        settings: GameSettings | None = None,
    ) -> None:
        super().__init__(settings or GameSettings(steps=1200), per_class)
        self.code_size, self.cycle = code_size, cycle

    def new_game(self, shape: Sequence[int], match: Match) -> Game:
        """Build untrained generators, encoders and critics."""
        return AugmentedGame(shape, self.code_size, self.cycle)
