"""Opening a file as text. Every kind of line end reads as a line feed, inside cells too."""

import codecs
import gzip
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from pytest_evals.datasets.readers.file import THROUGH_A_DATASET, DataFile


@contextmanager
def open_text(file: DataFile) -> Iterator[TextIO]:
    try:
        with _open(file, errors="strict") as stream:
            yield stream
    except UnicodeError:
        raise file.error(
            f"the text is not {file.encoding or 'UTF-8'}. Save the file as UTF-8, or "
            f'{THROUGH_A_DATASET} `encoding = "cp1252"` (or "utf-16", or whichever it is).',
            _first_undecodable_line(file),
        ) from None


def _open(file: DataFile, errors: str) -> TextIO:
    encoding = codecs.lookup(file.encoding or "utf-8").name
    if encoding == "utf-8":
        encoding = "utf-8-sig"  # This codec drops a byte-order mark.
    open_file: Callable[..., TextIO] = gzip.open if file.is_gzipped else open
    return open_file(file.path, "rt", encoding=encoding, errors=errors)


def _first_undecodable_line(file: DataFile) -> int:
    """Python decodes in blocks, so its error does not say in which line the bad bytes are.

    Here they are read as surrogates, and the first line that holds one cannot be encoded again.
    """
    number = 1
    with suppress(UnicodeError), _open(file, errors="surrogateescape") as stream:
        for line in stream:
            line.encode()
            number += 1
    return number
