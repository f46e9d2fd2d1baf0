"""A run as CSV that a spreadsheet opens without running or losing anything."""

import csv
import io
import re
from typing import Any

from pytest_evals.reports.rows import columns
from pytest_evals.reports.text import as_text, printable
from pytest_evals.store.records import Run

# Excel's limit for a cell is 32,767 UTF-16 units; the rest would spill into the next row.
_MOST_UNITS = 32_700
# Excel also takes the full-width forms. A plain signed number is only a number.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)(\t|\s*[=+\-@＝＋－＠])")


def render_csv(run: Run) -> str:
    table = columns(run)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, table))
    writer.writerows(zip(*(map(_cell, cells) for cells in table.values()), strict=True))
    return text.getvalue()


def _cell(value: Any) -> Any:
    if value is None or type(value) in (int, float):
        return value
    text = printable(as_text(value))
    if len(text) * 2 > _MOST_UNITS and len(units := text.encode("utf-16-le")) > 2 * _MOST_UNITS:
        kept = units[: 2 * _MOST_UNITS].decode("utf-16-le", errors="ignore")
        text = f"{kept}\n[cut: {len(text):,} characters in all]"
    return f"'{text}" if _FORMULA.match(text) else text
