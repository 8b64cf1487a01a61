"""The ``modellens`` command. PyTorch is imported only by commands that train."""

import argparse
import ast
import io
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import modellens as ml
from modellens._names import PROFILES, SMOKE

if TYPE_CHECKING:
    import pandas as pd

Arguments = argparse.Namespace
#: How PyTorch, the system and C++ say that an allocation failed.
NO_MEMORY = ("out of memory", "allocate memory", "not enough memory", "bad_alloc")


class _Store(argparse.Action):
    """Stores an option. If it is repeated, lists add up and other values must agree."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: Arguments, value: Any, *_: Any
    ) -> None:
        given = vars(args).setdefault("given", {})
        before = given.get(self.dest, value)
        if isinstance(before, list) and isinstance(value, list):
            value = list(dict.fromkeys(before + value))
        elif before != value:
            problem = f"takes one value, but was given {before} and {value}"
            raise argparse.ArgumentError(self, problem)
        given[self.dest] = value
        setattr(args, self.dest, value)


class _Several(argparse.Action):
    """Stores a value, or the list of them if the option is repeated."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: Arguments, value: Any, *_: Any
    ) -> None:
        given = vars(args).setdefault("given", {}).setdefault(self.dest, [])
        given.append(value)
        setattr(args, self.dest, given if len(given) > 1 else value)


class _Parser(argparse.ArgumentParser):
    """Drops no repeated option, and fails in one line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Store)

    def error(self, message: str) -> NoReturn:
        _say(f"{message} (see {self.prog} --help)")
        self.exit(2)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # whose encoding may lack some letters
            stream.reconfigure(errors="backslashreplace")
    args = parser().parse_args(argv)
    say_once = cache(_say)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say_once(str(message))
            args.run(args)
    except Exception as error:
        if sys.flags.dev_mode:  # python -X dev -m modellens shows the traceback
            raise
        _say(_cause(error))
        return 1
    except KeyboardInterrupt:
        _say("interrupted")
        return 130
    return 0


def parser() -> argparse.ArgumentParser:
    """Build the parser of every command."""
    top = _Parser(
        prog="modellens",
        description="Find and mend a classifier's failures on subgroups.",
    )
    top.add_argument("--version", action="version", version=ml.__version__)
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[Arguments], None]) -> Callable[..., object]:
        name, summary = run.__name__.lstrip("_"), run.__doc__
        new = commands.add_parser(name, help=summary, description=summary)
        new.set_defaults(run=run)
        return new.add_argument

    audit, patch, compare, study = map(command, (_audit, _patch, _compare, _study))
    default = "default: %(default)s"

    audit("file", type=Path, help="a CSV file with a row for each example")
    for column in ("label", "prediction"):
        audit(f"--{column}", default=column, metavar="COLUMN", help=default)
    audit(
        "--subgroup",
        action=_Several,
        default="subgroup",
        metavar="COLUMN",
        help=f"repeat it for intersections; {default}",
    )
    audit(
        "--keep-missing",
        action="store_true",
        help="report rows without a subgroup as a subgroup of their own",
    )
    audit("--json", action="store_true", help="print fractions, as JSON")

    patch("file", type=Path, help="a CSV file of path, label, subgroup and maybe split")
    patch("--out", type=Path, required=True, metavar="DIR", help="where results go")
    patch("--size", type=int, metavar="PIXELS", help="default: the images' own, to 168")
    patch("--backbone", metavar="NAME", help="a model of timm's, such as resnet18")
    patch("--seed", type=int, default=0, help=default)
    patch("--profile", choices=("smoke", "quick"), default="quick", help=default)
    patch("--device", help="cpu, cuda or mps; default: the fastest")

    for add in (audit, patch):
        add("--encoding", metavar="NAME", help="the table's, such as cp1251 or gbk")

    compare("dataset", nargs="?", default="mnist-correlation", help=default)
    compare(
        "--methods",
        type=_names,
        default="erm,group-dro,camel",
        metavar="A,B",
        help=default,
    )
    compare("--seeds", type=_seeds, default="0", metavar="0,1,2", help=default)
    compare(
        "--grid",
        type=_values,
        action="append",
        default=[],
        metavar="NAME=A,B",
        help="values to try for an argument; may be repeated",
    )
    compare("--split", choices=("test", "val", "dev"), default="test", help=default)

    study("name", help="an unknown name lists the valid ones")
    study("--seeds", type=_seeds, metavar="0,1,2", help="default: the study's own")

    for add in (compare, study):
        add("--profile", choices=PROFILES, default="quick", help=default)
        add("--device", type=_devices, help="cpu, cuda, mps, or several: cuda:0,cuda:1")
        add("--jobs", type=int, metavar="N", help="processes to use; -1 for all cores")
        add("--dask", metavar="ADDRESS", help="run on this Dask scheduler's workers")
        add(
            "--checkpoints", type=Path, metavar="DIR", help="keep runs here, and resume"
        )
        add("--csv", type=Path, metavar="FILE", help="also write a row for every run")
    return top


def _audit(args: Arguments) -> None:
    """Report accuracy by group, from a table of predictions."""
    names = ("label", "prediction", "subgroup", "keep_missing", "encoding")
    report = ml.audit(args.file, **{name: getattr(args, name) for name in names})
    if not args.json:
        print(report)
        return
    figures = {key: getattr(report, key) for key in ("worst", "average", "balanced")}
    rows = report.table.astype(object).where(report.table.notna(), None)
    print(json.dumps(figures | {"groups": rows.to_dict("records")}, indent=2))


def _patch(args: Arguments) -> None:
    """Train the baselines and CAMEL on your images, and save the best with a report."""
    from modellens.workflow.outcome import destination

    names = ("out", "size", "encoding", "backbone", "seed", "profile", "device")
    print(ml.patch(args.file, **{name: getattr(args, name) for name in names}))
    report = destination(args.out / "report.html", args.profile)
    print(f"\nThe report is {report}, beside the model.")


def _compare(args: Arguments) -> None:
    """Train methods on one of the book's tasks, and print their accuracy."""
    grid: dict[str, list[object]] = {}
    for name, values in args.grid:
        known = grid.setdefault(name, [])
        known.extend(value for value in values if value not in known)
    with _sweeping(args) as options:
        task = ml.data.load(args.dataset, profile=args.profile)
        runs = ml.compare(
            task, args.methods, seeds=args.seeds, grid=grid, split=args.split, **options
        )
    _present(runs, args.csv, list(grid))


