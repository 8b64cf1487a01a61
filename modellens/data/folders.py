"""The images in a user's folders."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image

from modellens._labels import listed
from modellens.data.pixels import FORMATS

#: What Windows and macOS leave in folders of pictures, beside hidden files.
LITTER = ("Thumbs.db", "desktop.ini", "__MACOSX")


def image_files(inputs: Iterable[Path]) -> list[Path]:
    """List these files, and the images at any depth of these folders, once each.

    A folder's other files get a warning, since they may be images in another format.
    """
    formats = Image.registered_extensions()
    images: list[Path] = []
    others: list[Path] = []
    for path in inputs:
        if not path.exists():
            raise FileNotFoundError(f"There is no file or folder {path}.")
        found = [] if path.is_dir() else [path]
        for file in _files(path) if path.is_dir() else ():
            readable = formats.get(file.suffix.lower()) in FORMATS
            (found if readable else others).append(file)
        if not found:
            raise ValueError(f"{path} holds no image in {', '.join(FORMATS)} format.")
        images += found
    if others:
        message = "These files are not named as images, and were left out: "
        warnings.warn(f"{message}{listed(others)}.", stacklevel=2)
    return list({os.path.abspath(image): image for image in images}.values())


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield a folder's files in order. Links are followed, unless they loop."""
    if folder.resolve() in above:
        return
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(".") and path.name not in LITTER:
            inside = (*above, folder.resolve())
            yield from _files(path, inside) if path.is_dir() else [path]
