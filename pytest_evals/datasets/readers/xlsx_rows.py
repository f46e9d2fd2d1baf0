"""Excel workbooks, with each cell as the person who typed it would expect."""

import zlib
from collections.abc import Iterator
from datetime import date, time, timedelta
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import python_calamine as calamine

from pytest_evals.datasets.readers.file import THROUGH_A_DATASET, DataFile, Row
from pytest_evals.datasets.readers.header import filled, is_plain_header, names_an_input
from pytest_evals.datasets.readers.table import Line, table_rows
from pytest_evals.datasets.readers.xlsx_markup import SheetMarkup, WorkbookMarkup
from pytest_evals.errors import suggestion
from pytest_evals.limits import MAX_ROW_BYTES


class _Sheet(NamedTuple):
    #: The workbook, with this sheet as its `sheet` option, so that errors name the sheet.
    file: DataFile
    markup: SheetMarkup
    #: The cells of each row, from A1 on.
    grid: list[list[object]]


def read(file: DataFile) -> Iterator[Row]:
    try:
        with ZipFile(file.path) as archive:
            markup = WorkbookMarkup(file, archive)
            with calamine.CalamineWorkbook.from_path(file.path) as book:
                sheets = [_load(file, book, markup, name) for name in _sheet_names(file, book)]
    except (BadZipFile, zlib.error, KeyError, ParseError, calamine.CalamineError) as error:
        fix = "Save it again as .xlsx, with no password."
        raise file.error(f"cannot be read as a workbook ({error}). {fix}") from None
    if sheet := _choose(sheets, file):
        yield from table_rows(sheet.file, _lines(sheet))


def _sheet_names(file: DataFile, book: calamine.CalamineWorkbook) -> list[str]:
    """The sheet that was asked for, or else all that are visible."""
    if file.sheet is None:
        wanted = (calamine.SheetVisibleEnum.Visible, calamine.SheetTypeEnum.WorkSheet)
        return [
            sheet.name for sheet in book.sheets_metadata if (sheet.visible, sheet.typ) == wanted
        ]
    if file.sheet not in book.sheet_names:
        raise file.error(f"no such sheet. {suggestion(file.sheet, book.sheet_names)}")
    return [file.sheet]


def _load(
    file: DataFile, book: calamine.CalamineWorkbook, markup: WorkbookMarkup, name: str
) -> _Sheet:
    file = file._replace(sheet=name)
    # The scan comes first, because it refuses a sheet that is too large to load.
    scanned = markup.scan_sheet(file, name)
    sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    grid: list[list[Any]] = sheet.to_python(
        skip_empty_area=False, preserve_errors=True, empty_as_none=True
    )
    for (row, column), (prefix, pattern) in scanned.padding.items():
        if row <= len(grid) and column <= len(grid[row - 1]):
            grid[row - 1][column - 1] = _padded(grid[row - 1][column - 1], prefix, pattern)
    # A cell merged downwards belongs to each row that it spans, if that row has more in it.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for cells in grid[top + 1 : bottom + 1]:
            if left < len(cells) and filled(cells):
                cells[left] = grid[top][left]
    return _Sheet(file, scanned, grid)


def _choose(sheets: list[_Sheet], file: DataFile) -> _Sheet | None:
    """The only sheet with a table, or None if all are empty."""
    used = [sheet for sheet in sheets if any(map(filled, sheet.grid))]
    tables = [sheet for sheet in used if not _is_notes(sheet)] or used
    if len(tables) > 1:
        names = ", ".join(repr(sheet.file.sheet) for sheet in tables)
        fix = f"To choose one, {THROUGH_A_DATASET} `sheet = {tables[0].file.sheet!r}`."
        raise file.error(f"several sheets hold a table: {names}. {fix}")
    return tables[0] if tables else None


def _is_notes(sheet: _Sheet) -> bool:
    """Whether a sheet is a single column with no field's name on top."""
    if sheet.file.columns and len(sheet.file.columns) == 1:
        return False
    if any(len(filled(row)) > 1 for row in sheet.grid):
        return False
    top, *rest = filter(filled, sheet.grid)
    return not (rest and (is_plain_header(top) or names_an_input(top)))


def _lines(sheet: _Sheet) -> Iterator[Line]:
    file, markup, grid = sheet
    if markup.uncalculated:
        row, column = markup.uncalculated
        fix = "Open the file in a spreadsheet program and save it."
        raise file.error(f"the formula in column {column} was never calculated. {fix}", row)
    for number, row_cells in enumerate(grid, 1):
        cells = [_cell(cell, file, number) for cell in row_cells]
        while cells and cells[-1] is None:
            cells.pop()
        if sum(len(cell.encode()) for cell in cells if type(cell) is str) > MAX_ROW_BYTES:
            raise file.too_large(number)
        yield number, cells


def _padded(value: Any, prefix: str, pattern: str) -> object:
    """A number as its format shows it: 501 in the pattern 00000 is the text 00501."""
    if type(value) not in (int, float) or value < 0 or value % 1:
        return value
    digits = f"{int(value):0{pattern.count('0')}}"
    if len(digits) > pattern.count("0"):
        return prefix + digits
    return prefix + pattern.replace("0", "{}").format(*digits)


def _cell(value: object, file: DataFile, row: int) -> object:
    if type(value) is str:
        return value.replace("\r\n", "\n")
    if type(value) is float:
        if value.is_integer() and abs(value) <= 2**53:
            return int(value)
        # A spreadsheet shows 15 digits, so its 0.1 + 0.2 is 0.3.
        rounded = float(f"{value:.15g}")
        return int(rounded) if rounded.is_integer() and abs(rounded) < 1e15 else rounded
    if isinstance(value, date | time | timedelta):
        return str(value)
    if isinstance(value, calamine.CellError):
        raise file.error(f"a cell holds the error {value.value}. Correct or clear it.", row)
    return value
