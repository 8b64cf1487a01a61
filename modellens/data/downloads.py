"""Finding data that does not ship with the package, and fetching it if allowed."""

import os
import warnings
from pathlib import Path

from modellens._runtime import watched

with warnings.catch_warnings(action="ignore"):  # its bars complain without ipywidgets
    import pooch


def cache_folder() -> Path:
    """Return where downloads go."""
    return Path(pooch.os_cache("modellens"))


def data_folder() -> Path:
    """Return where users put data: ``MODELLENS_DATA``, or else the cache."""
    return Path(os.environ.get("MODELLENS_DATA") or cache_folder())


def fetch(name: str, url: str, checksum: str) -> Path:
    """Return a file under the data folder, or download it into the cache.

    The data folder is never written to. A file that fails its checksum is never used.
    """
    own, cached = data_folder() / name, cache_folder() / name
    algorithm, _, digest = checksum.partition(":")
    if own != cached and own.exists():
        if pooch.file_hash(str(own), algorithm) != digest:
            raise OSError(f"{own} fails its checksum. Replace it with {url}.")
        return own
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, checksum, cached.name, cached.parent, progressbar=watched())
    except (OSError, ValueError) as error:
        reason = "it failed its checksum" if isinstance(error, ValueError) else error
        raise OSError(
            f"Could not download {url}: {reason}. Try again, or save a copy as {own}."
        ) from None
    return cached
