"""Image files, decoded once into an 8-bit cache that is mapped into memory."""

import hashlib
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any
from weakref import WeakValueDictionary

import numpy as np
import PIL
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from modellens._files import PathLike, replacing
from modellens._labels import listed
from modellens._names import check_name
from modellens._runtime import progress
from modellens.data import downloads
from modellens.data.inputs import Inputs

MOST_PIXELS = 170_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")
#: Raise this when `decode` changes, so that older caches go unused.
DECODER = 1
CHUNK = 256

Size = int | tuple[int, int]


class MappedStore:
    """Rows of bytes in a file. The system pages them in and out as it sees fit."""

    on_disk = True

    def __init__(self, file: Path | IO[bytes], shape: Sequence[int]) -> None:
        self.file = file
        self.derived: dict[object, Any] = {}
        self.array = np.memmap(file, np.uint8, "r", shape=tuple(shape))

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(self.array.take(rows.numpy(), 0).view(np.ndarray))

    def __reduce__(self) -> tuple[Any, ...]:
        """Send another process the file's name, and not its content."""
        if isinstance(self.file, Path):
            return MappedStore, (self.file, self.array.shape)
        return torch.tensor, (np.asarray(self.array),)


#: The caches in use. Two tasks on the same files share what is derived from them.
_OPEN: WeakValueDictionary[Path, MappedStore] = WeakValueDictionary()


def read_images(paths: Iterable[PathLike], size: Size, channels: int = 3) -> Inputs:
    """Return image files as inputs for `GroupedData`, resized without cropping.

    They are decoded once, into the cache folder, and anew if a file changes.
    Photographs are turned upright, and transparent parts become white. If some files
    cannot be read, one error names them.

    Args:
        paths: The files.
        size: The side of a square, or a height and a width.
        channels: 3 for colour, or 1 for grey.
    """
    files = [Path(path) for path in paths]
    shape = image_shape(size, channels)
    key = hashlib.sha256(repr((DECODER, PIL.__version__, shape)).encode())
    for file in files:
        key.update(repr((str(file.absolute()), _stamp(file))).encode())
    cache = downloads.cache_folder() / "images" / f"{key.hexdigest()[:32]}.u8"
    if not cache.exists() or cache.stat().st_size != len(files) * np.prod(shape):
        with replacing(cache) as output:
            for chunk in decode_all(files, shape):
                output.write(chunk.tobytes())
    return Inputs(_OPEN.setdefault(cache, MappedStore(cache, (len(files), *shape))))


def spill(batches: Iterable[Tensor]) -> Inputs:
    """Keep images in [0, 1] as bytes, in a file that vanishes with its last user."""
    folder = downloads.cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        rows = 0
        for batch in batches:
            file.write((255 * batch.clamp(0, 1)).round().byte().numpy().tobytes())
            rows += len(batch)
        file.flush()
        return Inputs(MappedStore(file, (rows, *batch.shape[1:])))


def image_shape(size: Size, channels: int) -> tuple[int, int, int]:
    """Check a size and a number of channels, and return the shape of one image."""
    check_name("number of channels", channels, (1, 3))
    height, width = (size, size) if isinstance(size, int) else size
    if not 0 < min(height, width) <= max(height, width) <= 1024:
        raise ValueError(f"size must be from 1 to 1024 pixels, not {size}.")
    return channels, height, width


def decode_all(files: Sequence[Path], shape: Sequence[int]) -> Iterator[NDArray[Any]]:
    """Yield the files' pixels a chunk at a time, and then name any that failed."""
    if not files:
        raise ValueError("There are no images to read.")
    failures = []

    def attempt(file: Path) -> NDArray[np.uint8]:
        try:
            return decode(file, shape)
        except Exception as error:  # Pillow's decoders raise nearly every kind
            failures.append(f"{file} ({_reason(error)})")
            return np.zeros(shape, np.uint8)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for start in progress(range(0, len(files), CHUNK), "Decoding images"):
            with warnings.catch_warnings(action="ignore"):  # of size, and odd metadata
                chunk = np.stack(list(pool.map(attempt, files[start : start + CHUNK])))
            yield chunk
    if failures:
        raise ValueError(f"Cannot read {listed(sorted(failures))}.")


def decode(file: Path, shape: Sequence[int]) -> NDArray[np.uint8]:
    """Return one image as bytes of this shape: channels, height and width."""
    channels, height, width = shape
    with Image.open(file, formats=FORMATS) as opened:
        if opened.width * opened.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        opened.draft(None, (2 * max(shape),) * 2)  # a large JPEG need not be read whole
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith(("I", "F")):  # which `convert` would clip, and not scale
        values = np.asarray(image) / (1 if image.mode == "F" else 65535)
        if not 0 <= values.min() <= values.max() <= 1:
            raise ValueError("its values have no known range")
        image = Image.fromarray((255 * values).round().astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image.convert("RGB" if channels == 3 else "L")
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def _stamp(file: Path) -> tuple[int, ...]:
    try:
        status = file.stat()
    except (OSError, ValueError):
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _reason(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"more than {MOST_PIXELS // 10**6} million pixels"
    if isinstance(error, PIL.UnidentifiedImageError):
        return "not an image"
    return getattr(error, "strerror", None) or str(error)
