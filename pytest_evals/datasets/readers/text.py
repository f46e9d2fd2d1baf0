"""A file's text in bounded pieces, so that an oversized row is refused before it fills memory."""

import codecs
import gzip
from collections.abc import Callable, Iterator
from typing import Self, TextIO

from pytest_evals.datasets.readers.file import DataFile, option_hint
from pytest_evals.errors import DeclarationError
from pytest_evals.limits import MAX_ROW_BYTES


class Text:
    """An open text file. Every kind of line end reads as a line feed, inside cells too."""

    def __init__(self, file: DataFile) -> None:
        self._file = file
        self._encoding = file.encoding or "UTF-8"
        # Bytes read since a reader last set this to 0, as it does after each row.
        self.row_bytes = 0
        self.line = 1

    def __enter__(self) -> Self:
        is_utf8 = codecs.lookup(self._encoding).name == "utf-8"
        encoding = "utf-8-sig" if is_utf8 else self._encoding
        open_file: Callable[..., TextIO] = gzip.open if self._file.is_gzipped else open
        # Bad bytes become surrogates, which `_count` finds along with their line.
        self._stream = open_file(self._file.path, "rt", encoding=encoding, errors="surrogateescape")
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._stream.close()
        if isinstance(error, UnicodeError):
            raise self._undecodable(self.line) from None

    def read(self, size: int) -> str:
        text = self._stream.read(size)
        self._count(text)
        self.line += text.count("\n")
        return text

    def lines(self) -> Iterator[str]:
        while line := self._stream.readline(MAX_ROW_BYTES + 1):
            if not self.row_bytes:
                start = self.line
            self._count(line)
            if self.row_bytes > MAX_ROW_BYTES:
                raise self._file.too_large(start)
            self.line += 1
            yield line

    def _count(self, text: str) -> None:
        try:
            self.row_bytes += len(text) if text.isascii() else len(text.encode())
        except UnicodeEncodeError as error:
            raise self._undecodable(self.line + text.count("\n", 0, error.start)) from None

    def _undecodable(self, line: int) -> DeclarationError:
        return self._file.error(
            line,
            f"the text is not {self._encoding}. Save the file as UTF-8, or "
            f"""{option_hint('encoding = "cp1252"')} (or "utf-16", or whichever it is).""",
        )
