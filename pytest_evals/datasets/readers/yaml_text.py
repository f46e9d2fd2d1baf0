"""The YAML parser's input, with what its events do not tell."""

import re

from pytest_evals.datasets.readers.file import DataFile
from pytest_evals.datasets.readers.text import Text
from pytest_evals.limits import MAX_ROW_BYTES

# The parser reads this far ahead of its events, at most.
_LOOKAHEAD = 64 * 1024
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f]")
_HASH_WORD = re.compile(r"(?<![ \t])[ \t]++#[^\s#]")
_OVERLAP = 200


class YamlText:
    def __init__(self, file: DataFile, text: Text) -> None:
        self._file = file
        self._text = text
        self.row_line = 1
        # Where the space before each word such as #12 begins, in characters.
        self.hash_words: set[int] = set()
        # The characters read so far. A gzipped file's size on disk says little about that.
        self.length = 0
        self._tail = ""

    def begin_row(self, line: int) -> None:
        self._text.row_bytes, self.row_line = 0, line

    def read(self, size: int) -> str:
        """It ends in an error as soon as one row is too long."""
        if self._text.row_bytes > MAX_ROW_BYTES + _LOOKAHEAD:
            raise self._file.too_large(self.row_line)
        line, piece = self._text.line, self._text.read(size)
        if found := _CONTROL.search(piece):
            raise self._file.error(
                line + piece.count("\n", 0, found.start()),
                f"YAML cannot hold this control character. Write it as {ascii(found[0])[1:-1]}, "
                "in double quotes.",
            )
        start, seen = self.length - len(self._tail), self._tail + piece
        if "#" in seen:
            self.hash_words.update(start + at.start() for at in _HASH_WORD.finditer(seen))
        self._tail, self.length = seen[-_OVERLAP:], self.length + len(piece)
        return piece
