"""CycleGAN (Zhu et al., arXiv 1703.10593): stage 1 of CAMEL, as published."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Literal, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens._names import check_name
from modellens._runtime import send
from modellens.data import Batch, GroupedData
from modellens.objectives.base import Losses, Step
from modellens.translate.adversarial import (
    AdversarialTranslator,
    Game,
    GameSettings,
    Match,
    fooling_loss,
)
from modellens.translate.networks import Generator, critic
from modellens.translate.pix2pix import PatchCritic, UNet

Builder = Callable[[Sequence[int]], nn.Module]
NETWORKS: dict[str, tuple[Builder, Builder]] = {
    "small": (Generator, critic),
    "paper": (UNet, PatchCritic),
}


def distance(x: Tensor, y: Tensor) -> Tensor:
    """Mean absolute error, on the paper's pixel scale of -1 to 1."""
    return 2 * F.l1_loss(x, y)


class ImagePool(nn.Module):
    """Recent fakes. A critic that also sees older ones does not chase the newest."""

    images: Tensor

    def __init__(self, size: int, shape: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("images", torch.zeros(size, *shape))
        self.seen = 0  # not a buffer, which a GPU would have to stop and report

    def get_extra_state(self) -> int:
        """Return what a checkpoint needs besides the images."""
        return self.seen

    def set_extra_state(self, state: int) -> None:
        """Take it back."""
        self.seen = state

    def forward(self, fakes: Tensor) -> Tensor:
        """Store fakes, in free slots and then at random, and draw as many back."""
        size, seen = len(self.images), self.seen
        slots = torch.cat(
            [torch.arange(min(seen, size), size), torch.randperm(min(seen, size))]
        )
        slots = send(slots[: len(fakes)], fakes.device)
        self.images[slots] = fakes[: len(slots)]
        self.seen += len(slots)
        drawn = torch.randint(min(size, self.seen), (len(fakes),))
        return self.images[send(drawn, fakes.device)]


class PairGame(Game):
    """A game between two sides, A and B, with a generator into each."""

    def into(self, side: int, x: Tensor) -> Tensor:
        """Translate images into side A (0) or side B (1)."""
        raise NotImplementedError


class CycleGame(PairGame):
    """The paper's G is ``to_b`` and its F is ``to_a``."""

    generators: nn.ModuleList

    def __init__(
        self, shape: Sequence[int], networks: str, cycle: float, identity: float
    ) -> None:
        super().__init__()
        generator, judge = NETWORKS[networks]
        self.generators = nn.ModuleList([generator(shape), generator(shape)])
        self.critics = nn.ModuleList([judge(shape), judge(shape)])
        self.pools = nn.ModuleList([ImagePool(50, shape), ImagePool(50, shape)])
        self.cycle, self.identity = cycle, identity

    def into(self, side: int, x: Tensor) -> Tensor:
        """Translate images into a side."""
        translated: Tensor = self.generators[side](x)
        return translated

    def generator_losses(
        self, real: Sequence[Tensor], step: Step
    ) -> tuple[Losses, list[Tensor]]:
        """Fool the critics, survive a round trip, and leave alone what has arrived."""
        (a, b), (critic_a, critic_b) = real, self.critics.children()
        to_a, to_b = self.generators
        fake_a, fake_b = to_a(b), to_b(a)
        fooling = fooling_loss(critic_a(fake_a)) + fooling_loss(critic_b(fake_b))
        cycle = distance(to_a(fake_b), a) + distance(to_b(fake_a), b)
        identity = distance(to_a(a), a) + distance(to_b(b), b)
        losses = {
            "adversarial": fooling,
            "cycle": self.cycle * cycle,
            "identity": self.identity * identity / 2,
        }
        return losses, [fake_a, fake_b]

    def critic_losses(self, real: Sequence[Tensor], fakes: Sequence[Tensor]) -> Losses:
        """Judge fakes that are drawn from the pools."""
        pooled = [pool(fake) for pool, fake in zip(self.pools, fakes, strict=True)]
        return super().critic_losses(real, pooled)


class PairwiseTranslator(AdversarialTranslator):
    """Plays one game for each pair of subgroups, for each class or for all at once.

    With two subgroups, every example goes through both generators, so its copy in its
    own subgroup is a reconstruction. With more, that copy is the example itself. So is
    any copy for which no game could be played, because a group is empty.
    """

    def __init__(self, settings: GameSettings, per_class: bool) -> None:
        super().__init__(settings)
        self.per_class = per_class

    def plan(self, data: GroupedData) -> list[Match]:
        """Return a match for each pair of subgroups."""
        labels = range(data.n_classes) if self.per_class else [None]
        pairs = list(combinations(range(data.n_subgroups), 2))
        return [Match(pair, label) for label in labels for pair in pairs]

    def move(self, batch: Batch, target: int) -> Tensor:
        """Send each example through the generator from its subgroup to the target."""
        moved = batch.x.clone()
        for match, game in zip(self.matches, self.games, strict=True):
            if target in match.subgroups:
                side = match.subgroups.index(target)
                rows = match.covers(batch)
                if len(self.subgroup_names) > 2:
                    rows &= batch.z == match.subgroups[1 - side]
                if rows.any():
                    moved[rows] = cast(PairGame, game).into(side, batch.x[rows])
        return moved


class CycleGAN(PairwiseTranslator):
    """Two generators that undo each other, each trained to fool its own critic.

    Unlike the authors' code, it translates in evaluation mode, so that an image's
    translation does not depend on its batch.

    Args:
        per_class: Train one CycleGAN for each class, as the paper does on photographs,
            or one for all, as it does on digits.
        networks: "small", or "paper" for the paper's U-Net and patch critic, which
            work on the full image whatever the settings' size.
        cycle: The weight of the round trips' error.
        identity: The weight of changes to images that are already in the target
            subgroup. It is halved, as in the authors' code.
        settings: How to train.
    """

    name = "cyclegan"

    def __init__(
        self,
        *,
        per_class: bool = False,
        networks: Literal["small", "paper"] = "small",
        cycle: float = 10.0,
        identity: float = 1.0,
        settings: GameSettings | None = None,
    ) -> None:
        check_name("networks", networks, NETWORKS)
        settings = settings or GameSettings()
        settings = replace(settings, size=None) if networks == "paper" else settings
        super().__init__(settings, per_class)
        self.networks, self.cycle, self.identity = networks, cycle, identity

    def new_game(self, shape: Sequence[int], match: Match) -> Game:
        """Build an untrained CycleGAN."""
        return CycleGame(shape, self.networks, self.cycle, self.identity)
