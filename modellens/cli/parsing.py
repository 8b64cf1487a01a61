"""How options are read: their values, their repeats and their errors."""

import argparse
import ast
import sys
from contextlib import suppress
from typing import Any, NoReturn

Arguments = argparse.Namespace


class _Store(argparse.Action):
    """Stores an option. If it is repeated, lists add up and other values must agree."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: Arguments, value: Any, *_: Any
    ) -> None:
        """Keep one occurrence of the option."""
        given = vars(args).setdefault("given", {})
        before = given.get(self.dest, value)
        if isinstance(before, list) and isinstance(value, list):
            value = list(dict.fromkeys(before + value))
        elif before != value:
            problem = f"takes one value, but was given {before} and {value}"
            raise argparse.ArgumentError(self, problem)
        given[self.dest] = value
        setattr(args, self.dest, value)


class Several(argparse.Action):
    """Stores a value, or the list of them if the option is repeated."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: Arguments, value: Any, *_: Any
    ) -> None:
        """Keep one occurrence of the option."""
        given = vars(args).setdefault("given", {}).setdefault(self.dest, [])
        given.append(value)
        setattr(args, self.dest, given if len(given) > 1 else value)


class Parser(argparse.ArgumentParser):
    """Drops no repeated option, and fails in one line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Store)

    def error(self, message: str) -> NoReturn:
        """Say what is wrong with the arguments, and exit with status 2."""
        say(f"{message} (see {self.prog} --help)")
        self.exit(2)


def say(message: str) -> None:
    """Print one line to standard error."""
    print(
        "modellens:",
        *filter(None, map(str.strip, message.splitlines())),
        file=sys.stderr,
    )


def names(text: str) -> list[str]:
    """Read names that commas separate."""
    return [name.strip() for name in text.split(",") if name.strip()]


def devices(text: str) -> str | list[str]:
    """Read one device, or a list of several."""
    return names(text) if "," in text else text


def seeds(text: str) -> list[int]:
    """Read distinct whole numbers."""
    if not names(text) or not all(seed.isdecimal() for seed in names(text)):
        raise argparse.ArgumentTypeError(f"give numbers such as 0,1,2, not {text!r}")
    return list(dict.fromkeys(map(int, names(text))))


def fraction(text: str) -> float:
    """Read a number from 0 to 1. A percentage is refused, since no model reaches 80."""
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"give a fraction such as 0.8, not {text!r}")


def grid(text: str) -> tuple[str, list[object]]:
    """Read an argument's name, and the values to try for it."""

    def literal(word: str) -> object:
        try:
            return ast.literal_eval(word)
        except (ValueError, SyntaxError):
            return word

    name, _, values = text.partition("=")
    if not name.strip() or not names(values):
        raise argparse.ArgumentTypeError(f"give such as lr=0.01,0.1, not {text!r}")
    return name.strip().replace("-", "_"), list(map(literal, names(values)))
