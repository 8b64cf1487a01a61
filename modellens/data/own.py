"""A task from a user's own table of image files, or from data that has no splits."""

from collections.abc import Hashable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from modellens._files import PathLike
from modellens._runtime import generator
from modellens.data.grouped import GroupedData
from modellens.data.images import FORMATS, Size, read_images
from modellens.data.task import Task
from modellens.tables import decode, read_table, refuse, warn_of_case

SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
#: The share of each group that validation and the test get, where they are not given.
HELD_OUT = 0.2
#: Images are reduced to this size, unless another is asked for.
LARGEST = 168


def from_table(file: PathLike, *, size: Size | None = None, seed: int = 0) -> Task:
    """Build a task from a CSV file with the columns path, label and subgroup.

    A path is absolute, or relative to the file. An optional column, split, says train,
    val or test. `split_by_group` makes whichever of the last two is absent.

    Args:
        file: The table.
        size: What to resize the images to. By default, a square of their usual side,
            from 20 to 168 pixels.
        seed: Chooses the splits.
    """
    file = Path(file)
    table = read_table(file, ["path", "label", "subgroup"], ["split"])
    split = decode(file, table["split"], SPLITS) if "split" in table else None
    paths = [_locate(file, name) for name in table["path"]]
    repeated = pd.Series([path.resolve() for path in paths], table.index).duplicated()
    refuse(file, table["path"], repeated, "names an image for the second time")
    for name in ("label", "subgroup"):
        warn_of_case(table[name])
    side, channels = _usual_form(paths)
    data = GroupedData(
        read_images(paths, side if size is None else size, channels),
        table["label"],
        table["subgroup"],
        attributes={"path": table["path"]},
    )
    if split is None:
        return split_by_group(data, seed=seed)
    train, val, test = (
        data[np.flatnonzero(split == name)] for name in ("train", "val", "test")
    )
    return split_by_group(train, val=val or None, test=test or None, seed=seed)


def split_by_group(
    data: GroupedData,
    *,
    val: GroupedData | None = None,
    test: GroupedData | None = None,
    seed: int = 0,
) -> Task:
    """Make a task, holding out a fifth of every group for each split not given.

    A group always keeps an example for training. Validation gets the next one, and the
    test the one after.
    """
    splits = {"val": val, "test": test}
    absent = [name for name, split in splits.items() if split is None]
    rng, held = generator(seed, "split"), torch.full((len(data),), -1)
    for rows in data.group_rows():
        size = max(1, round(HELD_OUT * len(rows)))
        spare = rows[torch.randperm(len(rows), generator=rng)][1:]
        for number in range(len(absent)):
            held[spare[number * size :][:size]] = number
    made = {name: data[held == number] for number, name in enumerate(absent)}
    task = Task(name="own-data", train=data[held < 0], **(splits | made))  # type: ignore[arg-type]
    _check(task)
    return task


def _check(task: Task) -> None:
    """Refuse splits on which training or choosing would mean nothing."""
    if task.train.n_classes < 2:
        raise ValueError("A classifier needs at least two classes.")
    for name in ("train", "val", "test"):
        split: GroupedData = getattr(task, name)
        sizes = split.count_table().sum(axis=1)
        lacking: list[Hashable] = [
            c for c in task.train.class_names if not sizes.get(c)
        ]
        if lacking:
            raise ValueError(f"The {name} split has no example of {lacking[0]!r}.")


def _locate(table: Path, name: str) -> Path:
    path = table.parent / name
    if "\\" in name and not path.exists():  # the table was written on Windows
        return table.parent / name.replace("\\", "/")
    return path


def _usual_form(paths: list[Path]) -> tuple[int, int]:
    """Return the side to resize to, and 1 channel if every image is grey, else 3."""
    sides, channels = [], 1
    for path in paths:
        try:
            with Image.open(path, formats=FORMATS) as image:  # only reads the header
                sides.append(min(image.size))
                if Image.getmodebase(image.mode) != "L":
                    channels = 3
        except Exception:  # `read_images` will name every such file at once
            continue
    return int(np.clip(np.median(sides or [0]), 20, LARGEST)), channels
