"""XRM (Pezeshki et al., arXiv 2309.16748): twins whose mistakes define the groups."""

from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from modellens._runtime import Device, derive_seed
from modellens.data import GroupedData
from modellens.models import with_new_head
from modellens.objectives import TwinLoss
from modellens.training import Settings
from modellens.training.trainer import stage


def train_twins(
    model: nn.Module,
    data: GroupedData,
    settings: Settings,
    rates: Sequence[float],
    *,
    seed: int = 0,
    device: Device = None,
) -> list[nn.Module]:
    """Train XRM's twins at each learning rate, and keep those that flip most labels.

    Twins that flip every label of some class are kept only if all do.

    Source: Pezeshki et al., Discovering Environments with XRM, arXiv 2309.16748.

    Args:
        model: Each twin starts from its encoder, under a new head.
        data: The training data.
        settings: How to train the twins, apart from the learning rate.
        rates: The learning rates to try.
        seed: Sets all that is random.
        device: Where to compute. Default: a GPU if there is one.

    Returns:
        The two trained twins.
    """
    twins = nn.ModuleList(
        with_new_head(model, data.n_classes, derive_seed(seed, "twin", i), "XRM")
        for i in range(2)
    )

    def attempt(lr: float) -> tuple[tuple[bool, int], nn.Module]:
        objective = TwinLoss()
        trainer = stage(replace(settings, lr=lr), seed, device, "twins")
        trained = trainer.train(twins, data, objective).model
        labels = objective.labels.cpu()
        keeps_classes = len(labels.unique()) == len(data.y.unique())
        return (keeps_classes, int((labels != data.y).sum())), trained

    _, best = max(map(attempt, rates), key=lambda result: result[0])
    return list(best.children())
