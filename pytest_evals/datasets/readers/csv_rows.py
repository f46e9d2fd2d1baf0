"""CSV and TSV. Every cell stays text."""

import csv
import re
from collections.abc import Iterator
from itertools import dropwhile, islice
from typing import NamedTuple

from pytest_evals.datasets.readers.file import DataFile, Row
from pytest_evals.datasets.readers.header import SAMPLE_ROWS, filled, header_index
from pytest_evals.datasets.readers.table import Line, table_rows
from pytest_evals.datasets.readers.text import Text
from pytest_evals.errors import DeclarationError
from pytest_evals.limits import MAX_ROW_BYTES

_SAMPLE_LINES = 500
_SAMPLE_BYTES = 256 * 1024


class _Layout(NamedTuple):
    delimiter: str
    # Lines above the table that are not to be parsed.
    skipped: int
    # A space follows each delimiter.
    spaced: bool
    quoted: bool = True


def read(file: DataFile) -> Iterator[Row]:
    # The limit is the whole process's: putting it back could cut another thread's read short.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    layout = _layout(file)
    if layout.delimiter == "\t" and _has_literal_quotes(file, layout):
        layout = layout._replace(quoted=False)
    return table_rows(file, _lines(file, layout), is_text=True)


def _lines(file: DataFile, layout: _Layout) -> Iterator[Line]:
    with Text(file) as text:
        reader = csv.reader(
            islice(text.lines(), layout.skipped, None),
            delimiter=layout.delimiter,
            skipinitialspace=layout.spaced,
            quoting=csv.QUOTE_MINIMAL if layout.quoted else csv.QUOTE_NONE,
            strict=True,
        )
        start = first = layout.skipped + 1
        try:
            for cells in reader:
                yield start, cells
                start = first + reader.line_num
                text.row_bytes = 0
        except csv.Error:
            raise file.error(
                start,
                "a cell opens with a quote that does not close at its end. Put quotes around the "
                'whole cell, and write each quote inside it twice ("").',
            ) from None


def _layout(file: DataFile) -> _Layout:
    sample = _first_lines(file)
    # Excel's way to name the delimiter.
    named = re.fullmatch(r'"?sep=([^"])"?\n', sample[0]) if sample else None
    skipped = file.header_row - 1 if file.header_row else int(bool(named))
    sample = list(dropwhile(str.isspace, sample[skipped:]))
    # The extension's own delimiter comes first, and so wins a tie.
    usual = "\t,;" if file.suffix == ".tsv" else ",;\t"
    delimiters = file.delimiter or (named[1] if named else usual)
    tables = {delimiter: _table(file, sample, delimiter) for delimiter in delimiters}
    delimiter = max(tables, key=lambda delimiter: _fit(file, tables[delimiter]))
    if file.columns:
        _check_one_fit(file, tables, delimiter)
    # A header settles whether a space follows each delimiter. Without one, every row must agree.
    witnesses = tables[delimiter] if file.columns else tables[delimiter][:1]
    later_cells = [cell for cells in witnesses for cell in filled(cells[1:])]
    spaced = bool(later_cells) and all(cell.startswith(" ") for cell in later_cells)
    return _Layout(delimiter, skipped, spaced)


def _check_one_fit(file: DataFile, tables: dict[str, list[list[str]]], delimiter: str) -> None:
    """With no header to show the delimiter, `1,5;one` could be split at either."""
    best = _fit(file, tables[delimiter])
    fitting = [repr(one) for one, table in tables.items() if _fit(file, table) == best]
    if best and len(fitting) > 1:
        raise file.error(
            1, f"the rows could be split at {' or at '.join(fitting)}. Set Meta.delimiter."
        )


def _first_lines(file: DataFile) -> list[str]:
    lines, size = [], 0
    with Text(file) as text:
        for line in islice(text.lines(), _SAMPLE_LINES):
            lines.append(line)
            size, text.row_bytes = size + text.row_bytes, 0
            if size > _SAMPLE_BYTES:
                break
    return lines


def _table(file: DataFile, sample: list[str], delimiter: str) -> list[list[str]]:
    """The header and first rows that this delimiter would give."""
    rows = list(islice(csv.reader(sample, delimiter=delimiter), SAMPLE_ROWS))
    return rows if file.header_row or file.columns else rows[header_index(rows, is_text=True) :]


def _fit(file: DataFile, table: list[list[str]]) -> int:
    """How many rows have as many cells as there are names. One column is no sign of a fit."""
    width = len(file.columns or table[0]) if table else 0
    if width < 2:
        return 0
    return sum(len(cells) == width for cells in table)


def _has_literal_quotes(file: DataFile, layout: _Layout) -> bool:
    """Whether this is the kind of TSV that never quotes, so a cell may be `"Hi," she said`."""
    try:
        spanning = [line for line, cells in _lines(file, layout) if any(map(_holds_rows, cells))]
    except DeclarationError:
        return _is_a_table_unquoted(file, layout)
    if spanning and _is_a_table_unquoted(file, layout):
        raise file.error(
            spanning[0],
            "a quote opens here and closes on a later line, yet each line is a whole row too. If "
            'the quotes are text, put quotes around their cells and write each twice (""). If '
            "this is one cell, save the file as CSV.",
        )
    return False


def _is_a_table_unquoted(file: DataFile, layout: _Layout) -> bool:
    widths = (len(cells) for _, cells in _lines(file, layout._replace(quoted=False)) if cells)
    return len(set(dropwhile(lambda width: width == 1, widths))) <= 1


def _holds_rows(cell: str) -> bool:
    """Tabs and line ends, other than those of indented code."""
    return "\t" in cell and "\n" in cell and "\n\t" not in cell
