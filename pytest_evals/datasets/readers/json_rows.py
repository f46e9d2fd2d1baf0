"""JSONL and JSON, a row at a time. Either layout is read under either extension."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from pytest_evals.datasets.readers.file import DataFile, Row, first_repeated
from pytest_evals.datasets.readers.text import open_text
from pytest_evals.datasets.readers.wrapped import name_of_rows
from pytest_evals.errors import DeclarationError
from pytest_evals.limits import MAX_DEPTH, MAX_ROW_BYTES, is_too_deep

# Files that were joined end to end keep their byte-order marks.
_SPACE = re.compile(r"[\s\ufeff]*")
# NaN is how Python and pandas write a missing value.
_CONSTANTS = {"NaN": None, "Infinity": float("inf"), "-Infinity": float("-inf")}
_LIST_OF_OBJECTS = re.compile(r"\[\s*\{")
_CHUNK = 4 * 1024 * 1024
# The window's end may cut a token such as `-Infinity` short, so it holds this much to spare.
_LONGEST_TOKEN = 16


def read(file: DataFile) -> Iterator[Row]:
    with open_text(file) as stream:
        scanner = _Scanner(file, stream)
        if scanner.peek() == "[":
            for _ in scanner.members("]"):
                yield scanner.row()
            if scanner.peek():
                raise scanner.error("more follows the list of rows. Write one object for each row.")
        elif file.suffix == ".json" and scanner.peek() == "{":
            document = scanner.document()
            if scanner.peek():  # More follows, so this was the first of several rows.
                yield document
            else:
                yield from _rows_in(document, file)
        while scanner.peek():
            yield scanner.row()


def _rows_in(document: Row, file: DataFile) -> Iterator[Row]:
    for row in document[name_of_rows(file, document)]:
        if type(row) is not dict:
            raise file.not_a_row(row, line=1)
        yield row


class _Scanner:
    """Reads JSON values one after another, without holding the whole file.

    The json module decodes each row, from a window on the file. `peek` tops the window up, so that
    it always holds a row of the largest size allowed; a value that does not end in it is too large.
    Only the list or object around the rows is parsed here, by `members` and `document`.
    """

    def __init__(self, file: DataFile, stream: TextIO) -> None:
        self._file = file
        self._stream = stream
        self._decoder = json.JSONDecoder(
            object_pairs_hook=self._object, parse_constant=_CONSTANTS.get
        )
        self._window = ""
        # The position of the next character in the window, and the line on which the window starts.
        self._at = 0
        self._first_line = 1
        self._has_more = True

    def peek(self) -> str:
        """Move to the next character that is not a space, and return it, or "" at the end."""
        while True:
            self._at = _SPACE.match(self._window, self._at).end()  # type: ignore[union-attr]
            if not self._has_more or len(self._window) - self._at > MAX_ROW_BYTES + _LONGEST_TOKEN:
                return self._window[self._at : self._at + 1]
            chunk = self._stream.read(_CHUNK)
            self._first_line = self._line(self._at)
            self._window, self._at = self._window[self._at :] + chunk, 0
            self._has_more = len(chunk) == _CHUNK

    def row(self) -> Row:
        start = self._at
        row = self._value()
        if type(row) is not dict:
            raise self._file.not_a_row(row, self._line(start))
        return row

    def document(self) -> Row:
        """An object whose lists of rows may each be larger than a row."""
        pairs = []
        for _ in self.members("}"):
            if self.peek() != '"':
                raise self.error("this is not valid JSON. Put a name in double quotes here.")
            name = self._value()
            self._expect(":")
            if self.peek() and _LIST_OF_OBJECTS.match(self._window, self._at):
                pairs.append((name, [self._value() for _ in self.members("]")]))
            else:
                pairs.append((name, self._value()))
        return self._object(pairs)

    def error(self, problem: str) -> DeclarationError:
        return self._file.error(problem, self._line(self._at))

    def members(self, closer: str) -> Iterator[None]:
        """Stop before each member of a list or object, for the caller to read it.

        A comma after the last member is allowed.
        """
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
        start = self._at
        try:
            value, end = self._decoder.raw_decode(self._window, start)
        except json.JSONDecodeError as error:
            raise self._invalid(error) from None
        except RecursionError:
            raise self._file.too_deep(self._line(start)) from None
        except ValueError:
            raise self.error("a number has too many digits. Put it in quotes.") from None
        # Each level takes two brackets, so a shorter value is within both limits.
        if end - start > 2 * MAX_DEPTH:
            written = self._window[start:end].encode()
            if len(written) > MAX_ROW_BYTES:
                raise self._file.too_large(self._line(start))
            if isinstance(value, dict) and is_too_deep(value, written):
                raise self._file.too_deep(self._line(start))
        self._at = end
        return value

    def _object(self, pairs: list[tuple[str, Any]]) -> Row:
        row = dict(pairs)
        if len(row) < len(pairs):
            name = first_repeated(name for name, _ in pairs)
            raise self._file.repeated(str(name), self._line(self._at))
        return row

    def _invalid(self, error: json.JSONDecodeError) -> DeclarationError:
        is_cut = self._has_more and error.msg.startswith("Unterminated string")
        if is_cut or error.pos - self._at > MAX_ROW_BYTES:
            return self._file.too_large(self._line(self._at))
        found = self._window[error.pos : error.pos + 30].partition("\n")[0]
        where = f"line {self._line(error.pos)}, at {found!r}" if found else "the end of the line"
        problem = error.msg.removesuffix(" at")
        return self.error(f"this is not valid JSON ({problem}: {where}). Correct or remove it.")

    def _line(self, position: int) -> int:
        return self._first_line + self._window.count("\n", 0, position)
