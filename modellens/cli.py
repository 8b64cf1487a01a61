"""The ``modellens`` command. PyTorch is imported only by commands that train."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import modellens as ml
from modellens._names import PROFILES

if TYPE_CHECKING:
    import pandas as pd


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    args = _parser().parse_args(argv)
    try:
        if args.csv is not None:
            _check_writable(args.csv)
        runs = args.run(args)
        _print(runs)
        if args.csv is not None:
            _write(runs, args.csv)
    except (ValueError, OSError, FloatingPointError) as error:
        print(f"modellens: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("modellens: interrupted", file=sys.stderr)
        return 130
    return 0


def _compare(args: argparse.Namespace) -> "pd.DataFrame":
    task = ml.data.load(args.dataset, profile=args.profile)
    return ml.compare(task, args.methods, seeds=args.seeds, device=args.device)


def _study(args: argparse.Namespace) -> "pd.DataFrame":
    return ml.studies.run(
        args.name, seeds=args.seeds, profile=args.profile, device=args.device
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="modellens",
        description="Find and mend a classifier's failures on subgroups.",
    )
    parser.add_argument("--version", action="version", version=ml.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = "train methods on a data set, and print their test accuracy"
    compare = commands.add_parser("compare", help=summary, description=summary)
    compare.set_defaults(run=_compare)
    compare.add_argument(
        "dataset", nargs="?", default="mnist-correlation", help="default: %(default)s"
    )
    compare.add_argument(
        "--methods",
        type=_names,
        default="erm,group-dro,camel",
        help="default: %(default)s. An unknown name lists the valid ones",
    )
    compare.add_argument("--seeds", type=_seeds, default="0", help="default: 0")

    summary = "repeat one of the studies whose results ship with the package"
    study = commands.add_parser("study", help=summary, description=summary)
    study.set_defaults(run=_study)
    study.add_argument("name", help="an unknown name lists the valid ones")
    study.add_argument("--seeds", type=_seeds, help="default: the study's own")

    for command in (compare, study):
        command.add_argument(
            "--profile", choices=PROFILES, default="quick", help="default: %(default)s"
        )
        command.add_argument("--device", help="cpu, cuda or mps; default: the fastest")
        command.add_argument(
            "--csv", type=Path, metavar="FILE", help="also write a row for every run"
        )
    return parser


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _seeds(text: str) -> list[int]:
    if not _names(text) or not all(seed.isdecimal() for seed in _names(text)):
        raise argparse.ArgumentTypeError(f"give numbers such as 0,1,2, not {text!r}")
    return list(dict.fromkeys(map(int, _names(text))))


def _print(runs: "pd.DataFrame") -> None:
    first = runs.iloc[0]
    print(
        f"{first['dataset']} ({', '.join(runs['data'].unique())}), {first['profile']} "
        f"profile: accuracy on the {first['split']} split, in percent\n"
    )
    by = ["method", "translator", "supervision", "selection"]
    table = ml.results.summarise(runs, by=by)
    table["seconds"] = (
        runs.groupby(by, sort=False)["seconds"].mean().round().astype(int)
    )
    print(table.reset_index().to_string(index=False))


def _check_writable(path: Path) -> None:
    """Find out before training, not after."""
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise OSError(f"Cannot write {path}: give a file in a folder that exists.")


def _write(runs: "pd.DataFrame", path: Path) -> None:
    """Replace the file in one move, so that a failure leaves an older one whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        runs.to_csv(partial, index=False, float_format="%.6g")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
