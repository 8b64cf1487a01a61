"""The group report of a table of predictions."""

from collections.abc import Sequence

import pandas as pd

from modellens._files import PathLike
from modellens._labels import listed
from modellens.report import GroupReport, group_report
from modellens.tables.reading import read_frame, read_table
from modellens.tables.spelling import column_key, spelt_alike, warn_of_case

#: The subgroup of rows that have none, where they are kept.
MISSING = "(missing)"


def audit(
    file: PathLike | pd.DataFrame,
    *,
    label: str = "label",
    prediction: str = "prediction",
    subgroup: str | Sequence[str] = "subgroup",
    keep_missing: bool = False,
    encoding: str | None = None,
) -> GroupReport:
    """Measure accuracy by group, from a table with a row for each example.

    Args:
        file: A CSV file, or a DataFrame.
        label: The column of true classes.
        prediction: The column of predicted classes.
        subgroup: The column of subgroups. Several columns give their intersections.
        keep_missing: Whether to report rows without a subgroup as the subgroup
            "(missing)". By default they are an error.
        encoding: The file's encoding, such as "cp1251". By default it is UTF-8, UTF-16
            or Windows-1252.

    Returns:
        The accuracy of every pair of class and subgroup, with their summaries.

    Example:
        >>> table = pd.DataFrame({"label": [0, 0, 1, 1], "prediction": [0, 1, 1, 1]})
        >>> report = audit(table.assign(site=list("abab")), subgroup="site")
        >>> report.worst, report.worst_group
        (0.0, (0, 'b'))
    """
    by = [subgroup] if isinstance(subgroup, str) else list(dict.fromkeys(subgroup))
    if column_key(label) == column_key(prediction) or not by:
        raise ValueError("Name a label, another column as prediction, and a subgroup.")
    names = list(dict.fromkeys([label, prediction, *by]))
    if isinstance(file, pd.DataFrame):
        table = read_frame(file, names, encoding=encoding)
        y, predicted, noun = table[label], table[prediction], "row"
    else:
        blanks = {*by} - {label, prediction}
        table = read_table(file, names, blanks=blanks, encoding=encoding)
        y, predicted = spelt_alike(table[label], table[prediction])
        noun = "line"
        for columns in [(y, predicted), *([table[name]] for name in by)]:
            warn_of_case(*columns)

    subgroups = table[by].astype(object)
    empty = subgroups.isna() | (subgroups == "")
    for name in by:
        if len(rows := table.index[empty[name]]) and not keep_missing:
            raise ValueError(
                f"The table has no {name} in {noun}{'s' * (len(rows) > 1)} "
                f"{listed(rows)}. To report such rows as a subgroup of their own, use "
                "--keep-missing (in Python, keep_missing=True)."
            )
    z = _intersections(subgroups.mask(empty, MISSING))
    return group_report(y, predicted, subgroup=z)


def _intersections(columns: pd.DataFrame) -> pd.Series:
    """Name each row's combination of subgroups, as in "sex=f & site=a"."""
    if columns.shape[1] == 1:
        return columns.iloc[:, 0]
    first, *rest = (f"{name}=" + cells.astype(str) for name, cells in columns.items())
    return first.str.cat(rest, sep=" & ")
