"""A run as one JSON file."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pytest_evals.errors import StoreError
from pytest_evals.store.records import FORMAT, Run

STDOUT = Path("-")
_CASES_PER_PIECE = 200
_BETWEEN_CASES = b",\n    "


class _Versioned(msgspec.Struct):
    format: int


def write_run(path: Path, run: Run) -> None:
    write_atomically(path, run_json(run))


def run_json(run: Run) -> Iterator[bytes]:
    """Indented JSON with one case a line, in pieces, so that a large run is not held twice."""
    encode = msgspec.json.Encoder().encode
    # The run is indented with a marker in place of each eval's cases, and split at the markers.
    marker = os.urandom(16).hex()
    outline = replace(run, evals=[replace(result, cases=[marker]) for result in run.evals])
    first, *rest = msgspec.json.format(encode(outline), indent=1).split(encode(marker))
    yield first
    for result, after in zip(run.evals, rest, strict=True):
        for start in range(0, len(result.cases), _CASES_PER_PIECE):
            if start:
                yield _BETWEEN_CASES
            yield _BETWEEN_CASES.join(map(encode, result.cases[start : start + _CASES_PER_PIECE]))
        yield after
    yield b"\n"


def decode_run(data: bytes, origin: Path) -> Run:
    # An editor may have put a byte-order mark on a committed baseline.
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        try:
            run = msgspec.json.decode(data, type=Run)
        except msgspec.ValidationError:
            # A newer format need not fit these records, and that is the more useful thing to say.
            _check_format(msgspec.json.decode(data, type=_Versioned).format, origin)
            raise
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise StoreError(f"{origin} is damaged, or is not a stored run: {error}") from None
    _check_format(run.format, origin)
    return run


def _check_format(version: int, origin: Path) -> None:
    if version > FORMAT:
        raise StoreError(
            f"{origin} is in format {version}, newer than the format {FORMAT} that this version "
            "of pytest-evals reads. Upgrade to open it."
        )
    if version < 1:
        raise StoreError(f"{origin} is damaged: there is no format {version}.")


def read_run(path: Path) -> Run:
    try:
        return decode_run(path.read_bytes(), path)
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from None


def write_atomically(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Readers find the old file or the whole new one, whatever happens meanwhile."""
    pieces = [data] if isinstance(data, bytes) else data
    try:
        if path == STDOUT:
            sys.stdout.buffer.writelines(pieces)
            sys.stdout.buffer.flush()
        elif path.exists() and not path.is_file():
            # A pipe or a device, such as /dev/stdout, must not be replaced.
            path.write_bytes(b"".join(pieces))
        else:
            _replace(path.resolve(), pieces)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}.") from None


def _replace(path: Path, pieces: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
