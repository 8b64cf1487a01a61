"""Generated tables inside written pages.

Each sits between ``<!-- table: NAME -->`` and ``<!-- end -->``.
"""

import re
from collections.abc import Callable, Mapping

Rows = list[dict[str, str]]


def fill(page: str, tables: Mapping[str, Callable[..., Rows]]) -> str:
    """Return a page's text with those of its tables made afresh that are given."""

    def table(match: re.Match[str]) -> str:
        if match[1] not in tables:
            return match[0]
        rows = tables[match[1]]()
        lines = [rows[0], ["---"] * len(rows[0]), *(r.values() for r in rows)]
        body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        return f"<!-- table: {match[1]} -->\n\n{body}\n<!-- end -->"

    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", table, page, flags=re.S)
