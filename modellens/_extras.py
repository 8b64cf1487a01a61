"""Packages that only some features need, and that are not installed with the rest."""

from importlib.util import find_spec


def require(purpose: str, *packages: str) -> None:
    """Say in one line what to install, if any of these packages is absent."""
    if absent := [name for name in packages if find_spec(name) is None]:
        raise ImportError(f"To {purpose}, first run: pip install {' '.join(absent)}")
