"""Results that ship with the package: the papers' figures, and this project's runs.

Each of the project's files comes from one study in `modellens.studies`, and every row
records the command and the hardware that produced it.
"""

from collections.abc import Sequence
from importlib.resources import files

import pandas as pd

from modellens._names import check_name, look_up

__all__ = ["load", "published", "summarise"]

PAPERS = {"camel": "arXiv:2008.06775", "tofu": "arXiv:2106.07847"}
FOLDER = files(__package__)


def load(study: str) -> pd.DataFrame:
    """Return the stored runs of a study, in the form that `compare` returns."""
    stored = sorted(f.name[:-4] for f in FOLDER.iterdir() if f.name.endswith(".csv"))
    check_name("study", study, [name for name in stored if name != "published"])
    return _read(study)


def published(paper: str, table: int | str | None = None) -> pd.DataFrame:
    """Return the figures of a paper ("camel" or "tofu"), or of one of its tables.

    There is a row a figure, in the paper's own names and units: accuracies are in
    percent.
    """
    figures = _read("published").astype({"table": str})
    figures = figures[figures["paper"] == look_up("paper", paper, PAPERS)]
    if table is not None:
        check_name("table", str(table), figures["table"].unique().tolist())
        figures = figures[figures["table"] == str(table)]
    return figures.reset_index(drop=True)


def summarise(
    runs: pd.DataFrame,
    figures: Sequence[str] = ("worst", "average", "balanced"),
    *,
    by: Sequence[str] = ("method", "translator"),
) -> pd.DataFrame:
    """Return the means over seeds, in percent, for people to read.

    With several seeds, the first figure comes with its standard deviation. A run's
    worst group is found first, and the mean taken after.
    """
    groups = runs.groupby(list(by), sort=False)
    table = 100 * groups[list(figures)].mean()
    if groups.size().max() > 1:
        table.insert(1, "sd", 100 * groups[figures[0]].std())
    return table.round(1).assign(seeds=groups.size())


def _read(name: str) -> pd.DataFrame:
    with (FOLDER / f"{name}.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file)
