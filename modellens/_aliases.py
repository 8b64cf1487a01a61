"""Keeping the names of earlier releases working after a rename."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type[Any])
Function = TypeVar("Function", bound=Callable[..., Any])


def former_keywords(**renamed: str) -> Callable[[Function], Function]:
    """Let a function take its arguments under their old names, as ``current="old"``."""

    def decorate(function: Any) -> Any:
        @wraps(function)
        def renaming(*args: Any, **keywords: Any) -> Any:
            for current, old in renamed.items():
                if old in keywords:
                    keywords[current] = keywords.pop(old)
            return function(*args, **keywords)

        vars(renaming)["former_names"] = renamed
        return renaming

    return decorate


def formerly(name: str | None = None, /, **arguments: str) -> Callable[[Class], Class]:
    """Let a class take and show its arguments under their old names too.

    Put it above ``@dataclass``. The old keyword wins when both are given, because
    ``dataclasses.replace(x, old=...)`` passes every current field along with it. A
    subclass with a constructor of its own, as every dataclass has, needs
    ``@formerly()`` to take the old keywords.

    Args:
        name: The class's old name, if that has changed. The module still has to bind
            it, with ``Old = New``.
        **arguments: The old name of each renamed argument, as ``current="old"``.

    Returns:
        A class decorator. It sets ``former_names``, which maps current names to old
        ones, so that files written under the old names can still be recognised.
    """

    def decorate(cls: Any) -> Any:
        renamed = getattr(cls, "_former_arguments", {}) | arguments

        def __init_subclass__(subclass: type[Any], /, **keywords: Any) -> None:
            # A default that is declared under the old name would be ignored silently.
            declared = vars(subclass).get("__annotations__", {})
            for current, old in arguments.items():
                if old in declared and old in vars(subclass):
                    declared[current] = declared.pop(old)
                    setattr(subclass, current, vars(subclass)[old])
                    delattr(subclass, old)
            super(cls, subclass).__init_subclass__(**keywords)

        cls.__init__ = former_keywords(**renamed)(cls.__init__)
        cls.__init_subclass__ = classmethod(__init_subclass__)
        cls._former_arguments = renamed
        cls.former_names = renamed | ({cls.__name__: name} if name else {})
        for current, old in arguments.items():
            setattr(cls, old, _alias(current))
        return cls

    return decorate


def _alias(current: str) -> property:
    return property(
        lambda self: getattr(self, current),
        lambda self, value: setattr(self, current, value),
        doc=f"The former name of ``{current}``.",
    )
