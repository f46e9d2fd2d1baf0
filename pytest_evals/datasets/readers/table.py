"""Rows of cells as named fields: what CSV, TSV and spreadsheets have in common."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, TypeAlias

from pytest_evals.datasets.readers.file import (
    HEADER_HINT,
    DataFile,
    Row,
    first_repeated,
    option_hint,
)
from pytest_evals.datasets.readers.header import (
    SAMPLE_ROWS,
    are_usual_names,
    filled,
    header_index,
    is_blank,
    is_empty,
    is_plain_header,
)
from pytest_evals.errors import DeclarationError
from pytest_evals.values.fields import fold_name
from pytest_evals.values.secrets import shortened

# The line on which a row starts, and its cells.
Line: TypeAlias = tuple[int, Sequence[Any]]

_TOTALS = ("total", "totals", "grand total", "sum", "average")
_AMOUNT = r"-?\$?[\d.,]+%?"
_UNIT = r"[$€£¥%-]|USD|EUR|GBP|kg|km|cm|mm|ms|°[CF]|\(.{1,12}\)"


def table_rows(file: DataFile, lines: Iterator[Line], *, is_text: bool) -> Iterator[Row]:
    header: Line | None
    if file.columns:
        header, lines = _declared_header(file, lines)
    else:
        header, lines = _split_header(file, lines, is_text=is_text)
    if header is None:
        return
    table = _Table(file, header, is_text=is_text)
    names, width, is_regular = table.names, len(table.names), "" not in table.names
    previous = last = header
    for line in lines:
        cells = line[1]
        if is_empty(cells):
            continue
        if last is header:
            table.check_first_row(*line)
        if width > 1 and table.is_header(cells):
            raise file.error(line[0], f"the header is repeated here. Delete this row.{table.hint}")
        previous, last = last, line
        if is_regular and len(cells) == width:
            yield dict(zip(names, cells, strict=True))
        else:
            yield table.irregular_row(*line)
    if previous is not header and _is_totals(last[1], previous[1]):
        raise file.error(last[0], "this looks like a row of totals, not a case. Delete it.")


def _declared_header(file: DataFile, lines: Iterator[Line]) -> tuple[Line, Iterator[Line]]:
    """`Meta.columns` as a header that stands above the file's first line."""
    names = file.columns or ()
    sample = list(islice((line for line in lines if not is_empty(line[1])), SAMPLE_ROWS))
    widest = max((len(cells) for _, cells in sample), default=len(names))
    # It is unknown which of the columns is absent, so every value might get the wrong name.
    if widest < len(names):
        raise file.error(
            sample[0][0],
            f"Meta.columns has {len(names)} names, but the rows have at most {widest} cell(s). "
            "Give one name for each column, or set Meta.delimiter.",
        )
    return (0, names), chain(sample, lines)


def _split_header(
    file: DataFile, lines: Iterator[Line], *, is_text: bool
) -> tuple[Line | None, Iterator[Line]]:
    if file.header_row is not None:
        header = next((line for line in lines if line[0] >= file.header_row), None)
        if header is None or header[0] != file.header_row or is_empty(header[1]):
            raise file.error(file.header_row, "there is no header here. Correct Meta.header_row.")
        return header, lines
    sample: list[Line] = []
    for line in lines:
        # One blank row is enough to mark a gap.
        if not is_empty(line[1]) or (sample and not is_empty(sample[-1][1])):
            sample.append(line)
        if len(sample) == SAMPLE_ROWS:
            break
    if not sample:
        return None, lines
    index = header_index([cells for _, cells in sample], is_text=is_text)
    return sample[index], chain(sample[index + 1 :], lines)


def _bare(cell: Any) -> str:
    # Files that were joined keep their byte-order marks, and a quote after one is read as text.
    return "" if cell is None else str(cell).strip('\ufeff" ').lower().replace(" ", "_")


def _is_units(cells: Sequence[Any]) -> bool:
    return is_blank(cells[0]) and all(re.fullmatch(_UNIT, str(cell)) for cell in filled(cells))


