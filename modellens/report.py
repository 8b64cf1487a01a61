"""Accuracy by group, for the predictions of any model. Needs no PyTorch."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from modellens._labels import (
    Column,
    as_array,
    check_groups,
    check_lengths,
    encode,
    listed,
)

Group = tuple[Hashable, Hashable]


class ReportWarning(UserWarning):
    """A report's figures need care: a group is empty, or predictions never vary."""


@dataclass(frozen=True, repr=False, eq=False)
class GroupReport:
    """Accuracy in every group, and its summaries. All figures are fractions.

    An empty group has no accuracy, and no summary counts it.
    """

    #: A row a group, with ``label, subgroup, n, correct, accuracy, low, high``. The
    #: last two bound Wilson's 95% interval, or a bootstrap if examples come in units.
    table: pd.DataFrame
    #: The mean over groups, each weighted by its share of the training data. ``None``
    #: without training counts, or if a group seen in training is empty here.
    weighted: float | None = None
    #: Area under the ROC curve; with several classes, the mean of each against the
    #: rest. ``None`` without scores, or with only one class present.
    auroc: float | None = None

    @property
    def worst(self) -> float:
        """The lowest accuracy of any group. CAMEL's paper calls it robust accuracy."""
        return float(self.table["accuracy"].min())

    @property
    def worst_group(self) -> Group:
        """The label and subgroup that have the lowest accuracy."""
        row = int(np.nanargmin(self.table["accuracy"]))
        return self.table["label"].tolist()[row], self.table["subgroup"].tolist()[row]

    @property
    def worst_class(self) -> float:
        """The lowest accuracy of any class, whatever the subgroup."""
        totals = self.table.groupby("label")[["correct", "n"]].sum()
        return float((totals["correct"] / totals["n"]).min())

    @property
    def average(self) -> float:
        """The mean over examples."""
        return float(self.table["correct"].sum() / self.table["n"].sum())

    @property
    def balanced(self) -> float:
        """The mean over groups, each counting the same."""
        return float(self.table["accuracy"].mean())

    @property
    def gaps(self) -> "pd.Series[float]":
        """Best minus worst subgroup of each class. Missing with fewer than two."""
        accuracy = self.table.groupby("label", sort=False)["accuracy"]
        gaps = accuracy.max() - accuracy.min()
        return gaps.where(accuracy.count() > 1).rename("gap")

    def __repr__(self) -> str:
        return "\n".join([self._readable().to_string(index=False), "", *self._lines()])

    def _repr_html_(self) -> str:
        summary = "<br>".join(map(escape, self._lines()))
        return f"{self._readable().to_html(index=False, border=0)}<p>{summary}</p>"

    def _readable(self) -> pd.DataFrame:
        table = self.table
        interval = table["low"].map(percent) + " to " + table["high"].map(percent)
        return table.drop(columns=["low", "high"]).assign(
            accuracy=table["accuracy"].map(percent),
            **{"95% interval": interval.where(table["n"] > 0, "-")},
        )

    def _lines(self) -> list[str]:
        label, subgroup = self.worst_group
        lines = [
            f"Worst group: {percent(self.worst)} ({label}, {subgroup})",
            f"Average over examples: {percent(self.average)}",
            f"Average over groups: {percent(self.balanced)}",
        ]
        if self.weighted is not None:
            lines.append(f"Average by training share: {percent(self.weighted)}")
        if gaps := [f"{k} {100 * v:.1f}" for k, v in self.gaps.dropna().items()]:
            lines.append(f"Gap within each class, in points: {', '.join(gaps)}")
        if self.auroc is not None:
            lines.append(f"AUROC: {self.auroc:.3f}")
        return lines


def percent(fraction: float) -> str:
    """Format a fraction as a percentage, and a missing one as a dash."""
    return "-" if np.isnan(fraction) else f"{fraction:.1%}"


