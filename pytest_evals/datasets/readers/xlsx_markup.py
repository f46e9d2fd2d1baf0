"""What calamine does not tell of a workbook: sizes before it is unpacked, and how cells show."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

from pytest_evals.datasets.readers.file import DataFile
from pytest_evals.limits import MAX_ROW_BYTES

_CHUNK = 1024 * 1024
# calamine holds a sheet as a full grid, and ends the process if that does not fit in memory.
_SPARE_CELLS = 5_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^<>]*?\br="([A-Z]+)(\d+)"[^<>]*(?<!/)>(?!</)')
_STYLED_CELL = re.compile(rb'<(?:\w+:)?c\s(?=[^<>]*?\br="([A-Z]+)(\d+)")[^<>]*?\bs="(\d+)"')
_FORMULA_WITH_NO_VALUE = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^<>]*t="str")[^<>]*><f[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_PADDED = re.compile(r'((?:"[^"]*"|\\.)*)(0[0 \\"-]*0)')


class Padding(NamedTuple):
    """A format such as 00000 or "T-"000."""

    prefix: str
    pattern: str


class SheetMarkup(NamedTuple):
    # By row and column from 0.
    padding: dict[tuple[int, int], Padding]
    # The first cell whose formula was never calculated, by row and column from 0.
    uncalculated: tuple[int, int] | None


class Markup:
    def __init__(self, file: DataFile, archive: ZipFile) -> None:
        self._archive = archive
        links = self._tree("xl/_rels/workbook.xml.rels")
        targets = {link.attrib["Id"]: _member(link.attrib["Target"]) for link in links}
        self._members = {
            sheet.attrib["name"]: targets[link]
            for sheet in self._tree("xl/workbook.xml").iterfind(".//{*}sheet")
            for name, link in sheet.attrib.items()
            if name.endswith("}id")
        }
        parts = {link.attrib["Type"].rpartition("/")[2]: link.attrib["Id"] for link in links}
        self._padding = self._padding_by_style(targets.get(parts.get("styles", "")))
        if (strings := targets.get(parts.get("sharedStrings", ""))) in archive.namelist():
            for _ in self._pieces(file, str(strings), b"si>"):
                pass

    def sheet(self, file: DataFile) -> SheetMarkup:
        padding: dict[tuple[int, int], Padding] = {}
        uncalculated = None
        letters: set[bytes] = set()
        count = last_row = 0
        for piece in self._pieces(file, self._members[str(file.sheet)], b"row>"):
            if cells := _FILLED_CELL.findall(piece):
                count, last_row = count + len(cells), int(cells[-1][1])
                letters.update(column for column, _ in cells)
            if not uncalculated and b"<f" in piece:
                found = _FORMULA_WITH_NO_VALUE.search(piece)
                uncalculated = _place(found[1], found[2]) if found else None
            for column, row, style in _STYLED_CELL.findall(piece) if self._padding else ():
                if int(style) in self._padding:
                    padding[_place(column, row)] = self._padding[int(style)]
        last_column = max(letters, key=_column_index, default=b"A")
        if last_row * (_column_index(last_column) + 1) > _SPARE_CELLS + 20 * count:
            raise file.error(
                last_row,
                f"a few stray cells stretch the sheet to {last_column.decode()}{last_row}. "
                "Delete the rows and columns outside the table.",
            )
        return SheetMarkup(padding, uncalculated)

    def _tree(self, member: str) -> Element:
        return fromstring(self._archive.read(member))

    def _padding_by_style(self, member: str | None) -> dict[int, Padding]:
        if member not in self._archive.namelist():
            return {}
        styles = self._tree(str(member))
        codes = {
            each.get("numFmtId"): each.get("formatCode", "").partition(";")[0]
            for each in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        return {
            index: Padding(*(re.sub(r'[\\"]', "", part) for part in found.groups()))
            for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
            if (found := _PADDED.fullmatch(codes.get(style.get("numFmtId"), "")))
        }

    def _pieces(self, file: DataFile, member: str, end: bytes) -> Iterator[bytes]:
        """A member's XML, cut only after `end`, the end of a row or of a shared text."""
        pending = b""
        with self._archive.open(member) as stream:
            while chunk := stream.read(_CHUNK):
                piece, found, pending = (pending + chunk).rpartition(end)
                yield piece + found
                # Escapes make text longer, so the exact check is made on the cells.
                if len(pending) > 2 * MAX_ROW_BYTES:
                    row = re.match(rb'[^"]*<row r="(\d+)"', pending[pending.find(b"<row ") :])
                    raise file.too_large(int(row[1]) if row else None)


def _member(target: str) -> str:
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _place(column: bytes, row: bytes) -> tuple[int, int]:
    return int(row) - 1, _column_index(column)


def _column_index(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters))) - 1
