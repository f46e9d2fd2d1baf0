"""A run as one JSON file."""

import os
from pathlib import Path

import msgspec

from pytest_evals.errors import StoreError
from pytest_evals.results.records import FORMAT, Run


class _Versioned(msgspec.Struct):
    format: int


def encode_run(run: Run) -> bytes:
    return msgspec.json.format(msgspec.json.encode(run), indent=1)


def decode_run(data: bytes, origin: Path) -> Run:
    # An editor may have put a byte-order mark on a committed baseline.
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        try:
            run = msgspec.json.decode(data, type=Run)
        except msgspec.ValidationError:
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


def write_atomically(path: Path, data: bytes) -> None:
    """Readers find the old file or the whole new one, whatever happens meanwhile."""
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device, such as /dev/stdout, must not be replaced.
            path.write_bytes(data)
        else:
            _replace(path.resolve(), data)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}.") from None


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
