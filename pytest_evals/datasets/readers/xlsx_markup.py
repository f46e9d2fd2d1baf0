"""What calamine does not tell of a workbook: its size before it is unpacked, and cells' formats.

A workbook is a zip archive of XML files. Its sheets are searched with regular expressions, a piece
at a time, because an XML parser would read a huge cell whole.
"""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree
from zipfile import ZipFile

from pytest_evals.datasets.readers.file import DataFile
from pytest_evals.limits import MAX_ROW_BYTES

# calamine holds a sheet as a full grid, and ends the process if that does not fit in memory.
_SPARE_CELLS = 5_000_000
# The first two groups of each of these are a cell's column, as letters, and its row.
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^<>]*?\br="([A-Z]+)(\d+)"[^<>]*(?<!/)>(?!</)')
_STYLED_CELL = re.compile(rb'<(?:\w+:)?c\s(?=[^<>]*?\br="([A-Z]+)(\d+)")[^<>]*?\bs="(\d+)"')
_FORMULA_WITH_NO_VALUE = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^<>]*t="str")[^<>]*><f[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
# A number format such as 00000 or "T-"000. Its groups are the prefix and the pattern of zeros.
_PADDED_FORMAT = re.compile(r'((?:"[^"]*"|\\.)*)(0[0 \\"-]*0)')


@dataclass
class SheetMarkup:
    """What a sheet's XML says of its cells, each of which is named by row and column from 1."""

    #: The prefix and the pattern of each cell whose format puts zeros in front of a number.
    padding: dict[tuple[int, int], list[str]] = field(default_factory=dict)
    #: The first cell whose formula was never calculated.
    uncalculated: tuple[int, int] | None = None


class WorkbookMarkup:
    """Scans a workbook's XML, and refuses one that calamine could not hold in memory."""

    def __init__(self, file: DataFile, archive: ZipFile) -> None:
        self._archive = archive
        # The name in the archive of each part of the workbook, by the id of the link to it.
        self._members: dict[str, str] = {}
        self._padding_by_style: dict[int, list[str]] = {}
        for link in self._tree("xl/_rels/workbook.xml.rels"):
            member = posixpath.join("/xl", link.attrib["Target"]).removeprefix("/")
            self._members[link.attrib["Id"]] = member
            kind = link.attrib["Type"].rpartition("/")[2]
            if kind == "styles" and member in archive.namelist():
                self._read_styles(member)
            elif kind == "sharedStrings" and member in archive.namelist():
                for _ in self._pieces(file, member, b"si>"):
                    pass  # Reading the pieces checks their size.
        self._sheet_ids = {
            sheet.attrib["name"]: value
            for sheet in self._tree("xl/workbook.xml").iterfind(".//{*}sheet")
            for attribute, value in sheet.attrib.items()
            if attribute.endswith("}id")
        }

    def scan_sheet(self, file: DataFile, name: str) -> SheetMarkup:
        markup = SheetMarkup()
        columns: set[bytes] = set()
        filled_cells = last_row = 0
        for piece in self._pieces(file, self._members[self._sheet_ids[name]], b"row>"):
            if cells := _FILLED_CELL.findall(piece):
                filled_cells += len(cells)
                last_row = int(cells[-1][1])
                columns.update(column for column, _ in cells)
            self._note_formulas_and_formats(piece, markup)
        last_column = max(columns, key=_column_number, default=b"A")
        if last_row * _column_number(last_column) > _SPARE_CELLS + 20 * filled_cells:
            raise file.error(
                f"a few stray cells stretch the sheet to {last_column.decode()}{last_row}. "
                "Delete the rows and columns outside the table.",
                last_row,
            )
        return markup

    def _note_formulas_and_formats(self, piece: bytes, markup: SheetMarkup) -> None:
        may_have_formula = markup.uncalculated is None and b"<f" in piece
        if may_have_formula and (found := _FORMULA_WITH_NO_VALUE.search(piece)):
            markup.uncalculated = int(found[2]), _column_number(found[1])
        if self._padding_by_style:
            for column, row, style in _STYLED_CELL.findall(piece):
                if padding := self._padding_by_style.get(int(style)):
                    markup.padding[int(row), _column_number(column)] = padding

    def _tree(self, member: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._archive.read(member))

    def _read_styles(self, member: str) -> None:
        styles = self._tree(member)
        formats = {
            # What follows a semicolon is for negative numbers, zero and text.
            each.get("numFmtId"): each.get("formatCode", "").partition(";")[0]
            for each in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
            if found := _PADDED_FORMAT.fullmatch(formats.get(style.get("numFmtId"), "")):
                self._padding_by_style[index] = [
                    re.sub(r'[\\"]', "", one) for one in found.groups()
                ]

    def _pieces(self, file: DataFile, member: str, end: bytes) -> Iterator[bytes]:
        """A member's XML, cut only after `end`, the end of a row or of a shared text."""
        pending = b""
        with self._archive.open(member) as stream:
            while chunk := stream.read(1024 * 1024):
                piece, found, pending = (pending + chunk).rpartition(end)
                yield piece + found
                # Escapes make text longer, so the exact check is made later, on the cells.
                if len(pending) > 2 * MAX_ROW_BYTES:
                    row = re.search(rb'<row r="(\d+)"', pending)
                    raise file.too_large(int(row[1]) if row else None)


def _column_number(letters: bytes) -> int:
    """A is 1, and AA is 27."""
    number = 0
    for letter in letters:
        number = number * 26 + letter - ord("A") + 1
    return number
