"""Which examples make up the batch of a step."""

import math
from typing import Literal, get_args

import torch
from torch import Tensor

from modellens._names import check_name
from modellens._runtime import generator
from modellens.data import GroupedData, undeclared

Sampling = Literal["uniform", "groups", "subgroups"]


class Sampler:
    """Row numbers for each step, as a function of the seed and the step alone.

    This is stratified sampling without replacement. "uniform" has one stratum of all
    examples. "groups" has one for each group that has examples, and a batch takes
    equally many from each, in order. "subgroups" does the same whatever the class. A
    stratum is shuffled anew when it runs out, so a small group repeats and a large one
    may never be finished.
    """

    def __init__(
        self, data: GroupedData, sampling: Sampling, batch_size: int, seed: int
    ) -> None:
        check_name("sampling", sampling, get_args(Sampling))
        if not len(data):
            raise ValueError("There are no examples to train on.")
        if sampling == "groups":
            self.strata = data.group_rows()
        elif sampling == "subgroups":
            if data.withheld:
                undeclared.refuse()
            self.strata = [(data.z == z).nonzero()[:, 0] for z in data.z.unique()]
        else:
            self.strata = [torch.arange(len(data))]
        self.per_stratum = math.ceil(batch_size / len(self.strata))
        self.seed = seed
        self._latest: dict[int, tuple[int, Tensor]] = {}  # saves shuffling every step

    def __call__(self, step: int) -> Tensor:
        """Return the row numbers of one step's batch."""
        parts = []
        for stratum, rows in enumerate(self.strata):
            start, stop = step * self.per_stratum, (step + 1) * self.per_stratum
            while start < stop:
                epoch, offset = divmod(start, len(rows))
                parts.append(self._shuffled(stratum, epoch)[offset:][: stop - start])
                start += len(parts[-1])
        return torch.cat(parts)

    def _shuffled(self, stratum: int, epoch: int) -> Tensor:
        if stratum not in self._latest or self._latest[stratum][0] != epoch:
            rows = self.strata[stratum]
            rng = generator(self.seed, "pile", stratum, epoch)  # stored runs rest on it
            self._latest[stratum] = (
                epoch,
                rows[torch.randperm(len(rows), generator=rng)],
            )
        return self._latest[stratum][1]
