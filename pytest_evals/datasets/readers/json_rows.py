"""JSONL and JSON, a row at a time. Either layout is read under either extension."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pytest_evals.datasets.readers.file import DataFile, Row, first_repeated
from pytest_evals.datasets.readers.text import Text
from pytest_evals.errors import DeclarationError
from pytest_evals.limits import MAX_DEPTH, MAX_ROW_BYTES, is_too_deep

# Files that were joined end to end keep their byte-order marks.
_skip_space = re.compile(r"[\s\ufeff]*").match
_LIST_OF_OBJECTS = re.compile(r"\[\s*\{")
_CHUNK = 4 * 1024 * 1024
# No token that a window's end can cut short, a string aside, is longer.
_LONGEST_TOKEN = 16


def read(file: DataFile) -> Iterator[Row]:
    with Text(file) as text:
        scanner = _Scanner(file, text)
        if scanner.peek() == "[":
            yield from scanner.list_of_rows()
            if scanner.peek():
                raise scanner.error("more follows the list of rows. Write one object for each row.")
            return
        if file.suffix == ".json" and scanner.peek() == "{":
            document = scanner.document()
            if not scanner.peek():
                yield from _rows_in(document, file)
                return
            yield document
        while scanner.peek():
            yield scanner.row()


def _rows_in(document: Row, file: DataFile) -> Iterator[Row]:
    for row in document[file.list_name(document)]:
        if type(row) is not dict:
            raise file.not_a_row(1, row)
        yield row


class _Scanner:
    """Reads values from a window on the file that always holds a whole row of the largest size."""

    def __init__(self, file: DataFile, text: Text) -> None:
        self._file = file
        self._text = text
        self._window = ""
        self._at = 0
        self._first_line = 1
        self._has_more = True
        # NaN is how Python and pandas write a missing value.
        constants = {"NaN": None, "Infinity": float("inf"), "-Infinity": float("-inf")}
        decoder = json.JSONDecoder(object_pairs_hook=self._object, parse_constant=constants.get)
        self._decode = decoder.raw_decode

    def peek(self) -> str:
        """Moves to the next character that is not a space, and gives it; "" at the end."""
        while True:
            self._at = _skip_space(self._window, self._at).end()  # type: ignore[union-attr]
            if not self._has_more or len(self._window) - self._at > MAX_ROW_BYTES + _LONGEST_TOKEN:
                return self._window[self._at : self._at + 1]
            chunk = self._text.read(_CHUNK)
            self._first_line = self._line(self._at)
            self._window, self._at = self._window[self._at :] + chunk, 0
            self._has_more = len(chunk) == _CHUNK

    def row(self) -> Row:
        start = self._at
        row = self._value()
        if type(row) is not dict:
            raise self._file.not_a_row(self._line(start), row)
        return row

    def list_of_rows(self) -> Iterator[Row]:
        return (self.row() for _ in self._members("]"))

    def document(self) -> Row:
        """An object whose lists of rows may each be larger than a row."""
        pairs = []
        for _ in self._members("}"):
            if self.peek() != '"':
                raise self.error("this is not valid JSON. Put a name in double quotes here.")
            name = self._value()
            self._expect(":")
            has_rows = self.peek() and _LIST_OF_OBJECTS.match(self._window, self._at)
            values = (self._value() for _ in self._members("]"))
            pairs.append((name, list(values) if has_rows else self._value()))
        return self._object(pairs)

    def error(self, problem: str) -> DeclarationError:
        return self._file.error(self._line(self._at), problem)

    def _members(self, closer: str) -> Iterator[None]:
        """Stops at each member of a list or object. A comma after the last does no harm."""
        self._at += 1
        while self.peek() != closer:
            yield
            if self.peek() != closer:
                self._expect(",", closer)
        self._at += 1

    def _expect(self, mark: str, *others: str) -> None:
        if self.peek() != mark:
            missing = " or ".join(map(repr, (mark, *others)))
            raise self.error(f"this is not valid JSON. Add the missing {missing}.")
        self._at += 1

    def _value(self) -> Any:
        window, start = self._window, self._at
        try:
            value, end = self._decode(window, start)
        except json.JSONDecodeError as error:
            raise self._invalid(error) from None
        except RecursionError:
            raise self._file.too_deep(self._line(start)) from None
        except ValueError:
            raise self.error("a number has too many digits. Put it in quotes.") from None
        if end - start > 2 * MAX_DEPTH:
            self._check_limits(value, window[start:end])
        self._at = end
        return value

    def _check_limits(self, value: Any, written: str) -> None:
        if len(written) * 4 > MAX_ROW_BYTES and len(written.encode()) > MAX_ROW_BYTES:
            raise self._file.too_large(self._line(self._at))
        brackets = written.count("[") + written.count("{")
        if brackets > MAX_DEPTH and isinstance(value, dict) and is_too_deep(value):
            raise self._file.too_deep(self._line(self._at))

    def _object(self, pairs: list[tuple[str, Any]]) -> Row:
        row = dict(pairs)
        if len(row) < len(pairs):
            name = first_repeated(name for name, _ in pairs)
            raise self._file.repeated(self._line(self._at), str(name))
        return row

    def _invalid(self, error: json.JSONDecodeError) -> DeclarationError:
        is_cut = self._has_more and error.msg.startswith("Unterminated string")
        if is_cut or error.pos - self._at > MAX_ROW_BYTES:
            return self._file.too_large(self._line(self._at))
        found = self._window[error.pos : error.pos + 30].partition("\n")[0]
        where = f"line {self._line(error.pos)}, at {found!r}" if found else "the end of the line"
        return self.error(
            f"this is not valid JSON ({error.msg.removesuffix(' at')}: {where}). "
            "Correct or remove it."
        )

    def _line(self, position: int) -> int:
        return self._first_line + self._window.count("\n", 0, position)
