"""The reproduction page: every result of the two papers, beside ours."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import modellens as ml
import pandas as pd
from book._tools.pages import Rows, fill

#: A figure on the benchmark is reproduced if it is this near the paper's: in points, or
#: for a figure from 0 to 1, in hundredths.
NEAR = 3.0


@dataclass(frozen=True)
class Result:
    """One of a paper's results, and where the same measurement is in our studies."""

    item: str
    what: str
    #: A query of the paper's figures. "{}" stands for a method's name there.
    theirs: str = ""
    study: str = ""
    #: A query of the study's runs, in the same form.
    ours: str = ""
    #: Each method's name in the paper, with ours.
    methods: Mapping[str, str] | None = None
    #: The column of the runs, or an expression in them.
    figure: str = "worst"
    #: The paper's figures are percentages unless this is 1.
    scale: float = 100
    #: Whether our study is on other data than the paper's, whatever its own card says.
    elsewhere: bool = False


@dataclass(frozen=True)
class Shown:
    """A result that is a figure, which a chapter draws live and checks."""

    item: str
    theirs: str
    chapter: int
    ours: str
    data: str
    verdict: str


THREE = {"ERM": "erm", "GDRO": "group-dro", "CAMEL": "camel-cyclegan"}
FIVE = {"IRM": "irm", "CDAT": "cdat"} | THREE
SIX = {
    "ERM": "erm",
    "reuse": "reuse-pi",
    "finetune": "finetune-pi",
    "multitask": "multitask",
    "TOFU": "tofu",
    "oracle": "oracle",
}
FACES = {
    name: name.lower().replace("_", "-")
    for name in ml.results.published("tofu", 3)["method"].unique()
}
COPIES = {
    "subgroup_pairing": "pairing",
    "heuristic_augmentation": "distortions",
    "CAMEL": "cyclegan",
    "CAMEL+heuristic": "cyclegan+distortions",
}
BY_METHOD = "method == '{}'"


def camel() -> Iterator[Result | Shown]:
    """List the results of Model Patching."""
    robust = f"{BY_METHOD} and metric == 'robust_acc'"
    on = {
        "MNIST-Correlation": "mnist-correlation",
        "Waterbirds": "waterbirds",
        "CelebA-Undersampled": "celeba",
    }
    for dataset, study in on.items():
        named = {"mnist-correlation": FIVE, "celeba": THREE | {"CAMEL": "camel"}}
        ours = BY_METHOD + " and backbone != 'resnet18'" * (study == "waterbirds")
        theirs = f"{robust} and dataset == '{dataset}'"
        yield Result(
            "Table 2",
            f"{dataset}, worst group",
            theirs,
            study,
            ours,
            named.get(study, THREE),
        )
    yield Result(
        "Table 3",
        "Information, in nats",
        BY_METHOD,
        "mnist-correlation",
        BY_METHOD,
        FIVE,
        "information",
        1,
    )
    by_copies = "translator == '{}' and form == 'camel'"
    for weight in (20, 50, 200):
        theirs = f"{robust} and setting == 'lambda={weight}'"
        ours = f"{by_copies} and weight == {4 * weight}"
        yield Result(
            "Table 4",
            f"Worst group at λ = {weight}",
            theirs,
            "bird-ablations",
            ours,
            COPIES,
        )
    labels = {"ERM": "erm-group-labels", "GDRO": "group-dro-group-labels"}
    theirs = f"{BY_METHOD} and metric == 'acc_even_zigzag'"
    yield Result(
        "Table 5",
        "Even digits with a zigzag",
        theirs,
        "mnist-correlation",
        BY_METHOD,
        labels,
        "`accuracy even/zigzag`",
    )
    rules = [("Table 6", "robust_acc", "worst-group"), ("Table 10", "auroc", "auroc")]
    for item, their_rule, rule in rules:
        for metric, figure, what in (
            ("robust_acc", "worst", "Worst group"),
            ("auroc", "auroc", "AUROC"),
        ):
            theirs = f"{BY_METHOD} and metric == '{metric}'"
            theirs += f" and setting == 'selected_by_{their_rule}'"
            ours = f"{BY_METHOD} and selection == '{rule}'"
            yield Result(
                item,
                f"{what}, selected by {rule}",
                theirs,
                "skin-lesions",
                ours,
                THREE,
                figure,
            )
    pair = {name: COPIES[name] for name in ("heuristic_augmentation", "CAMEL")}
    for weight in (1, 2, 5, 10):
        theirs, ours = (
            f"{robust} and setting == 'lambda={weight}'",
            f"{by_copies} and weight == {4 * weight}",
        )
        yield Result(
            "Table 9", f"Worst group at λ = {weight}", theirs, "ablations", ours, pair
        )
    generators = {
        "CycleGAN": "cyclegan",
        "Augmented CycleGAN": "augmented-cyclegan",
        "StarGAN v2": "stargan",
    }
    for theirs, prefix, what, methods in (
        ("GAN+ERM", "erm", "augmenting", generators | {"DAGAN": "dagan"}),
        ("GAN+model_patching", "camel", "patching", generators),
    ):
        theirs = (
            f"setting == '{{}}' and method == '{theirs}' and metric == 'robust_acc'"
        )
        yield Result(
            "Table 11",
            f"Worst group, {what}",
            theirs,
            "generators",
            f"method == '{prefix}-{{}}'",
            methods,
            elsewhere=True,
        )
    yield Shown(
        "Figure 4, left",
        "GroupDRO overfits a rare group, and CAMEL less",
        15,
        "The same",
        "sample",
        "shown on a stand-in",
    )
    yield Result(
        "Figure 4, right",
        "Worst group by the loss's form, at λ = 5. The paper loses up to 2.5 points",
        "",
        "bird-ablations",
        "translator == 'cyclegan' and weight == 20 and form == '{}'",
        {"its own": "camel", "JS": "js", "KL": "kl"},
    )


