"""The transplant translator: lift an overlay off one image, and lay it on another.

It is this project's own, and in neither paper. It is an Augmented CycleGAN whose
latent code is the removed overlay itself, so only the removing has to be learned.
"""

from collections.abc import Hashable, Sequence
from typing import Literal, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens._names import check_name
from modellens.data import Batch, GroupedData
from modellens.objectives.base import Losses, Step
from modellens.translate.adversarial import (
    AdversarialTranslator,
    Game,
    GameSettings,
    Match,
    fooling_loss,
    matched_sides,
)
from modellens.translate.networks import Generator, critic

Shade = Literal["light", "dark"]
OVERLAYS_KEPT = 2000


class TransplantGame(Game):
    """Side A is plain, and side B is A plus an overlay."""

    overlays: Tensor  # lifted from training images, once the game is over

    def __init__(self, shape: Sequence[int], shade: Shade) -> None:
        super().__init__()
        self.generators = Generator(shape, whole_image=False)
        self.critics = nn.ModuleList([critic(shape), critic(shape)])
        self.sign = 1 if shade == "light" else -1
        self.register_buffer("overlays", torch.zeros(0, *shape))

    def remove(self, x: Tensor) -> Tensor:
        """Return images without the overlay."""
        plain: Tensor = self.generators(x)
        return plain

    def lift(self, x: Tensor, plain: Tensor) -> Tensor:
        """Return the overlay that removing took away, as positive amounts."""
        return F.relu(self.sign * (x - plain))

    def lay(self, plain: Tensor, overlay: Tensor) -> Tensor:
        """Put an overlay on plain images."""
        return (plain + self.sign * overlay).clamp(0, 1)

    def generator_losses(
        self, real: Sequence[Tensor], step: Step
    ) -> tuple[Losses, list[Tensor]]:
        """What is left must pass for plain, and what is lifted for an overlay."""
        (a, b), (critic_a, critic_b) = real, self.critics.children()
        fake_a = self.remove(b)
        overlay = self.lift(b, fake_a)
        fake_b = self.lay(a, overlay)
        fooling = fooling_loss(critic_a(fake_a)) + fooling_loss(critic_b(fake_b))
        losses = {
            "adversarial": fooling,
            "cycle": 30 * F.l1_loss(self.remove(fake_b.detach()), a),
            "identity": 15 * F.l1_loss(self.remove(a), a),
            # Remove as little as will do, and never add anything.
            "restraint": 3 * F.l1_loss(fake_a, b) + 10 * self.lift(fake_a, b).mean(),
        }
        return losses, [fake_a, fake_b]


class Transplant(AdversarialTranslator):
    """Translates between a plain subgroup and subgroups that carry an overlay.

    It assumes that each other subgroup is the plain one plus a mark that is either
    lighter or darker than what it covers: a scribble, a stamp, a watermark. It cannot
    swap backgrounds. To add a mark, it borrows one from a random training image.

    Args:
        plain: The subgroup without an overlay. By default, the one with the fewest
            edges, since a mark adds edges whatever its shade.
        settings: How to train.
    """

    name = "transplant"
    random = True

    #: After fitting, each subgroup that has an overlay, with "light" or "dark".
    shades: dict[Hashable, Shade]

    def __init__(
        self, *, plain: Hashable | None = None, settings: GameSettings | None = None
    ) -> None:
        super().__init__(settings or GameSettings(steps=1000, lr=2e-3))
        self.plain = plain

    def plan(self, data: GroupedData) -> list[Match]:
        """Find the plain subgroup and the overlays' shades, and pair them up."""
        names = data.subgroup_names
        sides = matched_sides(data, Match(tuple(range(len(names)))), 1000, seed=0)
        if not sides:
            raise ValueError("The transplant needs a class with every subgroup in it.")
        images = [side.x[:] for side in sides]
        if self.plain is None:
            plain = int(torch.stack([_edges(x) for x in images]).argmin())
        else:
            check_name("subgroup", self.plain, names)
            plain = names.index(self.plain)
        self._shades: dict[int, Shade] = {
            z: "light" if x.mean() > images[plain].mean() else "dark"
            for z, x in enumerate(images)
            if z != plain
        }
        self.shades = {names[z]: shade for z, shade in self._shades.items()}
        return [Match((plain, z)) for z in self._shades]

    def new_game(self, shape: Sequence[int], match: Match) -> Game:
        """Build an untrained remover for one overlay."""
        return TransplantGame(shape, self._shades[match.subgroups[1]])

    def learn(self, data: GroupedData, seed: int, device: torch.device) -> None:
        """Learn to remove each overlay, then collect overlays to lend."""
        super().learn(data, seed, device)
        for subgroup, game in self._removers().items():
            donors = data[data.z == subgroup]
            donors = donors[torch.randperm(len(donors))[:OVERLAYS_KEPT]]
            with torch.no_grad():
                images = (batch.x.to(device) for batch in donors.batches(256))
                game.overlays = torch.cat(
                    [game.lift(x, game.remove(x)) for x in images]
                )

    def move(self, batch: Batch, target: int) -> Tensor:
        """Translate a batch to one subgroup."""
        return self.forward(batch)[:, target]

    def forward(self, batch: Batch) -> Tensor:
        """Take each example's overlay off, then lay a borrowed one of every kind."""
        removers, plain = self._removers(), batch.x.clone()
        for subgroup, game in removers.items():
            if (marked := batch.z == subgroup).any():
                plain[marked] = game.remove(batch.x[marked])
        copies = [plain] * len(self.subgroup_names)
        for subgroup, game in removers.items():
            donor = torch.randint(len(game.overlays), (len(plain),))
            copies[subgroup] = game.lay(plain, game.overlays[donor])
        return torch.stack(copies, dim=1)

    def _removers(self) -> dict[int, TransplantGame]:
        games = zip(self.matches, self.games, strict=True)
        return {m.subgroups[1]: cast(TransplantGame, game) for m, game in games}


def _edges(x: Tensor) -> Tensor:
    """Mean absolute difference between neighbouring pixels."""
    return x.diff(dim=-1).abs().mean() + x.diff(dim=-2).abs().mean()
