"""Rules that choose one of a run's checkpoints."""

from typing import Literal

from modellens._names import check_name
from modellens.data import GroupedData
from modellens.report import GroupReport

Rule = Literal[
    "worst-group", "worst-inferred-group", "average", "worst-class", "auroc", "last"
]

#: The figure of the validation report that each rule maximises.
FIGURES = {
    "worst-group": "worst",
    "worst-inferred-group": "worst",
    "average": "average",
    "worst-class": "worst_class",
    "auroc": "auroc",
}


def resolve_rule(
    rule: Rule | None, val: GroupedData | None, infers_groups: bool = False
) -> Rule:
    """Check that the data and the method support a rule, or pick one that they do."""
    if rule is None:
        if val is None:
            return "last"
        if infers_groups:
            return "worst-inferred-group"
        return "worst-group" if val.has_subgroups else "average"
    check_name("selection rule", rule, [*FIGURES, "last"])
    if rule != "last" and val is None:
        raise ValueError(f"Selecting by {rule!r} needs validation data: pass val=.")
    if rule == "worst-group" and val is not None and not val.has_subgroups:
        raise ValueError("Selecting by 'worst-group' needs validation subgroups.")
    if rule == "worst-inferred-group" and not infers_groups:
        raise ValueError(f"Selecting by {rule!r} needs a method that infers groups.")
    return rule


def score(rule: Rule, report: GroupReport) -> float:
    """Return the figure of a validation report that a rule maximises."""
    figure: float | None = getattr(report, FIGURES[rule])
    if figure is None:
        raise ValueError(f"Selecting by {rule!r} needs two classes in validation.")
    return figure
