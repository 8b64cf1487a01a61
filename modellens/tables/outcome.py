"""What `audit` found: as text, as JSON and as a page."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from modellens._pages import render
from modellens.report import GroupReport, percent, points

#: With fewer examples, a group's interval can be over 30 points wide.
FEW = 30


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class AuditReport(GroupReport):
    """The `GroupReport` of a table, with any comparison against a second model.

    Args:
        table: As in `GroupReport`.
        weighted: ``None``, since a table of predictions has no training counts.
        auroc: The area under the ROC curve, if the model's column holds scores.
        source: The name of the table's file.
        models: The column of the audited model, and then that of any second one.
        threshold: The lowest score that predicts the positive class, if any.
        positive: That class.
        against: The second model's own report.
        differences: The audited model's accuracy minus the second's, with paired
            intervals, in the form of `paired_difference`.
        cautions: The warnings that the audit gave.

    Example:
        >>> import modellens as ml
        >>> table = pd.DataFrame({"label": [0, 0, 1, 1], "old": [0, 1, 1, 1]})
        >>> table = table.assign(prediction=[0, 0, 1, 1], subgroup="all")
        >>> report = ml.audit(table, against="old")
        >>> report.worst, report.against.worst
        (1.0, 0.5)
        >>> report.differences["difference"].tolist()
        [0.5, 0.0, 0.5]
    """

    source: str = ""
    models: tuple[str, ...] = ("prediction",)
    threshold: float | None = None
    positive: Hashable = None
    against: GroupReport | None = None
    differences: pd.DataFrame | None = None
    cautions: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Gather what ``modellens audit --json`` prints.

        Returns:
            The figures as fractions, with ``None`` for those of an empty group.
        """
        found = _figures(self)
        if self.threshold is not None:
            found |= {"threshold": self.threshold, "positive": self.positive}
        if self.against is not None and self.differences is not None:
            *groups, worst = _records(self.differences)
            found["against"] = {"column": self.models[1], **_figures(self.against)}
            ends = {key: worst[key] for key in ("difference", "low", "high")}
            found["differences"] = {"worst": ends, "groups": groups}
        return found

    def to_html(self, *, fail_under: float | None = None) -> str:
        """Write the report as a page.

        Args:
            fail_under: The accuracy that every group has to reach, if any. The page
                marks it, and says whether the model passes.

        Returns:
            One page, which needs no other file and runs no script.
        """
        table = self._compared().sort_values("accuracy", kind="stable")
        return render(
            "tables/audit.html.jinja",
            report=self,
            rows=table.to_dict("records"),
            gain=None if self.differences is None else self.differences.iloc[-1],
            gate=fail_under,
            few=FEW,
        )

    def _compared(self) -> pd.DataFrame:
        """Return the table, with the second model's accuracy and each difference."""
        if self.against is None or self.differences is None:
            return self.table
        gains = self.differences.iloc[:-1].set_axis(
            self.table.index[self.table["n"] > 0]
        )
        return self.table.assign(
            other=self.against.table["accuracy"],
            gain=gains["difference"],
            gain_low=gains["low"],
            gain_high=gains["high"],
        )

    def _readable(self) -> pd.DataFrame:
        readable, table = super()._readable(), self._compared()
        if self.against is None:
            return readable
        gains = map(_gain, table["gain"], table["gain_low"], table["gain_high"])
        return readable.assign(against=table["other"].map(percent), difference=[*gains])

    def _lines(self) -> list[str]:
        lines = super()._lines()
        if self.threshold is not None:
            rule = f"{self.models[0]} is at least {self.threshold}"
            lines.append(f"Predicted {self.positive} where {rule}")
        if self.against is not None and self.differences is not None:
            (label, subgroup), (ours, theirs) = self.against.worst_group, self.models
            gain = _gain(*self.differences.iloc[-1][["difference", "low", "high"]])
            lines += [
                f"Worst group of {theirs}: {percent(self.against.worst)} "
                f"({label}, {subgroup})",
                f"Worst group of {ours} minus that of {theirs}, in points: {gain}",
            ]
        return lines


def _gain(difference: float, low: float, high: float) -> str:
    if pd.isna(difference):
        return "-"
    return f"{points(difference)} ({points(low)} to {points(high)})"


def _figures(report: GroupReport) -> dict[str, Any]:
    names = ["worst", "average", "balanced"] + ["auroc"] * (report.auroc is not None)
    return {k: getattr(report, k) for k in names} | {"groups": _records(report.table)}


def _records(table: pd.DataFrame) -> Any:
    return table.astype(object).where(table.notna(), None).to_dict("records")
