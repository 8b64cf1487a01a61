"""The transplant translator: lift an overlay off one image, and lay it on another.

It is this project's own, and in neither paper. It is an Augmented CycleGAN whose
latent code is the removed overlay itself, so only the removing has to be learned.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, cast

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
    matched_sides,
)
from modellens.translate.networks import Generator, critic

Shade = Literal["light", "dark", "opaque"]
#: The most overlays to keep for lending, and the most numbers that they may hold.
OVERLAYS_KEPT, VALUES_KEPT = 2000, 8_000_000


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

    def lift(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return images without the overlay, and the overlay as positive amounts."""
        plain = self.remove(x)
        return plain, F.relu(self.sign * (x - plain))

    def restraint(self, x: Tensor, plain: Tensor, overlay: Tensor) -> Tensor:
        """Remove as little as will do, and never add anything."""
        return 3 * F.l1_loss(plain, x) + 10 * F.relu(self.sign * (plain - x)).mean()

    def lay(self, plain: Tensor, overlay: Tensor) -> Tensor:
        """Put an overlay on plain images."""
        return (plain + self.sign * overlay).clamp(0, 1)

    def generator_losses(
        self, real: Sequence[Tensor], step: Step
    ) -> tuple[Losses, list[Tensor]]:
        """What is left must pass for plain, and what is lifted for an overlay."""
        (a, b), (critic_a, critic_b) = real, self.critics.children()
        fake_a, overlay = self.lift(b)
        fake_b = self.lay(a, overlay)
        fooling = fooling_loss(critic_a(fake_a)) + fooling_loss(critic_b(fake_b))
        losses = {
            "adversarial": fooling,
            "cycle": 30 * F.l1_loss(self.remove(fake_b.detach()), a),
            "identity": 15 * F.l1_loss(self.remove(a), a),
            "restraint": self.restraint(b, fake_a, overlay),
        }
        return losses, [fake_a, fake_b]


class OpaqueGame(TransplantGame):
    """The overlay hides what it covers, so it is lifted through the remover's mask."""

    generators: Generator

    def lift(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return images without the overlay, and the mask stacked on the images."""
        mask, fill = self.generators.paint(x)
        return torch.lerp(x, fill, mask), torch.cat([mask, x], dim=1)

    def restraint(self, x: Tensor, plain: Tensor, overlay: Tensor) -> Tensor:
        """Cover as little as will do."""
        return 3 * overlay[:, 0].mean()

    def lay(self, plain: Tensor, overlay: Tensor) -> Tensor:
        """Paste through the mask."""
        return torch.lerp(plain, overlay[:, 1:], overlay[:, :1])


class Transplant(AdversarialTranslator):
    """Translates between a plain subgroup and subgroups that carry an overlay.

    It assumes that each other subgroup is the plain one plus a mark that is either
    lighter or darker than what it covers: a scribble, a stamp, a watermark. It cannot
    swap backgrounds. To add a mark, it borrows one from a random training image.

    Args:
        plain: The subgroup without an overlay. By default, the one with the fewest
            edges, since a mark adds edges whatever its shade.
        opaque: For marks of any colour that hide what they cover, such as stickers.
        settings: How to train.
    """

    name = "transplant"
    random = True

    def __init__(
        self,
        *,
        plain: Hashable | None = None,
        opaque: bool = False,
        settings: GameSettings | None = None,
    ) -> None:
        super().__init__(settings or GameSettings(steps=1000, lr=2e-3))
        self.plain, self.opaque = plain, opaque

    @property
    def shades(self) -> dict[Hashable, Shade]:
        """After fitting, each subgroup that has an overlay, with its shade."""
        return {self.subgroup_names[z]: shade for z, shade in self._shades.items()}

    def plan(self, data: GroupedData) -> list[Match]:
        """Find the plain subgroup and the overlays' shades, and pair them up."""
        names = data.subgroup_names
        sides = matched_sides(
            data, Match(tuple(range(len(names)))), self._affordable(data, 1000), seed=0
        )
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
        if self.opaque:
            self._shades = dict.fromkeys(self._shades, "opaque")
        return [Match((plain, z)) for z in self._shades]

    def new_game(self, shape: Sequence[int], match: Match) -> Game:
        """Build an untrained remover for one overlay."""
        game = OpaqueGame if self.opaque else TransplantGame
        return game(shape, self._shades[match.subgroups[1]])

    def learn(self, data: GroupedData, seed: int, device: torch.device) -> None:
        """Learn to remove each overlay, then collect overlays to lend."""
        super().learn(data, seed, device)
        for subgroup, game in self._removers().items():
            donors = data[data.z == subgroup]
            donors = donors[
                torch.randperm(len(donors))[: self._affordable(data, OVERLAYS_KEPT)]
            ]
            with torch.no_grad():
                images = (batch.x.to(device) for batch in donors.batches(256))
                game.overlays = torch.cat([game.lift(x)[1] for x in images])

    def move(self, batch: Batch, target: int) -> Tensor:
        """Translate a batch to one subgroup."""
        return self.forward(batch)[:, target]

    def forward(self, batch: Batch) -> Tensor:
        """Take each example's overlay off, then lay a borrowed one of every kind."""
        removers, plain = self._removers(), batch.x.clone()
        for subgroup, game in removers.items():
            marked = batch.z == subgroup
            if not marked.is_cpu:  # picking rows out would make a GPU wait
                plain = plain.where(~marked[:, None, None, None], game.remove(batch.x))
            elif marked.any():
                plain[marked] = game.remove(batch.x[marked])
        copies = [plain] * len(self.subgroup_names)
        for subgroup, game in removers.items():
            donor = torch.randint(len(game.overlays), (len(plain),))
            copies[subgroup] = game.lay(plain, game.overlays[send(donor, plain.device)])
        return torch.stack(copies, dim=1)

    def learned(self) -> dict[str, Any]:
        """Return the removers and overlays, with their shades."""
        return super().learned() | {"shades": self._shades}

    def restore(self, learned: Mapping[str, Any]) -> None:
        """Take them back."""
        self._shades = learned["shades"]
        super().restore(learned)

    def _affordable(self, data: GroupedData, images: int) -> int:
        return min(images, VALUES_KEPT // data.x[0].numel())

    def _removers(self) -> dict[int, TransplantGame]:
        games = zip(self.matches, self.games, strict=True)
        return {m.subgroups[1]: cast(TransplantGame, game) for m, game in games}


def _edges(x: Tensor) -> Tensor:
    """Mean absolute difference between neighbouring pixels."""
    return x.diff(dim=-1).abs().mean() + x.diff(dim=-2).abs().mean()
