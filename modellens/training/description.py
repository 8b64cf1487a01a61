"""A run's arguments as text, by which its checkpoints and its result are found again.

The text is part of the stored format. It uses the names that version 1 of that format
used, and leaves out an argument that was added since while it has its default. So a
release may rename and add arguments, and work that an earlier one began still resumes.
"""

import inspect
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from importlib.resources import files
from typing import Any

from torch import nn

from modellens._arguments import arguments_of, defaults_of, is_instance_of_dataclass
from modellens._digests import digest
from modellens.data import GroupedData

#: The arguments that each of the package's classes had in version 1. It never changes.
VERSION_1: dict[str, str] = json.loads(
    (files(__package__) / "version_1.json").read_text()
)


def describe(thing: Any, name: str = "") -> dict[str, str]:
    """Flatten a run's arguments into text, with fingerprints for data and weights."""
    own = _stored_name(type(thing), type(thing).__name__)
    parts: dict[Any, Any] = {}
    if isinstance(thing, GroupedData):
        names = f"{thing.class_names} in subgroups {thing.subgroup_names}"
        own = f"{len(thing)} examples of {names}, with fingerprint {thing.fingerprint}"
    elif isinstance(thing, nn.Module) and hasattr(thing, "arguments"):  # a translator
        parts = stored_arguments(thing) | {"weights": digest(thing.state_dict())}
    elif isinstance(thing, nn.Module):
        layers = tuple((type(m).__name__, m.extra_repr()) for m in thing.modules())
        own = f"a {own} with fingerprint {digest(layers, thing.state_dict())}"
    elif is_instance_of_dataclass(thing):
        parts = stored_arguments(thing)
    elif isinstance(thing, Mapping):
        parts = dict(thing)
    elif isinstance(thing, list | tuple):
        own, parts = f"{len(thing)} long", dict(enumerate(thing))
    elif isinstance(thing, partial):
        parts = {"function": thing.func, "arguments": thing.args, **thing.keywords}
    else:
        own = getattr(thing, "__qualname__", None) or repr(thing)
    described = {name: own} if name else {}
    for key, part in parts.items():
        described |= describe(part, f"{name}.{key}".lstrip("."))
    return described


def stored_arguments(thing: Any) -> dict[str, Any]:
    """Return the arguments that identify a stored dataclass or translator.

    The device is not among them, and so neither are the settings that fit a run to it.
    """
    thing = thing._on_any_device() if hasattr(thing, "_on_any_device") else thing
    cls, values = type(thing), arguments_of(thing)
    if is_dataclass(thing):  # with the fields that its constructor does not take
        values = {f.name: getattr(thing, f.name) for f in fields(thing)}
    for name in _added_since_version_1(cls) & values.keys():
        notes = is_dataclass(thing) and not cls.__dataclass_fields__[name].compare
        if notes or repr(values[name]) == repr(defaults_of(thing).get(name, ...)):
            del values[name]
    return {_stored_name(cls, name): value for name, value in values.items()}


def _added_since_version_1(cls: type) -> set[str]:
    """Name the arguments that the package has added. A user's own all count."""
    for base in cls.__mro__:
        if base.__module__.startswith("modellens."):
            first = VERSION_1.get(_stored_name(base, base.__name__), "").split()
            now = inspect.signature(base).parameters
            return {name for name in now if _stored_name(base, name) not in first}
    return set()


def _stored_name(cls: type, name: str) -> str:
    former: dict[str, str] = getattr(cls, "former_names", {})
    return former.get(name, name)
