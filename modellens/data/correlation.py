"""Even against odd digits, with a mark that gives the answer away in training."""

import math
from collections.abc import Mapping
from fractions import Fraction

import numpy as np
import torch
from torch import Tensor

from modellens._names import PROFILES, Profile, check_name
from modellens._runtime import generator
from modellens.data import mnist, overlays
from modellens.data.grouped import GroupedData
from modellens.data.task import Card, Task

CLASSES = ("even", "odd")
HELD_OUT_DIGITS = {"smoke": 200, "quick": 10_000, "paper": 10_000}


def mnist_correlation(
    *,
    correlation: float = 0.98,
    size: int | None = None,
    seed: int = 0,
    profile: Profile = "quick",
) -> Task:
    """Build MNIST-Correlation (Goel et al.): most odd digits carry a zigzag.

    The defaults give the paper's groups: 9900, 100, 100 and 9900 examples in both
    the training and the validation split. The test split shows every MNIST test
    digit with and without a zigzag. The development split does the same for up to
    10,000 training digits that the other splits leave unused.

    Args:
        correlation: Between being odd and carrying a zigzag, from -1 to 1.
        size: Training and validation examples together. Default: 40,000, or 2,000
            in the ``smoke`` profile.
        seed: Chooses the digits and their zigzags.
        profile: ``smoke`` shrinks every split.
    """
    check_name("profile", profile, PROFILES)
    if size is None:
        size = 2_000 if profile == "smoke" else 40_000
    if not -1 <= correlation <= 1:
        raise ValueError(f"correlation must lie in [-1, 1], not {correlation}.")
    majority = math.floor((1 + Fraction(str(correlation))) * size / 4)
    minority = size // 2 - majority
    is_benchmark = (correlation, size) == (0.98, 40_000) and profile != "smoke"
    card = Card(
        kind="benchmark" if is_benchmark else "stand-in",
        source=f"{mnist.CREDIT}, with the zigzag of MNIST-C (Mu and Gilmer).",
        terms=mnist.TERMS,
        parameters={"correlation": correlation, "size": size, "seed": seed},
    )
    counts = torch.tensor([[majority, minority], [minority, majority]]) // 2
    marks = {"zigzag": overlays.zigzags()}
    return _marked_digits("mnist-correlation", counts, marks, card, seed, profile)


def mnist_three_subgroups(*, seed: int = 0, profile: Profile = "quick") -> Task:
    """Build a task whose digits are clean, zigzagged or stamped with a box.

    Even digits are nearly all clean, and odd digits nearly all carry one of the two
    marks. Each of the three rare groups has 100 training examples. The task is this
    project's own, and its splits are built like those of `mnist_correlation`.
    """
    check_name("profile", profile, PROFILES)
    card = Card(
        kind="stand-in",
        source=f"{mnist.CREDIT}, with the zigzag of MNIST-C (Mu and Gilmer) or a box.",
        terms=mnist.TERMS,
        parameters={"seed": seed},
    )
    counts = torch.tensor([[9800, 100, 100], [100, 4950, 4950]])
    if profile == "smoke":
        counts //= 20
    marks = {"zigzag": overlays.zigzags(), "box": overlays.boxes()}
    return _marked_digits("mnist-three-subgroups", counts, marks, card, seed, profile)


def _marked_digits(
    name: str,
    counts: Tensor,
    marks: Mapping[str, Tensor],
    card: Card,
    seed: int,
    profile: Profile,
) -> Task:
    """Deal digits into a training and a validation split with the given counts."""
    rng = generator(seed, name)
    subgroups = ("clean", *marks)
    held_out = HELD_OUT_DIGITS[profile]

    def split(images: Tensor, digits: Tensor, z: Tensor | None = None) -> GroupedData:
        """Put each digit in its subgroup z, or without z, in every subgroup."""
        marked = [overlays.draw_over(images, forms, rng) for forms in marks.values()]
        versions = torch.stack([images, *marked], dim=1)  # (n, subgroups, 1, 28, 28)
        row = torch.arange(len(images))
        if z is None:
            row, z = torch.cartesian_prod(row, torch.arange(len(subgroups))).T
        return GroupedData(
            versions[row, z],
            np.take(CLASSES, digits[row].numpy() % 2),
            np.take(subgroups, z.numpy()),
            class_names=CLASSES,
            subgroup_names=subgroups,
            attributes={"digit": digits[row]},
            counterparts=versions[row],
        )

    images, digits = mnist.load_mnist("train")
    order = torch.randperm(len(digits), generator=rng)
    train, val, spare = [], [], []
    for parity, n in enumerate(counts.sum(1).tolist()):
        rows = order[digits[order] % 2 == parity]
        if not 0 < 2 * n < len(rows):
            raise ValueError("size must lie between 8 and 58,000: MNIST has no more.")
        train.append(rows[:n])
        val.append(rows[n : 2 * n])
        spare.append(rows[2 * n :][: held_out // 2])

    z = torch.cat([torch.repeat_interleave(sizes) for sizes in counts])
    train_rows, val_rows, dev_rows = map(torch.cat, (train, val, spare))
    test_images, test_digits = mnist.load_mnist("test")
    return Task(
        name=name,
        train=split(images[train_rows], digits[train_rows], z),
        val=split(images[val_rows], digits[val_rows], z),
        test=split(test_images[:held_out], test_digits[:held_out]),
        dev=split(images[dev_rows], digits[dev_rows]),
        card=card,
        profile=profile,
    )