def tofu() -> Iterator[Result | Shown]:
    """List the results of TOFU."""
    digits = {
        "odd->even": "colored-mnist-odd-even",
        "even->odd": "colored-mnist-even-odd",
    }
    for setting, dataset in digits.items():
        theirs, ours = (
            f"{BY_METHOD} and setting == '{setting}'",
            f"{BY_METHOD} and dataset == '{dataset}'",
        )
        yield Result(
            "Table 2",
            f"MNIST, {setting.replace('->', ' to ')}",
            theirs,
            "colored-mnist",
            ours,
            SIX,
            "average",
        )
    for dataset, study in {
        "BeerReview": "reviews",
        "ASK2ME": "",
        "Waterbird": "bird-transfer",
    }.items():
        theirs = f"{BY_METHOD} and dataset == '{dataset}'"
        yield Result(
            "Table 2",
            f"{dataset}, mean of the pairs",
            theirs,
            study,
            BY_METHOD,
            SIX,
            "average",
        )
    for metric, figure, what in (
        ("worst_group_acc", "hidden_worst", "Worst"),
        ("average_group_acc", "hidden_balanced", "Mean"),
    ):
        theirs = f"{BY_METHOD} and setting == 'average' and metric == '{metric}'"
        yield Result(
            "Table 3",
            f"{what} group, over 38 attributes",
            theirs,
            "celeba-transfer",
            BY_METHOD,
            FACES,
            figure,
        )
    theirs, by_change = f"{BY_METHOD} and setting == 'odd->even'", "change == '{}'"
    yield Result(
        "Table 4",
        "V-measure, odd to even",
        f"{theirs} and metric == 'v_measure'",
        "tofu-ablations",
        by_change,
        {"TRP": "plain triplet", "TOFU": "2 clusters"},
        "v_measure",
        1,
    )
    yield Result(
        "Table 6",
        "Odd to even",
        theirs,
        "tofu-ablations",
        by_change,
        {"TOFU_without_label_conditioning": "no label conditioning", "TOFU": "none"},
        "average",
    )
    ours = f"{BY_METHOD} and clusters != 3 and sources in ['none', 'S1 S2 S3']"
    yield Result(
        "Table 8",
        "All three sources",
        f"{BY_METHOD} and setting == 'all_three_sources'",
        "multi-source",
        ours,
        SIX,
        "average",
    )
    ours = f"{BY_METHOD} and clusters == 2 and sources != 'S1 S2 S3'"
    yield Result(
        "Table 8",
        "Mean of the six smaller subsets",
        f"{BY_METHOD} and setting != 'all_three_sources'",
        "multi-source",
        ours,
        {"TOFU": "tofu"},
        "average",
    )
    stand_in = "shown on a stand-in"
    yield Shown(
        "Appendix F, first table",
        "Worst group: 38 attributes by 16 methods",
        17,
        "38 attributes by three methods. For the rest, only the means of Table 3",
        "sample",
        stand_in,
    )
    yield Shown(
        "Appendix F, second table",
        "Mean group: the same grid",
        17,
        "Only the means of Table 3",
        "sample",
        stand_in,
    )
    yield Shown(
        "Figure 1",
        "A debiased source model's features still carry colour",
        11,
        "The same",
        "benchmark",
        "reproduced",
    )
    yield Shown(
        "Figure 4",
        "A gap in Male of 14% for TOFU, and 2% for EIIL",
        17,
        "The reverse: EIIL's gap is the larger",
        "sample",
        stand_in,
    )
    counts = {f"{k} clusters": f"{k} clusters" for k in (2, 4)} | {
        "6 clusters": "none",
        "10 clusters": "10 clusters",
    }
    yield Result(
        "Figure 5",
        "Accuracy by cluster count, on digits. On ASK2ME, more steady it",
        "",
        "tofu-ablations",
        by_change,
        counts,
        "average",
        elsewhere=True,
    )
    yield Shown(
        "Figure 6",
        "The worst validation cluster tracks test accuracy",
        12,
        "The same, on coloured MNIST. The paper does not name its data",
        "benchmark",
        stand_in,
    )