def _is_totals(cells: Sequence[Any], previous: Sequence[Any]) -> bool:
    label, *figures = filled(cells)
    return (
        str(label).strip(" :").lower() in _TOTALS
        and 0 < len(figures) < len(filled(previous)) - 1
        and all(re.fullmatch(_AMOUNT, str(figure).strip()) for figure in figures)
    )


class _Table:
    """A header, and the rules by which the cells below it get their names."""

    def __init__(self, file: DataFile, header: Line, *, is_text: bool) -> None:
        self._file = file
        self._is_text = is_text
        self._header_line, cells = header
        self._header_width = len(cells)
        # What looks like a fault in the table may come from taking the wrong row for its header.
        self.hint = "" if file.columns else HEADER_HINT
        self.names = ["" if cell is None else str(cell).strip() for cell in cells]
        while not self.names[-1]:
            self.names.pop()
        if self.names[0].startswith("```"):
            raise file.error(
                self._header_line, "this is a Markdown code fence. Delete it, and the closing one."
            )
        # `Answer` beside `answer` is repeated too, as either would be found under both names.
        if (name := first_repeated(filter(None, self.names), key=fold_name)) is not None:
            raise file.repeated(self._header_line, name, self.hint)
        self._bare_names = list(map(_bare, filled(self.names)))

    def check_first_row(self, line: int, cells: Sequence[Any]) -> None:
        if self._file.columns:
            if self.is_header(cells) or are_usual_names(cells):
                raise self._file.error(
                    line,
                    "the table has a header after all. Set Meta.columns to None. If this is a "
                    "case, move it further down.",
                )
        elif _is_units(cells):
            raise self._file.error(line, "this looks like a row of units, not a case. Delete it.")
        elif self._is_below_a_title(cells):
            raise self._file.error(
                line,
                "this looks like a header under a title, not a case. If it is, "
                f"{option_hint(f'header_row = {line}')}. If it is a case, set "
                f"`header_row = {self._header_line}` there.",
            )

    def _is_below_a_title(self, cells: Sequence[Any]) -> bool:
        """Whether this row looks as much like a header as the row that was taken for one."""
        if self._file.header_row is not None or self.is_header(cells):
            return False
        is_header_sound = is_plain_header(self.names) or are_usual_names(self.names)
        has_phrases = any(" " in str(cell).strip() for cell in cells)
        return are_usual_names(cells) and not (is_header_sound and has_phrases)

    def is_header(self, cells: Sequence[Any]) -> bool:
        first = _bare(cells[0])
        if first and first != self._bare_names[0]:
            return False
        return list(map(_bare, filled(cells))) == self._bare_names

    def irregular_row(self, line: int, cells: Sequence[Any]) -> Row:
        if self._is_text and len(cells) == 1:
            raise self._file.error(
                line,
                f"the row has 1 cell, {shortened(repr(cells[0]), 60)}, but the table has "
                f"{len(self.names)} columns. Add the missing cells, or delete the line.",
            )
        if self._is_text and self._header_width == 1:
            # An empty cell is too many here, or "Dear Sir," would lose its comma.
            raise self._unnamed(line, 1, cells[1])
        row: Row = dict.fromkeys(filter(None, self.names))
        for column, cell in enumerate(cells):
            if column < len(self.names) and self.names[column]:
                row[self.names[column]] = cell
            # pandas and R write row numbers in a first column with no name.
            elif not is_blank(cell) and not (column == 0 and str(cell).isdecimal()):
                raise self._unnamed(line, column, cell)
        return row

    def _unnamed(self, line: int, column: int, cell: Any) -> DeclarationError:
        is_extra = column >= len(self.names)
        fix = "Name the column"
        if is_extra and self._is_text:
            fix = 'Put "quotes" around a cell that holds the delimiter, or name the column'
        unit = "line" if self._is_text else "row"
        names = (
            "Meta.columns" if self._file.columns else f"the header on {unit} {self._header_line}"
        )
        return self._file.error(
            line,
            f"{'too many cells: ' if is_extra else ''}column {column + 1} holds "
            f"{shortened(repr(cell), 60)}, but has no name in {names}. {fix}.{self.hint}",
        )
