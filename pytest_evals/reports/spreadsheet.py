"""A run as CSV that a spreadsheet opens without running or losing anything."""

import csv
import io
import re

from pytest_evals.reports.rows import columns
from pytest_evals.reports.text import as_text, printable
from pytest_evals.store.records import Run

# A cell in Excel holds 32,767 UTF-16 units of two bytes. The rest would spill into the next row.
_MOST_BYTES = 2 * 32_700
# What starts a formula in Excel, full-width forms included. A plain signed number does not.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)(\t|\s*[=+\-@＝＋－＠])")


def render_csv(run: Run) -> str:
    table = columns(run)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, table))
    writer.writerows(zip(*(map(_cell, cells) for cells in table.values()), strict=True))
    return text.getvalue()


def _cell(value: object) -> object:
    if value is None or type(value) in (int, float):
        return value
    text = printable(as_text(value))
    encoded = text.encode("utf-16-le")
    if len(encoded) > _MOST_BYTES:
        kept = encoded[:_MOST_BYTES].decode("utf-16-le", errors="ignore")
        text = f"{kept}\n[cut: {len(text):,} characters in all]"
    return f"'{text}" if _FORMULA.match(text) else text