def _study(args: Arguments) -> None:
    """Repeat one of the studies whose results ship with the package."""
    with _sweeping(args) as options:
        runs = ml.studies.run(
            args.name, seeds=args.seeds, profile=args.profile, **options
        )
    columns = list(runs.columns)
    notes = columns[columns.index("recipe") + 1 : columns.index("command")]
    _present(runs, args.csv, ["dataset"] * (runs["dataset"].nunique() > 1) + notes)


@contextmanager
def _sweeping(args: Arguments) -> Iterator[dict[str, Any]]:
    """Check what can be checked before training, and yield a sweep's options."""
    if args.csv and (args.csv.is_dir() or not os.access(args.csv.parent, os.W_OK)):
        raise OSError(f"Cannot write {args.csv}: give a file in a folder that exists.")
    smoke = args.csv and args.profile == "smoke"
    if smoke and ml.results.profiles_in(args.csv) - {"smoke"}:
        raise OSError(f"{args.csv} holds real results. Give a smoke run another file.")
    options = {
        "device": args.device,
        "jobs": args.jobs,
        "checkpoints": args.checkpoints,
    }
    if args.dask is None:
        yield options
        return
    if args.jobs not in (None, -1):
        raise ValueError("--jobs has no effect with --dask, which uses every worker.")
    import joblib

    try:
        from distributed import Client
    except ImportError:
        raise OSError("--dask needs Dask: pip install distributed") from None
    with Client(args.dask), joblib.parallel_config("dask"):
        yield options


def _present(runs: "pd.DataFrame", csv: Path | None, varied: Sequence[str]) -> None:
    """Write and print a sweep's runs, and only then complain of any that failed."""
    if csv is not None:
        ml.results.write(runs, csv)
    done, first = runs.dropna(subset="worst"), runs.iloc[0]
    print(
        f"{', '.join(runs['dataset'].unique())} ({', '.join(runs['data'].unique())}), "
        f"{first['profile']} profile: accuracy on the {first['split']} split, in %\n"
    )
    by = [*dict.fromkeys(["method", "translator", *varied, "supervision", "selection"])]
    done = done.assign(**{name: done[name].astype("string").fillna("") for name in by})
    table = ml.results.summarise(done, by=by)
    seconds = done.groupby(by, sort=False)["seconds"].mean().round().astype(int)
    print(table.assign(seconds=seconds).reset_index().to_string(index=False))
    if first["profile"] == "smoke":
        print(f"\n{SMOKE}")
    if len(done) < len(runs):
        raise ValueError(f"{len(runs) - len(done)} of {len(runs)} runs failed.")


def _cause(error: Exception) -> str:
    """Describe an error. One that the package did not foresee also gives its type."""
    text = str(error)
    if isinstance(error, MemoryError) or any(words in text for words in NO_MEMORY):
        return "out of memory. Use less data, a smaller --size or fewer --jobs."
    if text and isinstance(error, ValueError | OSError | FloatingPointError):
        return text
    return f"{type(error).__name__}: {text}"


def _say(message: str) -> None:
    print(
        "modellens:",
        *filter(None, map(str.strip, message.splitlines())),
        file=sys.stderr,
    )


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _devices(text: str) -> str | list[str]:
    return _names(text) if "," in text else text


def _seeds(text: str) -> list[int]:
    if not _names(text) or not all(seed.isdecimal() for seed in _names(text)):
        raise argparse.ArgumentTypeError(f"give numbers such as 0,1,2, not {text!r}")
    return list(dict.fromkeys(map(int, _names(text))))


def _values(text: str) -> tuple[str, list[object]]:
    def literal(word: str) -> object:
        try:
            return ast.literal_eval(word)
        except (ValueError, SyntaxError):
            return word

    name, _, values = text.partition("=")
    if not name.strip() or not _names(values):
        raise argparse.ArgumentTypeError(f"give such as lr=0.01,0.1, not {text!r}")
    return name.strip().replace("-", "_"), list(map(literal, _names(values)))
