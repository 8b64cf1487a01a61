"""Reading tables as people save them. Needs no PyTorch."""

import codecs
import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

import pandas as pd

from modellens._files import PathLike
from modellens._labels import listed
from modellens.report import GroupReport, group_report

MOST_BYTES = 500_000_000
#: How far down a file to look for its header.
TITLE_LINES = 30
DELIMITERS = ",;\t"


def read_table(
    path: PathLike,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    blanks: bool = False,
) -> pd.DataFrame:
    """Return some columns of a CSV file as text, indexed by line number.

    The header is the first line that names every required column, whatever their case
    and spacing. Blank rows are skipped, cells lose the space around them, and ``1.0``
    becomes ``1``. Anything else stays as typed. An empty cell is an error, unless
    ``blanks`` allows it in the optional columns.
    """
    path = Path(path)
    text = read_text(path)
    start, delimiter, header = _find_header(path, text, required)
    wanted = [name for name in (*required, *optional) if _key(name) in header]
    if repeated := [name for name in wanted if header.count(_key(name)) > 1]:
        raise ValueError(f"{path} has more than one column named {repeated[0]!r}.")

    clean = cache(_clean)  # which also keeps one copy of each label in memory
    columns: dict[str, list[str]] = {name: [] for name in wanted}
    fills = [(cells.append, header.index(_key(k))) for k, cells in columns.items()]
    lines = []
    for line, row in _rows(path, text, start, delimiter, header):
        lines.append(line)
        for fill, position in fills:
            fill(clean(row[position]))
    if not lines:
        raise ValueError(f"{path} has a header, but no rows.")

    table = pd.DataFrame(columns, index=pd.Index(lines, name="line"), dtype=object)
    for name, cells in table.items():
        if name in required or not blanks:
            refuse(path, cells, cells == "", f"has no {name}")
        if broken := [cell for cell in cells.unique() if "\n" in cell]:
            refuse(path, cells, cells.isin(broken), f"has an open quote in its {name}")
    return table


def read_text(path: Path) -> str:
    """Return a file in UTF-8, in UTF-16 with its mark, or in Windows-1252."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} is past the limit of {MOST_BYTES // 10**6} MB.")
    data = path.read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ["utf-16"] if wide else ["utf-8-sig", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise ValueError(f"{path} is not a table of text. Save it as CSV, in UTF-8.")


def refuse(path: Path, cells: pd.Series, bad: pd.Series, problem: str) -> None:
    """Raise one error that names every line in which something is wrong, if any is."""
    if bad.any():
        noun = "line" if bad.sum() == 1 else "lines"
        raise ValueError(f"{path} {problem} in {noun} {listed(cells.index[bad])}.")


def decode(path: Path, cells: pd.Series, meanings: Mapping[str, object]) -> pd.Series:
    """Replace a column's codes, in any case, by what they mean. Refuse any other."""
    decoded = cells.map(
        {cell: meanings.get(cell.casefold()) for cell in cells.unique()}
    )
    if (unknown := decoded.isna()).any():
        problem = f"has the {cells.name} {cells[unknown].iloc[0][:40]!r}, which is"
        refuse(path, cells, unknown, f"{problem} none of {', '.join(meanings)},")
    return decoded


def warn_of_case(*columns: pd.Series) -> None:
    """Point out names that may be one name, typed in two ways."""
    seen: dict[str, str] = {}
    for name in dict.fromkeys(name for cells in columns for name in cells.unique()):
        if (other := seen.setdefault(name.casefold(), name)) != name:
            message = f"{other!r} and {name!r} differ only in case, and count as two."
            warnings.warn(message, stacklevel=3)


def audit(
    file: PathLike,
    *,
    label: str = "label",
    prediction: str = "prediction",
    subgroup: str = "subgroup",
) -> GroupReport:
    """Return the group report of a CSV file of predictions, given its columns."""
    table = read_table(file, [label, prediction, subgroup])
    warn_of_case(table[label], table[prediction])
    warn_of_case(table[subgroup])
    if strays := sorted({*table[prediction].unique()} - {*table[label].unique()}):
        message = f"Wrong throughout, as they are no row's label: {listed(strays)}."
        warnings.warn(message, stacklevel=2)
    return group_report(table[label], table[prediction], subgroup=table[subgroup])


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", _clean(name).casefold())


def _clean(cell: str) -> str:
    cell = unicodedata.normalize("NFC", re.sub("[\ufeff\u200b]", "", cell)).strip()
    whole = re.fullmatch(r"(-?(?:0|[1-9]\d*))[.,]0+", cell)
    return whole[1] if whole else cell.replace("\xa0", " ")


def _find_header(
    path: Path, text: str, required: Sequence[str]
) -> tuple[int, str, list[str]]:
    """Return the number of lines down to the header, the delimiter, and the names."""
    lines = text[:100_000].split("\n")[:TITLE_LINES]
    candidates = [
        (number, delimiter, list(map(_key, cells)))
        for number, line in enumerate(lines, 1)
        for delimiter in DELIMITERS
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    ]

    def missing(header: Sequence[str]) -> list[str]:
        return [name for name in required if _key(name) not in header]

    best = min(candidates, key=lambda each: len(missing(each[2])))
    if absent := missing(best[2]):
        if len(absent) == len(required):
            best = max(candidates, key=lambda each: len(each[2]))
        found = listed([name[:30] for name in best[2]], most=12) or "nothing"
        raise ValueError(
            f"{path} has no column named {' or '.join(map(repr, absent))}. "
            f"Line {best[0]} has: {found}."
        )
    return best


def _rows(
    path: Path, text: str, start: int, delimiter: str, header: Sequence[str]
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row under the header, with its line number."""
    lines = islice(io.StringIO(text), start, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    width, line, key = len(header), start + 1, cache(_key)
    named = max(i for i, name in enumerate(header, 1) if name)
    try:
        for row in reader:
            if "".join(row).strip():
                if len(row) != width and (
                    len(row) < named or "".join(row[named:]).strip()
                ):
                    raise csv.Error(f"it has {len(row)} cells, and the header {named}")
                # Files that were joined end to end repeat their header.
                if (
                    key(row[named - 1]) != header[named - 1]
                    or list(map(key, row)) != header
                ):
                    yield line, row
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"Cannot read line {line} of {path}: {error}. Check its quotes and "
            "delimiters."
        ) from None
