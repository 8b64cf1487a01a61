"""The two-player loop that every learned translator shares."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn, optim

from modellens._names import check_name
from modellens._runtime import derive_seed, generator, seeded, send
from modellens.backbones import resize
from modellens.data import Batch, GroupedData
from modellens.objectives.base import Losses, Step
from modellens.training.feed import Feed
from modellens.training.loop import Loop, descend
from modellens.training.sampling import Sampler
from modellens.training.settings import SCHEDULES, check_positive
from modellens.translate.base import Translator


@dataclass(frozen=True, kw_only=True)
class GameSettings:
    """How to train generators against critics. Both use Adam, with beta1 = 0.5."""

    steps: int = 1500
    #: Images a step from each side.
    batch_size: int = 16
    #: The generators' learning rate.
    lr: float = 1e-3
    critic_lr: float = 1e-3
    schedule: Literal["one-cycle", "constant", "late-decay"] = "late-decay"
    #: The most images to learn from, for each class on each side.
    examples: int = 1000
    #: Training images move by up to this many pixels...
    shift: int = 2
    #: ...and turn by up to this many degrees, so that critics cannot memorise them.
    rotate: float = 0.0
    #: Larger images are reduced to this side for the game. The generators then paint
    #: on the full image, but no finer than that. ``None`` leaves them as they are.
    size: int | None = 32

    def __post_init__(self) -> None:
        check_name("schedule", self.schedule, SCHEDULES)
        check_positive(
            self, "steps", "batch_size", "lr", "critic_lr", "examples", "size"
        )

    def reduced(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Return the shape that an image has in the game."""
        return (shape[0], *(min(side, self.size or side) for side in shape[1:]))


class Game(nn.Module):
    """Generators and critics, with their losses on real images from each side."""

    generators: nn.Module
    critics: nn.Module

    def generator_losses(
        self, real: Sequence[Tensor], step: Step
    ) -> tuple[Losses, list[Tensor]]:
        """Return the generators' losses, and the fakes that the critics should see."""
        raise NotImplementedError

    def critic_losses(self, real: Sequence[Tensor], fakes: Sequence[Tensor]) -> Losses:
        """Return the critics' losses. By default, each critic judges one side."""
        return {"critic": total(map(critic_loss, self.critics.children(), real, fakes))}


def total(losses: Iterable[Tensor]) -> Tensor:
    """Add up losses."""
    return torch.stack(list(losses)).sum()


def fooling_loss(logits: Tensor) -> Tensor:
    """Cross-entropy against the verdict "real": a generator's adversarial loss."""
    return F.softplus(-logits).mean()


