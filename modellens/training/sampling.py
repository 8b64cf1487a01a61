"""Which examples make up the batch of a step."""

import math
from typing import Literal, get_args

import torch
from torch import Tensor

from modellens._names import check_name
from modellens._runtime import generator
from modellens.data import GroupedData

Sampling = Literal["uniform", "groups", "subgroups"]


class Sampler:
    """Row numbers for each step, as a function of the seed and the step alone.

    "uniform" deals from one pile of all examples. "groups" makes a pile of each group
    that has examples, and deals equally many from each, one pile after the other.
    "subgroups" does the same whatever the class. A pile is shuffled anew when it runs
    out, so a small group repeats and a large one may never be finished.
    """

    def __init__(
        self, data: GroupedData, sampling: Sampling, batch_size: int, seed: int
    ) -> None:
        check_name("sampling", sampling, get_args(Sampling))
        if not len(data):
            raise ValueError("There are no examples to train on.")
        if sampling == "groups":
            self.piles = data.group_rows()
        elif sampling == "subgroups":
            self.piles = [(data.z == z).nonzero()[:, 0] for z in data.z.unique()]
        else:
            self.piles = [torch.arange(len(data))]
        self.hand = math.ceil(batch_size / len(self.piles))
        self.seed = seed
        self._latest: dict[int, tuple[int, Tensor]] = {}  # saves shuffling every step

    def __call__(self, step: int) -> Tensor:
        """Return the row numbers of one step's batch."""
        parts = []
        for pile, rows in enumerate(self.piles):
            start, stop = step * self.hand, (step + 1) * self.hand
            while start < stop:
                epoch, offset = divmod(start, len(rows))
                parts.append(self._shuffled(pile, epoch)[offset:][: stop - start])
                start += len(parts[-1])
        return torch.cat(parts)

    def _shuffled(self, pile: int, epoch: int) -> Tensor:
        if pile not in self._latest or self._latest[pile][0] != epoch:
            rows, rng = self.piles[pile], generator(self.seed, "pile", pile, epoch)
            self._latest[pile] = epoch, rows[torch.randperm(len(rows), generator=rng)]
        return self._latest[pile][1]
