"""Rows of cells as named fields: what CSV, TSV and spreadsheets have in common."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import TypeAlias

from pytest_evals.datasets.readers import header
from pytest_evals.datasets.readers.file import (
    HEADER_HINT,
    THROUGH_A_DATASET,
    DataFile,
    Row,
    first_repeated,
    quoted,
)
from pytest_evals.datasets.readers.header import SAMPLE_ROWS, Cells, filled, is_blank, is_empty
from pytest_evals.errors import DeclarationError
from pytest_evals.values.fields import fold_name

# The number of the line on which a row starts, and its cells.
Line: TypeAlias = tuple[int, Cells]

_TOTALS = ("total", "totals", "grand total", "sum", "average")
_AMOUNT = r"-?\$?[\d.,]+%?"
_UNIT = r"[$€£¥%-]|USD|EUR|GBP|kg|km|cm|mm|ms|°[CF]|\(.{1,12}\)"


def table_rows(file: DataFile, lines: Iterator[Line]) -> Iterator[Row]:
    if file.header_row:
        top = _at_header_row(file, file.header_row, lines)
    elif file.columns:
        top = _under_declared_columns(file, file.columns, lines)
    else:
        top = _below_any_title(file, lines)
    # Each of those reads some lines, and returns the header followed by any that it read below it.
    if top:
        yield from _Table(file, *top[0]).rows(chain(top[1:], lines))


def _at_header_row(file: DataFile, header_row: int, lines: Iterator[Line]) -> list[Line]:
    number, cells = next((line for line in lines if line[0] >= header_row), (0, ()))
    if number != header_row or is_empty(cells):
        raise file.error("there is no header here. Correct Meta.header_row.", header_row)
    return [(number, cells)]


def _under_declared_columns(file: DataFile, names: Cells, lines: Iterator[Line]) -> list[Line]:
    sample = list(islice((line for line in lines if not is_empty(line[1])), SAMPLE_ROWS))
    widest = max((len(cells) for _, cells in sample), default=len(names))
    # It is unknown which of the columns is absent, so every value might get the wrong name.
    if widest < len(names):
        raise file.error(
            f"Meta.columns has {len(names)} names, but the rows have at most {widest} cell(s). "
            "Give one name for each column, or set Meta.delimiter.",
            line=sample[0][0],
        )
    return [(0, names), *sample]


def _below_any_title(file: DataFile, lines: Iterator[Line]) -> list[Line]:
    sample: list[Line] = []
    for number, cells in lines:
        # One blank row is enough to mark a gap, so the sample keeps no more than that.
        if not is_empty(cells) or (sample and not is_empty(sample[-1][1])):
            sample.append((number, cells))
        if len(sample) == SAMPLE_ROWS:
            break
    return sample[header.header_index([cells for _, cells in sample], is_text=file.is_text) :]


class _Table:
    """A header, and the rules by which the cells below it get their names.

    No cell that holds something is dropped, and no row that is plainly not a case becomes one:
    such a table is refused. The first row may be units or the real header, any row may be the
    header again, and the last may be totals.
    """

    def __init__(self, file: DataFile, line: int, cells: Cells) -> None:
        self._file = file
        self._is_text = file.is_text
        self._header_line = line
        self._header_width = len(cells)
        # What looks like a fault in the table may come from taking the wrong row for its header.
        self._hint = "" if file.columns else HEADER_HINT
        # The name of each column up to the last that has one. An unnamed column's is "".
        self._names = ["" if cell is None else str(cell).strip() for cell in cells]
        while not self._names[-1]:
            self._names.pop()
        if self._names[0].startswith("```"):
            raise file.error("this is a Markdown code fence. Delete it, and the closing one.", line)
        # `Answer` beside `answer` is repeated too, as either would be found under both names.
        if name := first_repeated(filled(self._names), key=fold_name):
            raise file.repeated(name, line, self._hint)
        self._bare_names = [_bare(name) for name in filled(self._names)]

    def rows(self, lines: Iterator[Line]) -> Iterator[Row]:
        names = self._names
        is_each_named = "" not in names
        previous: Cells = ()
        last: Cells = ()
        for line, cells in lines:
            if is_empty(cells):
                continue
            if not last:
                self._check_first_row(line, cells)
            if len(names) > 1 and self._is_header(cells):
                problem = f"the header is repeated here. Delete this row.{self._hint}"
                raise self._file.error(problem, line)
            previous, last, last_line = last, cells, line
            if is_each_named and len(cells) == len(names):
                yield dict(zip(names, cells, strict=True))
            else:
                yield self._irregular_row(line, cells)
        if previous and _is_totals(last, previous):
            problem = "this looks like a row of totals, not a case. Delete it."
            raise self._file.error(problem, last_line)

    def _check_first_row(self, line: int, cells: Cells) -> None:
        if self._file.columns:
            if self._is_header(cells) or header.are_usual_names(cells):
                fix = "Set Meta.columns to None. If this is a case, move it further down."
                raise self._file.error(f"the table has a header after all. {fix}", line)
        elif _is_units(cells):
            raise self._file.error("this looks like a row of units, not a case. Delete it.", line)
        elif not self._file.header_row and self._may_be_the_real_header(cells):
            raise self._file.error(
                f"this looks like a header under a title, not a case. If it is, "
                f"{THROUGH_A_DATASET} `header_row = {line}`. If it is a case, set "
                f"`header_row = {self._header_line}` there.",
                line,
            )

    def _may_be_the_real_header(self, cells: Cells) -> bool:
        """Whether this row looks as much like a header as the row that was taken for one."""
        if self._is_header(cells) or not header.are_usual_names(cells):
            return False
        is_sound = header.is_plain_header(self._names) or header.are_usual_names(self._names)
        has_phrases = any(" " in str(cell).strip() for cell in cells)
        return not (is_sound and has_phrases)

    def _is_header(self, cells: Cells) -> bool:
        # This runs for every row, and the first cell rules out nearly all of them.
        if _bare(cells[0]) not in ("", self._bare_names[0]):
            return False
        return [_bare(cell) for cell in filled(cells)] == self._bare_names

    def _irregular_row(self, line: int, cells: Cells) -> Row:
        """A row that is shorter or longer than the header, or that has an unnamed column."""
        if self._is_text and len(cells) == 1:
            raise self._file.error(
                f"the row has 1 cell, {quoted(cells[0])}, but the table has "
                f"{len(self._names)} columns. Add the missing cells, or delete the line.",
                line,
            )
        if self._is_text and self._header_width == 1:
            # Even an empty cell is too many here, or "Dear Sir," would lose its comma.
            raise self._unnamed_cell(line, 1, cells[1])
        row: Row = dict.fromkeys(filter(None, self._names))
        for column, cell in enumerate(cells):
            if column < len(self._names) and self._names[column]:
                row[self._names[column]] = cell
            # pandas and R write row numbers in a first column with no name.
            elif not is_blank(cell) and not (column == 0 and str(cell).isdecimal()):
                raise self._unnamed_cell(line, column, cell)
        return row

    def _unnamed_cell(self, line: int, column: int, cell: object) -> DeclarationError:
        file = self._file
        names = "Meta.columns" if file.columns else f"the header on {file.place(self._header_line)}"
        problem = f"column {column + 1} holds {quoted(cell)}, but has no name in {names}"
        fix = "Name the column"
        if column >= len(self._names):
            problem = f"too many cells: {problem}"
            if file.is_text:
                fix = 'Put "quotes" around a cell that holds the delimiter, or name the column'
        return file.error(f"{problem}. {fix}.{self._hint}", line)


def _bare(cell: object) -> str:
    # Files that were joined keep their byte-order marks, and a quote after one is read as text.
    return "" if cell is None else str(cell).strip('\ufeff" ').lower().replace(" ", "_")


def _is_units(cells: Cells) -> bool:
    return is_blank(cells[0]) and all(re.fullmatch(_UNIT, str(cell)) for cell in filled(cells))


def _is_totals(cells: Cells, previous: Cells) -> bool:
    """Whether a row is a word such as "Total" and amounts, with gaps that the row above lacks."""
    label, *figures = filled(cells)
    return (
        str(label).strip(" :").lower() in _TOTALS
        and 0 < len(figures) < len(filled(previous)) - 1
        and all(re.fullmatch(_AMOUNT, str(figure).strip()) for figure in figures)
    )