def critic_loss(critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    """A critic's cross-entropy, averaged over real and fake inputs."""
    return (fooling_loss(critic(real)) + fooling_loss(-critic(fake))) / 2


def input_gradients(verdicts: Tensor, x: Tensor) -> Tensor:
    """Return each verdict's gradient at its input, flattened, ready for a penalty."""
    return torch.autograd.grad(verdicts.sum(), x, create_graph=True)[0].flatten(1)


class GameLoop(Loop):
    """Alternates one step for the generators with one for the critics."""

    def __init__(
        self,
        game: Game,
        sides: Sequence[GroupedData],
        settings: GameSettings,
        seed: int,
        device: torch.device,
    ) -> None:
        self.size = settings.reduced(sides[0].x.shape[1:])[1:]
        self.game, self.settings = game.to(device), settings
        self.feeds = [Feed(side, device) for side in sides]
        self.samplers = [
            Sampler(side, "groups", settings.batch_size, derive_seed(seed, "side", i))
            for i, side in enumerate(sides)
        ]

        def adam(player: nn.Module, lr: float) -> optim.Optimizer:
            return optim.Adam(player.parameters(), lr, betas=(0.5, 0.999), fused=True)

        super().__init__(
            game,
            {
                "generators": adam(game.generators, settings.lr),
                "critics": adam(game.critics, settings.critic_lr),
            },
            steps=settings.steps,
            checks=50,
            schedule=settings.schedule,
            seed=seed,
            device=device,
        )

    def update(self, step: Step) -> Losses:
        """Draw a batch from each side, and let both players descend on their losses."""
        real = [
            resize(feed(sampler(step.index)).x, self.size)
            for feed, sampler in zip(self.feeds, self.samplers, strict=True)
        ]
        real = [jitter(x, self.settings) for x in real]
        generator_losses, fakes = self.game.generator_losses(real, step)
        descend(self.optimizers["generators"], generator_losses)
        critic_losses = self.game.critic_losses(real, [f.detach() for f in fakes])
        descend(self.optimizers["critics"], critic_losses)
        return generator_losses | critic_losses


def jitter(x: Tensor, settings: GameSettings) -> Tensor:
    """Shift and turn each image on its own. Torchvision would treat a batch alike."""
    n, _, height, width = x.shape
    angle = math.radians(settings.rotate) * (2 * torch.rand(n) - 1)
    dx, dy = 2 * torch.randint(-settings.shift, settings.shift + 1, (2, n))
    cos, sin = angle.cos(), angle.sin()
    matrix = torch.stack([cos, -sin, dx / width, sin, cos, dy / height], dim=1)
    matrix = send(matrix.view(n, 2, 3), x.device)
    grid = F.affine_grid(matrix, list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, padding_mode="reflection", align_corners=False)


@dataclass(frozen=True)
class Match:
    """Whom a game is for: some subgroups, of one class or (``None``) of all."""

    subgroups: tuple[int, ...]
    label: int | None = None

    def covers(self, batch: Batch) -> Tensor:
        """Return which of a batch's examples are of this match's class."""
        if self.label is None:
            return torch.ones_like(batch.y, dtype=torch.bool)
        return batch.y == self.label


class AdversarialTranslator(Translator):
    """A translator that learns by playing one or more games.

    A subclass says which matches to play, builds the game for one, and moves images
    with the trained generators.
    """

    #: After fitting, each game's losses, averaged over fifty stretches of training.
    history: pd.DataFrame

    def __init__(self, settings: GameSettings) -> None:
        super().__init__()
        self.settings = settings
        self.matches: list[Match] = []
        self.games = nn.ModuleList()

    def plan(self, data: GroupedData) -> list[Match]:
        """Return the matches to play."""
        raise NotImplementedError

    def new_game(self, shape: Sequence[int], match: Match) -> Game:
        """Build an untrained game for images of this shape."""
        raise NotImplementedError

    def learn(self, data: GroupedData, seed: int, device: torch.device) -> None:
        """Play every match whose subgroups share a class."""
        check_images(data, self.name)
        self.shape = self.settings.reduced(data.x.shape[1:])
        self.matches, self.games, histories = [], nn.ModuleList(), {}
        for number, match in enumerate(self.plan(data)):
            game_seed = derive_seed(seed, "game", number)
            if sides := matched_sides(data, match, self.settings.examples, game_seed):
                game = self.new_game(self.shape, match)
                loop = GameLoop(game, sides, self.settings, game_seed, device)
                loop.run(f"Fitting {self.name}")
                histories[len(self.games)] = loop.history
                self.matches.append(match)
                self.games.append(game.eval())
        if not histories:
            raise ValueError(
                "No class has examples in the subgroups to translate between, so a "
                "translator could not tell subgroup from class."
            )
        self.history = pd.concat(histories, names=["game"]).reset_index("game")

    def learned(self) -> dict[str, Any]:
        """Return the weights, with what it takes to build their games again."""
        return super().learned() | {
            "shape": self.shape,
            "matches": [(match.subgroups, match.label) for match in self.matches],
            "history": self.history.to_dict("split"),
        }

    def restore(self, learned: Mapping[str, Any]) -> None:
        """Build the games, and give them their weights."""
        self.shape, self.history = learned["shape"], pd.DataFrame(**learned["history"])
        self.matches = [Match(*match) for match in learned["matches"]]
        with seeded(0):
            self.games = nn.ModuleList(
                self.new_game(self.shape, m) for m in self.matches
            )
        super().restore(learned)


def matched_sides(
    data: GroupedData, match: Match, most: int, seed: int
) -> list[GroupedData]:
    """Return a match's data for each subgroup, with the same mix of classes in all.

    If the mixes differed, a generator could fool its critic by changing the label.
    """
    rows = torch.arange(len(data))
    picks: list[list[Tensor]] = [[] for _ in match.subgroups]
    for label in range(data.n_classes) if match.label is None else [match.label]:
        size = min(most, int(data.counts[label, list(match.subgroups)].min()))
        for side, subgroup in zip(picks, match.subgroups, strict=True):
            group = rows[(data.y == label) & (data.z == subgroup)]
            order = torch.randperm(
                len(group), generator=generator(seed, label, subgroup)
            )
            side.append(group[order[:size]])
    sides = [data[torch.cat(side)] for side in picks]
    return sides if len(sides[0]) else []


def check_images(data: GroupedData, name: str) -> None:
    """Refuse inputs that are not images with values in [0, 1]."""
    if not data.x.are_images:
        sample = data.x[:: max(1, len(data) // 64)]
        raise ValueError(
            f"The {name} translator needs images of shape (n, channels, height, width) "
            f"with values in [0, 1], but got shape {data.x.shape} with values from "
            f"{sample.min():.3g} to {sample.max():.3g}. Normalise inside the model."
        )
