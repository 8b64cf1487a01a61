"""What each command does. The first line of its docstring is its help."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import modellens as ml
from modellens._names import SMOKE
from modellens.cli.parsing import Arguments

if TYPE_CHECKING:
    import pandas as pd


def audit(args: Arguments) -> None:
    """Report accuracy by group, from a table of predictions."""
    names = ("label", "prediction", "subgroup", "keep_missing", "encoding")
    report = ml.audit(args.file, **{name: getattr(args, name) for name in names})
    if not args.json:
        print(report)
        return
    figures = {key: getattr(report, key) for key in ("worst", "average", "balanced")}
    rows = report.table.astype(object).where(report.table.notna(), None)
    print(json.dumps(figures | {"groups": rows.to_dict("records")}, indent=2))


def patch(args: Arguments) -> None:
    """Train the baselines and CAMEL on your images, and save the best with a report."""
    from modellens.workflow.outcome import destination

    names = ("out", "size", "encoding", "backbone", "seed", "profile", "device")
    print(ml.patch(args.file, **{name: getattr(args, name) for name in names}))
    report = destination(args.out / "report.html", args.profile)
    print(f"\nThe report is {report}, beside the model.")


def compare(args: Arguments) -> None:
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


def study(args: Arguments) -> None:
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
