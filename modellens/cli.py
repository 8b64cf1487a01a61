"""The ``modellens`` command. PyTorch is imported only by commands that train."""

import argparse
import ast
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import modellens as ml
from modellens._names import PROFILES

if TYPE_CHECKING:
    import pandas as pd

Arguments = argparse.Namespace


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    args = parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _say
            args.run(args)
    except (ValueError, OSError, FloatingPointError, MemoryError) as error:
        _say(str(error) or "out of memory")
        return 1
    except KeyboardInterrupt:
        _say("interrupted")
        return 130
    return 0


def parser() -> argparse.ArgumentParser:
    """Build the parser of every command."""
    top = argparse.ArgumentParser(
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
    for column in ("label", "prediction", "subgroup"):
        audit(f"--{column}", default=column, metavar="COLUMN", help=default)
    audit("--json", action="store_true", help="print fractions, as JSON")

    patch("file", type=Path, help="a CSV file of path, label, subgroup and maybe split")
    patch("--out", type=Path, required=True, metavar="DIR", help="where results go")
    patch("--size", type=int, metavar="PIXELS", help="default: the images' own, to 168")
    patch("--backbone", metavar="NAME", help="a model of timm's, such as resnet18")
    patch("--seed", type=int, default=0, help=default)
    patch("--profile", choices=("smoke", "quick"), default="quick", help=default)
    patch("--device", help="cpu, cuda or mps; default: the fastest")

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
    report = ml.audit(
        args.file, label=args.label, prediction=args.prediction, subgroup=args.subgroup
    )
    if not args.json:
        print(report)
        return
    figures = {key: getattr(report, key) for key in ("worst", "average", "balanced")}
    rows = report.table.astype(object).where(report.table.notna(), None)
    print(json.dumps(figures | {"groups": rows.to_dict("records")}, indent=2))


def _patch(args: Arguments) -> None:
    """Train the baselines and CAMEL on your images, and save the best with a report."""
    names = ("out", "size", "backbone", "seed", "profile", "device")
    print(ml.patch(args.file, **{name: getattr(args, name) for name in names}))
    print(f"\nThe report is {args.out / 'report.html'}, beside the model.")


def _compare(args: Arguments) -> None:
    """Train methods on one of the book's tasks, and print their accuracy."""
    with _sweeping(args) as options:
        task, grid = ml.data.load(args.dataset, profile=args.profile), dict(args.grid)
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
    options = {
        "device": args.device,
        "jobs": args.jobs,
        "checkpoints": args.checkpoints,
    }
    if args.dask is None:
        yield options
        return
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
    if len(done) < len(runs):
        raise ValueError(f"{len(runs) - len(done)} of {len(runs)} runs failed.")


def _say(message: object, *_: object, **__: object) -> None:
    print(f"modellens: {message}", file=sys.stderr)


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
    if not _names(values):
        raise argparse.ArgumentTypeError(f"give such as lr=0.01,0.1, not {text!r}")
    return name.strip().replace("-", "_"), list(map(literal, _names(values)))
