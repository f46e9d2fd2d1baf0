"""Excel workbooks, with each cell as the person who typed it would expect."""

from collections.abc import Iterator
from datetime import date, time, timedelta
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

from pytest_evals.datasets.readers.file import DataFile, Row, option_hint
from pytest_evals.datasets.readers.header import filled, is_plain_header, names_an_input
from pytest_evals.datasets.readers.table import Line, table_rows
from pytest_evals.datasets.readers.xlsx_markup import Markup, Padding, SheetMarkup
from pytest_evals.errors import suggestion
from pytest_evals.limits import MAX_ROW_BYTES


class _Sheet(NamedTuple):
    file: DataFile
    markup: SheetMarkup
    # From cell A1 on.
    grid: list[list[Any]]
    merged: list[tuple[tuple[int, int], tuple[int, int]]]


def read(file: DataFile) -> Iterator[Row]:
    calamine = file.library("python_calamine", "python-calamine")
    try:
        with ZipFile(file.path) as archive:
            markup = Markup(file, archive)
            with calamine.CalamineWorkbook.from_path(file.path) as book:
                sheets = [_load(book, markup, file._replace(sheet=n)) for n in _names(book, file)]
    except (BadZipFile, ZlibError, KeyError, ParseError, calamine.CalamineError) as error:
        raise file.error(
            None,
            f"cannot be read as a workbook ({error}). Save it again as .xlsx, with no password.",
        ) from None
    if (sheet := _choose(sheets, file)) is not None:
        yield from table_rows(sheet.file, _lines(sheet), is_text=False)


def _names(book: Any, file: DataFile) -> list[str]:
    if file.sheet is None:
        return [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.visible == type(sheet.visible).Visible
            and sheet.typ == type(sheet.typ).WorkSheet
        ]
    if file.sheet not in book.sheet_names:
        raise file.error(None, f"no such sheet. {suggestion(file.sheet, book.sheet_names)}")
    return [file.sheet]


def _load(book: Any, markup: Markup, file: DataFile) -> _Sheet:
    checked = markup.sheet(file)
    sheet = book.get_sheet_by_name(file.sheet, load_merged_cells=True)
    grid = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    return _Sheet(file, checked, grid, sheet.merged_cell_ranges)


def _choose(sheets: list[_Sheet], file: DataFile) -> _Sheet | None:
    """The only sheet with a table."""
    used = [sheet for sheet in sheets if any(map(filled, sheet.grid))]
    tables = [sheet for sheet in used if not _is_notes(sheet)] or used
    if len(tables) > 1:
        names = ", ".join(repr(sheet.file.sheet) for sheet in tables)
        hint = option_hint(f"sheet = {tables[0].file.sheet!r}")
        raise file.error(None, f"several sheets hold a table: {names}. To choose one, {hint}.")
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
    file, markup, grid, merged = sheet
    if markup.uncalculated:
        raise file.error(
            markup.uncalculated[0] + 1,
            f"the formula in column {markup.uncalculated[1] + 1} was never calculated. Open the "
            "file in a spreadsheet program and save it.",
        )
    for (row, column), padding in markup.padding.items():
        if row < len(grid) and column < len(grid[row]):
            grid[row][column] = _padded(grid[row][column], padding)
    _fill_merged(grid, merged)
    for number, row_cells in enumerate(grid, 1):
        cells = [_cell(cell, file, number) for cell in row_cells]
        while cells and cells[-1] is None:
            cells.pop()
        if sum(len(cell.encode()) for cell in cells if type(cell) is str) > MAX_ROW_BYTES:
            raise file.too_large(number)
        yield number, cells


def _fill_merged(grid: list[list[Any]], merged: list[Any]) -> None:
    """A cell merged downwards belongs to each row that it spans, if that row has more in it."""
    spanned = [
        (row, left, grid[top][left])
        for (top, left), (bottom, _) in merged
        for row in grid[top + 1 : bottom + 1]
        if left < len(row) and filled(row)
    ]
    for row, column, value in spanned:
        row[column] = value


def _padded(value: Any, padding: Padding) -> Any:
    """501 in the format 00000 is the text 00501."""
    if type(value) not in (int, float) or value < 0 or value % 1:
        return value
    prefix, pattern = padding
    digits = f"{int(value):0{pattern.count('0')}}"
    if len(digits) > pattern.count("0"):
        return prefix + digits
    return prefix + pattern.replace("0", "{}").format(*digits)


def _cell(value: Any, file: DataFile, number: int) -> Any:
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
    if type(value).__name__ == "CellError":
        raise file.error(number, f"a cell holds the error {value.value}. Correct or clear it.")
    return value
