"""CSV and TSV. Every cell stays text."""

import csv
import re
from collections.abc import Iterator
from itertools import dropwhile, islice
from typing import NamedTuple

from pytest_evals.datasets.readers.file import DataFile, Row
from pytest_evals.datasets.readers.header import SAMPLE_ROWS, filled, header_index
from pytest_evals.datasets.readers.table import table_rows
from pytest_evals.datasets.readers.text import open_text
from pytest_evals.errors import DeclarationError
from pytest_evals.limits import MAX_ROW_BYTES

_SAMPLE_LINES = 500
_SAMPLE_CHARACTERS = 256 * 1024
# Excel lets a first line such as `sep=;` name the delimiter.
_NAMED_DELIMITER = re.compile(r'"?sep=([^"])"?\n')


class _Dialect(NamedTuple):
    delimiter: str
    #: How many lines at the top are not parsed at all.
    skipped_lines: int
    has_space_after_delimiter: bool
    has_quoting: bool = True


def read(file: DataFile) -> Iterator[Row]:
    # This limit is the whole process's, so putting it back could cut another thread's read short.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_BYTES))
    dialect = _find_dialect(file)
    if dialect.delimiter == "\t" and _has_literal_quotes(file, dialect):
        dialect = dialect._replace(has_quoting=False)
    return table_rows(file, _parse(file, dialect))


def _text_lines(file: DataFile) -> Iterator[str]:
    """The file's lines. One that is too long for a row is cut, so that it cannot fill memory."""
    with open_text(file) as stream:
        while line := stream.readline(MAX_ROW_BYTES + 1):
            yield line


def _parse(file: DataFile, dialect: _Dialect) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row, after the number of the line on which the row starts."""
    row_line = dialect.skipped_lines + 1
    row_bytes = 0

    def measure(line: str) -> str:
        """A quoted cell may span many lines, so a row is measured as its lines are read."""
        nonlocal row_bytes
        row_bytes += len(line.encode())
        if row_bytes > MAX_ROW_BYTES:
            raise file.too_large(row_line)
        return line

    reader = csv.reader(
        islice(map(measure, _text_lines(file)), dialect.skipped_lines, None),
        delimiter=dialect.delimiter,
        skipinitialspace=dialect.has_space_after_delimiter,
        quoting=csv.QUOTE_MINIMAL if dialect.has_quoting else csv.QUOTE_NONE,
        strict=True,
    )
    try:
        for cells in reader:
            yield row_line, cells
            row_line, row_bytes = dialect.skipped_lines + reader.line_num + 1, 0
    except csv.Error:
        raise file.error(
            "a cell opens with a quote that does not close at its end. Put quotes around the "
            'whole cell, and write each quote inside it twice ("").',
            row_line,
        ) from None


def _find_dialect(file: DataFile) -> _Dialect:
    """Split the first lines at each possible delimiter, and take the one that fits most rows."""
    sample = _first_lines(file)
    # The extension's own delimiter comes first, and so wins a tie.
    delimiters = "\t,;" if file.suffix == ".tsv" else ",;\t"
    skipped = 0
    if sample and (named := _NAMED_DELIMITER.fullmatch(sample[0])):
        delimiters, skipped = named[1], 1
    if file.header_row:
        skipped = file.header_row - 1
    sample = list(dropwhile(str.isspace, sample[skipped:]))
    tables = {one: _sample_table(file, sample, one) for one in file.delimiter or delimiters}
    fits = {one: _count_fitting_rows(file, table) for one, table in tables.items()}
    best = [one for one in fits if fits[one] == max(fits.values())]
    # With no header to show the delimiter, `1,5;one` could be split at either.
    if file.columns and len(best) > 1 and fits[best[0]]:
        choices = " or at ".join(map(repr, best))
        raise file.error(f"the rows could be split at {choices}. Set Meta.delimiter.", line=1)
    # A header settles whether a space follows each delimiter. Without one, every row must agree.
    rows = tables[best[0]] if file.columns else tables[best[0]][:1]
    later_cells = [cell for cells in rows for cell in filled(cells[1:])]
    has_space = bool(later_cells) and all(cell.startswith(" ") for cell in later_cells)
    return _Dialect(best[0], skipped, has_space)


def _first_lines(file: DataFile) -> list[str]:
    lines, size = [], 0
    for line in islice(_text_lines(file), _SAMPLE_LINES):
        lines.append(line)
        if len(line) > MAX_ROW_BYTES:
            raise file.too_large(len(lines))
        size += len(line)
        if size > _SAMPLE_CHARACTERS:
            break
    return lines


def _sample_table(file: DataFile, sample: list[str], delimiter: str) -> list[list[str]]:
    """The header and first rows that this delimiter would give."""
    rows = list(islice(csv.reader(sample, delimiter=delimiter), SAMPLE_ROWS))
    if file.header_row or file.columns:
        return rows
    return rows[header_index(rows, is_text=True) :]


def _count_fitting_rows(file: DataFile, table: list[list[str]]) -> int:
    """How many rows have as many cells as there are names. One column is no sign of a fit."""
    width = len(file.columns or table[0]) if table else 0
    return sum(len(cells) == width for cells in table if width > 1)


def _has_literal_quotes(file: DataFile, dialect: _Dialect) -> bool:
    """Whether this is the kind of TSV that never quotes, so a cell may be `"Hi," she said`."""
    try:
        spanning = [line for line, cells in _parse(file, dialect) if _holds_rows(cells)]
    except DeclarationError:
        return _is_a_table_unquoted(file, dialect)
    if spanning and _is_a_table_unquoted(file, dialect):
        raise file.error(
            "a quote opens here and closes on a later line, yet each line is a whole row too. If "
            'the quotes are text, put quotes around their cells and write each twice (""). If '
            "this is one cell, save the file as CSV.",
            spanning[0],
        )
    return False


def _is_a_table_unquoted(file: DataFile, dialect: _Dialect) -> bool:
    """Whether every row below the title has the same width, if quotes are taken for text."""
    lines = _parse(file, dialect._replace(has_quoting=False))
    widths = (len(cells) for _, cells in lines if cells)
    return len(set(dropwhile(lambda width: width == 1, widths))) <= 1


def _holds_rows(cells: list[str]) -> bool:
    """Whether a cell holds tabs and line ends, other than those of indented code."""
    return any("\t" in cell and "\n" in cell and "\n\t" not in cell for cell in cells)
