"""Rewrite the tables in the README and on the results page.

    python -m book._tools.tables

Each sits between ``<!-- table: NAME -->`` and ``<!-- end -->``.
"""

import re

import modellens as ml
import pandas as pd
from book._tools.execute import ROOT
from modellens.studies.transfer import TABLE_2

PAGES = [ROOT / "README.md", ROOT / "book/reference/results.md"]
#: The methods of the paper's Table 2, by the package's names.
PUBLISHED = {
    "erm": "ERM",
    "irm": "IRM",
    "cdat": "CDAT",
    "group-dro": "GDRO",
    "camel-cyclegan": "CAMEL",
}
#: What TOFU's paper calls its tasks.
SETTINGS = {
    "colored-mnist-odd-even": "odd->even",
    "colored-mnist-even-odd": "even->odd",
    "multi-source-mnist": "all_three_sources",
}
GROUPS = ["even/clean", "even/zigzag", "odd/clean", "odd/zigzag"]


def paper_figures(method: str) -> "pd.Series[float]":
    """Return a method's figures on digits, from Tables 2 and 3."""
    figures = ml.results.published("camel")
    figures = figures[
        figures["table"].isin(["2", "3"])
        & (figures["dataset"] == "MNIST-Correlation")
        & (figures["method"] == PUBLISHED[method])
    ]
    return figures.set_index("metric")["value"]


def with_spread(accuracies: "pd.Series[float]") -> str:
    """Format the mean and standard deviation over seeds, in percent."""
    return f"{100 * accuracies.mean():.1f} ± {100 * accuracies.std():.1f}"


def headline() -> list[dict[str, str]]:
    """The worst group of the main methods."""
    study = ml.results.load("mnist-correlation").groupby("method")
    rows = []
    for name in (
        "erm",
        "dfr",
        "balanced",
        "group-dro",
        "camel-cyclegan",
        "camel",
    ):
        runs = study.get_group(name)
        theirs = paper_figures(name)["robust_acc"] if name in PUBLISHED else ""
        rows.append(
            {
                "Method": f"`{name}`",
                "Translator": runs["translator"].iloc[0],
                "Worst group, %": with_spread(runs["worst"]),
                "The paper": str(theirs),
            }
        )
    return rows


def groups() -> list[dict[str, str]]:
    """Every group's accuracy for every method, above the paper's."""
    rows = []
    study = ml.results.load("mnist-correlation")
    for name, runs in study.groupby("method", sort=False):
        mean = runs.mean(numeric_only=True)
        translator = runs["translator"].iloc[0]
        note = "" if translator == "none" or translator in name else f" ({translator})"
        ours = {"Method": f"`{name}`{note}"}
        for group in GROUPS:
            ours[group.replace("/", " ")] = f"{100 * mean[f'accuracy {group}']:.1f}"
        ours["Average"] = f"{100 * mean['average']:.1f}"
        ours["Worst"] = with_spread(runs["worst"])
        ours["Information"] = f"{mean['information']:.2f}"
        rows.append(ours)
        if name in PUBLISHED:
            metrics = [f"acc_{group.replace('/', '_')}" for group in GROUPS]
            metrics += ["aggregate_acc", "robust_acc", "mi_estimate"]
            theirs = [f"*{value:.2f}*" for value in paper_figures(name)[metrics]]
            rows.append(dict(zip(ours, ["*paper*", *theirs], strict=True)))
    return rows


def transfer() -> list[dict[str, str]]:
    """TOFU and its main rivals on every pair of tasks, with the paper's figures."""
    names = ("colored-mnist", "multi-source", "reviews")
    runs = pd.concat(map(ml.results.load, names))
    runs = runs[runs["sources"].fillna("none").isin(["none", "S1 S2 S3"])]
    runs = runs[runs["clusters"] != 3]
    figures = ml.results.published("tofu").query(
        "metric == 'test_acc' and table != '6'"
    )
    theirs = figures.set_index(["setting", figures["method"].str.lower()])["value"]
    rows = []
    for dataset, part in runs.groupby("dataset", sort=False):
        row = {"Task": f"`{dataset}`"}
        for name in TABLE_2:
            published = theirs.get((SETTINGS.get(dataset), name.removesuffix("-pi")))
            ours = with_spread(part[part["method"] == name]["average"])
            row[f"`{name}`"] = ours if published is None else f"{ours} ({published})"
        rows.append(row)
    return rows


def without_labels() -> list[dict[str, str]]:
    """The main results that need no subgroup label."""
    rows = []
    for study, dataset, name, figure in (
        ("colored-mnist", "colored-mnist-odd-even", "tofu", "average"),
        ("reviews", "reviews-service-food", "tofu", "average"),
        ("zigzag-transfer", "zigzag-transfer", "tofu-camel", "worst"),
    ):
        runs = ml.results.load(study)
        scores = runs[runs["dataset"] == dataset].groupby("method")[figure]
        ours = with_spread(scores.get_group(name))
        rows.append(
            {
                "Task": f"`{dataset}`",
                "Accuracy, %": "worst group" if figure == "worst" else "average",
                "`erm`": with_spread(scores.get_group("erm")),
                "With a source task": f"{ours} (`{name}`)",
            }
        )
    return rows


def studies() -> list[dict[str, str]]:
    """What each stored study holds."""
    rows = []
    for name, study in ml.studies.STUDIES.items():
        runs = ml.results.load(name)
        rows.append(
            {
                "Name": f"`{name}`",
                "What it does": (study.trials.__doc__ or "").splitlines()[0],
                "Runs": str(len(runs)),
                "Minutes": f"{runs['seconds'].sum() / 60:.0f}",
                "Hardware": "; ".join(runs["hardware"].unique()),
            }
        )
    return rows


TABLES = {
    table.__name__: table
    for table in (headline, without_labels, groups, transfer, studies)
}


def refreshed(page: str) -> str:
    """Return a page's text with its tables made afresh."""

    def table(match: re.Match[str]) -> str:
        rows = TABLES[match[1]]()
        lines = [rows[0], ["---"] * len(rows[0]), *(r.values() for r in rows)]
        body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        return f"<!-- table: {match[1]} -->\n\n{body}\n<!-- end -->"

    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", table, page, flags=re.S)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(refreshed(path.read_text("utf-8")), "utf-8")