def rows(paper: str, folder: Path | None = None) -> Rows:
    """Return a paper's table. Studies in ``folder`` add rows after the shipped ones."""
    table = []
    for result in {"camel": camel, "tofu": tofu}[paper]():
        if isinstance(result, Shown):
            cells = [
                result.theirs,
                result.ours,
                f"{result.data}, quick",
                f"Chapter {result.chapter}",
                result.verdict,
            ]
            table.append([f"**{result.item}**", *cells])
            continue
        studies = [ml.results.load(result.study) if result.study else None]
        if folder and (folder / f"{result.study}.csv").exists():
            studies.append(ml.results.read(folder / f"{result.study}.csv"))
        table += [row(result, paper, runs) for runs in studies]
    header = ["Result", "Theirs", "Ours", "Data, profile", "Command", "Verdict"]
    return [dict(zip(header, cells, strict=True)) for cells in table]


def row(result: Result, paper: str, runs: pd.DataFrame | None) -> list[str]:
    """Set one result beside a study's runs, and give the verdict."""
    theirs, ours, misses = [], [], []
    places = 2 if result.scale == 1 else 1
    for name, our_name in (result.methods or {}).items():
        label, published = name.replace("_", " "), None
        if result.theirs:
            figures = ml.results.published(paper, result.item.removeprefix("Table "))
            published = figures.query(result.theirs.format(name))["value"].mean()
            theirs.append(f"{label} {published:.{places}f}")
        if runs is not None and len(some := runs.query(result.ours.format(our_name))):
            by_seed = (
                result.scale * some.eval(result.figure).groupby(some["seed"]).mean()
            )
            spread = f" ± {by_seed.std():.{places}f}" if len(by_seed) > 1 else ""
            ours.append(f"{label} {by_seed.mean():.{places}f}{spread}")
            if (
                published is not None
                and abs(by_seed.mean() - published) > NEAR * result.scale / 100
            ):
                misses.append(label)
    title = f"**{result.item}** {result.what}"
    if runs is None or not ours:
        return [title, "<br>".join(theirs), "", "", "", "not run"]
    kind, profile = runs["data"].iloc[0], runs["profile"].iloc[0]
    kind = "stand-in" if result.elsewhere else kind
    verdict = f"differs: {', '.join(misses)}" if misses else "reproduced"
    if kind != "benchmark" or not theirs:
        verdict = "shown on a stand-in"
    option = "" if profile == "quick" else f" --profile {profile}"
    command = f"`modellens study {result.study}{option}`"
    return [
        title,
        "<br>".join(theirs),
        "<br>".join(ours),
        f"{kind}, {profile}",
        command,
        verdict,
    ]


def refreshed(page: str, folder: Path | None = None) -> str:
    """Return the page's text with both tables made afresh."""
    return fill(
        page,
        {paper: lambda paper=paper: rows(paper, folder) for paper in ("camel", "tofu")},
    )
