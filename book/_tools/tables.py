"""Rewrite what is generated: tables, diagrams, and the interactive figure's runs.

python -m book._tools.tables
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import modellens as ml
import pandas as pd
from book._tools import reproduction
from book._tools.diagrams import DIAGRAMS, draw
from book._tools.execute import ROOT
from book._tools.pages import Rows, fill
from modellens import cli
from modellens.benchmarks.transfer import TABLE_2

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


def groups() -> Rows:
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


def transfer() -> Rows:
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


def studies() -> Rows:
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


def photographs() -> Rows:
    """The worst group on each set of photographs, and the probe of the lesions."""
    birds, lesions, faces = map(
        ml.results.load, ("waterbirds", "skin-lesions", "celeba")
    )
    lesions = lesions[lesions["selection"] == "worst-group"]
    columns = {
        "Birds, DINOv2": (birds[birds["backbone"] == "dinov2-small"], "worst"),
        "Birds, ResNet-18": (birds[birds["backbone"] == "resnet18"], "worst"),
        "Faces": (faces.replace({"method": {"camel": "camel-cyclegan"}}), "worst"),
        "Cancers caught": (lesions, "sensitivity"),
        "With a patch": (lesions, "pasted"),
    }
    rows = []
    for name in birds["method"].unique():
        row = {"Method": f"`{name}`"}
        for column, (runs, figure) in columns.items():
            scores = runs.loc[runs["method"] == name, figure]
            row[column] = with_spread(scores) if len(scores) else ""
        rows.append(row)
    return rows


def real_patches() -> Rows:
    """The probe on real patches, over the four folds."""
    columns = {
        "sensitivity": "Cancers caught",
        "pasted": "With a patch",
        "pasted_specificity": "Benign lesions passed, with a patch",
        "plain_auroc": "AUROC without patches",
    }
    runs = ml.results.load("isic").query("selection == 'worst-group'")
    return [
        {"Method": f"`{name}`"} | {v: with_spread(each[k]) for k, v in columns.items()}
        for name, each in runs.groupby("method", sort=False)
    ]


def highlights() -> Rows:
    """One line for each main result, for the README."""
    load = ml.results.load
    colours = load("colored-mnist").query("dataset == 'colored-mnist-odd-even'")
    birds = load("waterbirds").query("backbone == 'dinov2-small'")
    lesions = load("isic").query("selection == 'worst-group'")
    lesions = lesions.eval("lost = sensitivity - pasted")
    unlabelled = load("zigzag-transfer")

    def row(task: str, runs: pd.DataFrame, figure: str, best: str) -> dict[str, str]:
        scores = {name: with_spread(v) for name, v in runs.groupby("method")[figure]}
        names = {"worst": "worst group", "lost": "sensitivity lost to it"}
        return {
            "Task": task,
            "In %": names.get(figure, figure),
            "ERM": scores["erm"],
            "GroupDRO": scores.get("group-dro", ""),
            "This book": f"{scores[best]} (`{best}`)",
        }

    return [
        row("Digits with a zigzag", load("mnist-correlation"), "worst", "camel"),
        row("The same, with no subgroup labels", unlabelled, "worst", "tofu-camel"),
        row("Coloured digits, with none (at most 75)", colours, "average", "tofu"),
        row("A sample of Waterbirds", birds, "worst", "camel"),
        row("Skin cancers beside a real patch", lesions, "lost", "camel-region"),
    ]


def options(command: str) -> Rows:
    """A command's arguments, from its parser."""
    commands: Any = cli.parser()._actions[-1].choices
    rows = []
    for action in commands[command]._actions[1:]:
        if action.help == argparse.SUPPRESS:
            continue
        value = "|".join(action.choices or []) or action.metavar or action.dest.upper()
        usage = " ".join([*action.option_strings, *[value] * (action.nargs != 0)])
        usage += "..." * (action.nargs == "+")
        usage, meaning = usage.replace("|", "\\|"), action.help % vars(action)
        rows.append({"Argument": f"`{usage}`", "Meaning": meaning})
    return rows


def explorer() -> str:
    """The runs behind the interactive figure, as a script that loads offline."""
    runs = ml.results.load("correlation")
    levels = []
    for correlation, level in runs.groupby("correlation"):
        methods = [
            {
                "name": name,
                "colour": ml.plots.colour(name),
                "seeds": (100 * each[[f"accuracy {g}" for g in GROUPS]])
                .round(1)
                .to_numpy()
                .tolist(),
            }
            for name, each in level.groupby("method", sort=False)
        ]
        rare = int(level["smallest_group"].iloc[0])
        levels.append({"correlation": correlation, "rare": rare, "methods": methods})
    runs_as_text = json.dumps({"groups": GROUPS, "levels": levels})
    return f"// Written by book/_tools/tables.py.\nconst EXPLORER = {runs_as_text};\n"


TABLES: dict[str, Callable[..., Rows]] = {
    **{
        each.__name__: each
        for each in (highlights, groups, transfer, photographs, real_patches, studies)
    },
    **{
        name: partial(options, name)
        for name in ("audit", "patch", "predict", "export", "compare", "study")
    },
}


def generated() -> dict[Path, str]:
    """Return what every file that is wholly or partly generated should hold."""
    static, reference = ROOT / "book/_static", ROOT / "book/reference"
    pages = [ROOT / "README.md", reference / "results.md", reference / "commands.md"]
    page = reference / "reproduction.md"
    return {
        **{path: fill(path.read_text("utf-8"), TABLES) for path in pages},
        page: reproduction.refreshed(page.read_text("utf-8")),
        static / "explorer-runs.js": explorer(),
        **{static / f"diagrams/{k}.svg": draw(v) for k, v in DIAGRAMS.items()},
        # The chapters take theirs from the package, since a notebook may be alone.
        **{
            ROOT / f"modellens/diagrams/{k}.svg": draw(DIAGRAMS[k])
            for k in ("camel", "tofu")
        },
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")