def group_report(
    y_true: Column,
    y_pred: Column,
    *,
    subgroup: Column | None = None,
    unit: Column | None = None,
    scores: Any | None = None,
    train_counts: Mapping[Group, int] | Column | None = None,
    class_names: Sequence[Hashable] | None = None,
    subgroup_names: Sequence[Hashable] | None = None,
) -> GroupReport:
    """Measure accuracy in every pair of class and subgroup.

    Args:
        y_true: Each example's class.
        y_pred: Each example's predicted class.
        subgroup: Each example's subgroup. Without it, the groups are the classes.
        unit: What each example comes from, if examples are not independent: the
            review that it is an edit of, say. Intervals then resample whole units.
        scores: For AUROC: a column of scores for each class, in order. With two
            classes, the second column alone will do.
        train_counts: For `GroupReport.weighted`: each group's training size, by
            ``(label, subgroup)`` or in the order of the table's rows.
        class_names: All classes, in order. Default: the sorted labels.
        subgroup_names: All subgroups, in order. Default: the sorted subgroups.

    Example:
        >>> report = group_report(
        ...     ["cat", "cat", "cat", "dog", "dog"],
        ...     ["cat", "cat", "dog", "dog", "dog"],
        ...     subgroup=["in", "out", "out", "in", "out"],
        ... )
        >>> report.worst, report.worst_group, report.average, report.balanced
        (0.5, ('cat', 'out'), 0.8, 0.875)
    """
    check_lengths(
        y_true=y_true, y_pred=y_pred, subgroup=subgroup, unit=unit, scores=scores
    )
    group, names = _groups(y_true, subgroup, class_names, subgroup_names)
    right = _is_right(y_true, y_pred)

    table = names.to_frame(index=False)
    cell = 2 * group + right
    counts = np.bincount(cell, minlength=2 * len(names))
    table["n"], table["correct"] = counts[::2] + counts[1::2], counts[1::2]
    table["accuracy"] = table["correct"] / table["n"]
    table["low"], table["high"] = _wilson(table["accuracy"], table["n"])
    if unit is not None:
        counts = _resample(cell, 2 * len(names), unit, 2000, seed=0)
        wrong, correct = counts[:, ::2], counts[:, 1::2]
        with np.errstate(invalid="ignore"):  # a draw may miss a group
            low, high = _middle(correct / (correct + wrong))
        # A bootstrap has no width at 0% or 100%, so never go below Wilson's.
        table["low"] = np.fmin(table["low"], low)
        table["high"] = np.fmax(table["high"], high)
    if empty := names[table["n"] == 0].tolist():
        _warn(
            f"These groups have no examples, and count in no summary: {listed(empty)}."
        )

    classes, subgroups = names.levshape
    return GroupReport(
        table,
        weighted=None if train_counts is None else _weighted(table, train_counts),
        auroc=None if scores is None else _auroc(group // subgroups, scores, classes),
    )


def paired_difference(
    y_true: Column,
    first: Column,
    second: Column,
    *,
    subgroup: Column | None = None,
    unit: Column | None = None,
    draws: int = 10_000,
    seed: int = 0,
) -> pd.DataFrame:
    """Compare two models' predictions for the same examples: second minus first.

    Returns a row for each group that has examples, then one for the worst group of
    each model, with the ``difference`` in accuracy and its 95% interval, ``low`` to
    ``high``. The interval is a paired bootstrap within groups, or with ``unit`` (as in
    `group_report`) over whole units. It covers the luck of the examples, and not that
    of the training seeds.
    """
    check_lengths(
        y_true=y_true, first=first, second=second, subgroup=subgroup, unit=unit
    )
    group, names = _groups(y_true, subgroup, None, None)
    # Four outcomes an example: neither model is right, the first, the second, both.
    outcome = _is_right(y_true, first) + 2 * _is_right(y_true, second)
    present, group = np.unique(group, return_inverse=True)
    names, cell = names[present], 4 * group + outcome
    counts = np.bincount(cell, minlength=4 * len(names)).reshape(-1, 4)

    @np.errstate(invalid="ignore")  # a draw of units may miss a group
    def differences(counts: NDArray[Any]) -> NDArray[Any]:
        n = counts.sum(-1)
        a, b = counts[..., 1::2].sum(-1) / n, counts[..., 2:].sum(-1) / n
        worst = b.min(-1, keepdims=True) - a.min(-1, keepdims=True)
        return np.concatenate([b - a, worst], axis=-1)

    if unit is None:
        n, rng = counts.sum(1), np.random.default_rng(seed)
        resampled = rng.multinomial(n, counts / n[:, None], size=(draws, len(n)))
    else:
        resampled = _resample(cell, counts.size, unit, draws, seed)
    low, high = _middle(differences(resampled.reshape(draws, -1, 4)))
    table = pd.DataFrame([*names, ("worst", "group")], columns=names.names)
    return table.assign(difference=differences(counts), low=low, high=high)


def _resample(
    cell: NDArray[np.intp], cells: int, unit: Column, draws: int, seed: int
) -> NDArray[Any]:
    """Draw whole units with replacement, and count their examples in every cell."""
    code, units = encode("unit", unit)
    n, rng = len(units), np.random.default_rng(seed)
    counts = np.bincount(code * cells + cell, minlength=n * cells).reshape(n, cells)
    return np.stack([counts[rng.integers(n, size=n)].sum(0) for _ in range(draws)])


def _middle(draws: NDArray[Any]) -> NDArray[Any]:
    """Return the ends of the middle 95% of each column, leaving out missing values."""
    return pd.DataFrame(draws).quantile([0.025, 0.975]).to_numpy()


def _groups(
    y_true: Column,
    subgroup: Column | None,
    class_names: Sequence[Hashable] | None,
    subgroup_names: Sequence[Hashable] | None,
) -> tuple[NDArray[np.intp], pd.MultiIndex]:
    """Return each example's group code, and the names of all groups."""
    if not len(y_true):
        raise ValueError("There are no examples to report on.")
    y, classes = encode("label", y_true, class_names)
    if subgroup is None:
        subgroup, subgroup_names = np.full(len(y), "all"), None
    z, subgroups = encode("subgroup", subgroup, subgroup_names)
    check_groups(classes, subgroups)
    names = pd.MultiIndex.from_product(
        [list(classes), list(subgroups)], names=["label", "subgroup"]
    )
    return y * len(subgroups) + z, names


def _is_right(y_true: Column, y_pred: Column) -> NDArray[np.bool_]:
    y, classes = encode("label", y_true)
    predicted, guesses = encode("prediction", y_pred)
    if len(classes) > 1 and not set(guesses) & set(classes):
        raise ValueError(
            f"No prediction is a class: the classes are {list(classes[:5])} and the "
            f"predictions {list(guesses[:5])}. Give both in the same form."
        )
    if len(classes) > 1 and len(guesses) == 1:
        _warn(f"The model predicts {guesses[0]!r} for every example.")
    position = {name: i for i, name in enumerate(classes)}
    as_class = np.array([position.get(guess, -1) for guess in guesses])
    right: NDArray[np.bool_] = as_class[predicted] == y
    return right


def _wilson(p: pd.Series, n: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Wilson's 95% interval for all groups at once, which SciPy does one by one."""
    weight = NormalDist().inv_cdf(0.975) ** 2 / n
    centre = (p + weight / 2) / (1 + weight)
    reach = np.sqrt(weight * p * (1 - p) + weight**2 / 4) / (1 + weight)
    return (centre - reach).mask(p == 0, 0), (centre + reach).mask(p == 1, 1)


def _weighted(table: pd.DataFrame, train_counts: Any) -> float | None:
    if isinstance(train_counts, Mapping):
        groups = list(zip(table["label"], table["subgroup"], strict=True))
        if any(n and group not in groups for group, n in train_counts.items()):
            return None
        train_counts = [train_counts.get(group, 0) for group in groups]
    weights = as_array(train_counts).ravel()
    if len(weights) != len(table) or weights.min() < 0 or not weights.any():
        raise ValueError(f"train_counts needs the sizes of all {len(table)} groups.")
    seen = weights > 0
    mean = np.average(table["accuracy"][seen], weights=weights[seen])
    return None if np.isnan(mean) else float(mean)


def _auroc(y: NDArray[np.intp], scores: Any, n_classes: int) -> float | None:
    from sklearn.metrics import roc_auc_score  # slow to import, and often not needed

    scores = as_array(scores).reshape(len(y), -1)
    if n_classes == 2 and scores.shape[1] == 1:
        scores = np.hstack([-scores.astype(float), scores])
    if scores.shape[1] != n_classes:
        raise ValueError(f"scores needs a column for each of the {n_classes} classes.")
    present = np.unique(y)
    if len(present) < 2:
        return None
    positives = [1] if n_classes == 2 else present
    return float(np.mean([roc_auc_score(y == c, scores[:, c]) for c in positives]))


def _warn(message: str) -> None:
    warnings.warn(message, ReportWarning, stacklevel=3)
