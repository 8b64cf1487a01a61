"""A task from a user's own table of image files, or from data that has no splits."""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from modellens._digests import digest
from modellens._files import PathLike
from modellens._labels import listed
from modellens._runtime import generator
from modellens.data.grouped import GroupedData
from modellens.data.images import Size, read_images
from modellens.data.inputs import Inputs
from modellens.data.pixels import FORMATS
from modellens.data.task import Task
from modellens.tables import decode, read_table, refuse
from modellens.tables.reading import read_frame
from modellens.tables.spelling import tidy, warn_of_case

SPLITS = {
    **dict.fromkeys(["train", "training", "0"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "1"], "val"),
    **dict.fromkeys(["test", "testing", "2"], "test"),
}
#: The share of each group that validation and the test get, where they are not given.
HELD_OUT = 0.2
#: Images are reduced to this size, unless another is asked for.
LARGEST = 168


def from_table(
    file: PathLike | pd.DataFrame,
    *,
    size: Size | None = None,
    seed: int = 0,
    encoding: str | None = None,
) -> Task:
    """Build a task from a CSV file with the columns path, label and subgroup.

    A path is absolute, or relative to the file. An optional column, split, says train,
    val or test, or 0, 1 or 2 as in Waterbirds and CelebA. `split_by_group` makes
    whichever of the last two is absent.

    Args:
        file: The table. A DataFrame's paths are relative to the working folder.
        size: What to resize the images to. By default, a square of their usual side,
            from 20 to 168 pixels.
        seed: Chooses the splits.
        encoding: The table's encoding, such as "cp1251". By default it is UTF-8, UTF-16
            or Windows-1252.

    Returns:
        A task whose splits have each image's ``path`` among their attributes.
    """
    columns = ["path", "label", "subgroup"]
    if isinstance(file, pd.DataFrame):
        table, folder = read_frame(file, columns, ["split"], encoding), Path()
        file = Path("DataFrame")  # which is what errors call it
    else:
        file, folder = Path(file), Path(file).parent
        table = read_table(
            file, columns, ["split"], verbatim=["path"], encoding=encoding
        )
        for name in ("label", "subgroup"):
            warn_of_case(table[name])
    split = _splits(file, table["split"].map(str)) if "split" in table else None
    table["path"] = [_existing(folder, str(name)) for name in table["path"]]
    paths = [folder / name for name in table["path"]]
    repeated = pd.Series([path.resolve() for path in paths], table.index).duplicated()
    refuse(file, table["path"], repeated, "names an image for the second time")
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
    test the one after. Test or validation images that are copies of training images
    get a warning, since they make a model look better than it is.

    Args:
        data: The examples to train on, and to take the absent splits from.
        val: A validation split. Its classes and columns are matched by name.
        test: A test split, which is matched likewise.
        seed: Chooses the examples that are held out.

    Returns:
        A task with training, validation and test splits.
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
    _check_classes(task, given=splits.keys() - absent)
    copies_of_training(task)
    return task


def copies_of_training(task: Task) -> list[str]:
    """Describe held-out images that equal a training image, pixel for pixel.

    For the test split, validation images count too, since they choose the model. The
    first call for a task also gives each note as a warning.
    """
    train, held = task.train.x, {"val": task.val, "test": task.test}
    if not train.fixed or train.kind != "images":
        return []  # a Dataset may distort its items, and features may agree by chance

    def digests(x: Inputs) -> list[str]:
        parts = torch.arange(len(x)).split(x.batch_size)
        return [digest(image) for rows in parts for image in x[rows]]

    key = ("copies", train, task.val.x, task.test.x)
    if key not in train.derived:
        seen, notes = set(digests(train)), []
        for name, split in held.items():
            found = digests(split.x)
            if len(rows := np.flatnonzero([each in seen for each in found])):
                paths = split.attributes.get("path")
                which = f"rows {listed(rows)}" if paths is None else listed(paths[rows])
                notes.append(
                    f"{len(rows)} of the {len(split)} {name} images are identical to "
                    f"one used in training, so their accuracy is too high: {which}."
                )
                warnings.warn(notes[-1], stacklevel=3)
            seen.update(found)
        train.derived[key] = notes
    return list(train.derived[key])


def _check_classes(task: Task, given: set[str]) -> None:
    """Refuse a split that lacks a class, or only warn if the user made it so."""
    if task.train.n_classes < 2:
        raise ValueError("A classifier needs at least two classes.")
    for name in ("train", "val", "test"):
        split: GroupedData = getattr(task, name)
        sizes = split.count_table().sum(axis=1)
        if lacking := [repr(c) for c in sizes.index[sizes == 0].tolist()]:
            message = f"The {name} split has no example of {listed(lacking)}"
            if name not in given or (sizes > 0).sum() < 2:
                raise ValueError(f"{message}.")
            warnings.warn(f"{message}, so its scores leave that out.", stacklevel=3)


def _splits(file: Path, cells: pd.Series) -> pd.Series:
    """Return "train", "val" or "test" for each row, unless the names are ambiguous."""
    split = decode(file, cells, SPLITS)
    names = {cell.casefold() for cell in cells.unique()}
    if any(map(str.isdecimal, names)) and names != {"0", "1", "2"}:
        raise ValueError(
            f"{file} has the splits {listed(sorted(names))}. Numbers are clear only as "
            "all of 0, 1 and 2, so write train, val or test."
        )
    if "dev" in names and names & {"val", "valid", "validation"}:
        raise ValueError(f"{file} has both dev and val rows. Give them one name.")
    return split


def _existing(folder: Path, name: str) -> str:
    """Return a file's name as typed, or tidied if only that exists.

    A table may have spaces around its cells, or the backslashes of Windows.
    """
    forms = [form for n in (name, tidy(name)) for form in (n, n.replace("\\", "/"))]
    return next((form for form in forms if os.path.exists(folder / form)), name)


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
