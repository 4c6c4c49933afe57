"""Rows of results, as text, CSV or a pandas frame."""

import csv
import io
import math
import os
from typing import Any

from kerasx.base.files import write_whole

# A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Table:
    """Rows with the same columns. It prints as aligned text, and iterates over its rows.

    Args:
        rows: A dict per row. They stay in the attribute of this name.

    Examples:
        >>> print(kerasx.Table([{"class": "liver", "mean": 0.91234}]))
        class    mean
        liver  0.9123
    """

    def __init__(self, rows: list[dict[str, Any]]) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.rows[index]

    def __repr__(self) -> str:
        columns = []
        for name in self._columns:
            values = [row[name] for row in self.rows]
            cells = [name, *(f"{x:.4g}" if isinstance(x, float) else _shown(x) for x in values)]
            align = str.ljust if isinstance(values[0], str) else str.rjust
            columns.append([align(cell, max(map(len, cells))) for cell in cells])
        return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))

    @property
    def _columns(self) -> list[str]:
        return list(self.rows[0]) if self.rows else []

    def to_csv(self, path: str | os.PathLike[str] | None = None) -> str:
        """Returns the table as CSV, in which a missing score is an empty cell.

        Text that a spreadsheet would run as a formula, such as `=1+1`, gets a leading apostrophe.

        Args:
            path: Where to save it too, in UTF-8. The file is replaced whole or not at all.
        """
        text = io.StringIO()
        lines = [self._columns, *(row.values() for row in self.rows)]
        csv.writer(text).writerows(map(_cell, line) for line in lines)
        if path is not None:
            write_whole(path, text.getvalue().encode())
        return text.getvalue()

    def to_pandas(self) -> Any:
        """Returns the table as a `DataFrame`. It needs pandas."""
        import pandas

        return pandas.DataFrame(self.rows)


def _shown(value: Any) -> str:
    """Escapes control characters, which a terminal would obey."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in str(value))


def _cell(value: Any) -> Any:
    if isinstance(value, int | float):
        return "" if math.isnan(value) else value
    text = str(value)
    is_formula = text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS)
    return f"'{text}" if is_formula else text
