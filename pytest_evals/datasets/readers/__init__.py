"""Readers of data files, one module a format, each loaded on first use."""

from collections.abc import Iterator
from importlib import import_module

from pytest_evals.datasets.readers.file import DataFile, Row
from pytest_evals.errors import suggestion

_READERS = {
    ".jsonl": "json_rows",
    ".ndjson": "json_rows",
    ".json": "json_rows",
    ".csv": "csv_rows",
    ".tsv": "csv_rows",
    ".yaml": "yaml_rows",
    ".yml": "yaml_rows",
    ".xlsx": "xlsx_rows",
    ".xlsm": "xlsx_rows",
    ".parquet": "parquet_rows",
}
_BINARY_FORMATS = (".xlsx", ".xlsm", ".parquet")
_TABLE_FORMATS = (".csv", ".tsv", ".xlsx", ".xlsm")
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_LARGEST_LFS_POINTER = 1024


def read_file(file: DataFile) -> Iterator[Row]:
    try:
        _check_format(file)
        _check_downloaded(file)
        if file.is_gzipped:
            _check_gzip(file)
        yield from import_module(f"{__name__}.{_READERS[file.suffix]}").read(file)
    except OSError as error:
        raise file.error(None, f"cannot be read: {error.strerror or error}.") from None
    except MemoryError:
        raise file.error(None, "does not fit in memory. Split it into smaller files.") from None


def _check_format(file: DataFile) -> None:
    if not file.path.exists():
        raise file.error(None, f"there is no such file. {_nearest_file(file)}")
    if file.suffix not in _READERS:
        raise file.error(
            None,
            f"cannot tell the format. Give a file that ends in {', '.join(_READERS)}. "
            "A text format may be followed by .gz.",
        )
    if file.is_gzipped and file.suffix in _BINARY_FORMATS:
        raise file.error(None, "only text formats may be gzipped. Unpack the file with gunzip.")
    if file.columns and file.suffix not in _TABLE_FORMATS:
        raise file.error(
            None, f"a {file.suffix} file names its own fields. Set Meta.columns to None."
        )


def _check_downloaded(file: DataFile) -> None:
    """A clone made without Git LFS holds a few lines of text in place of each large file."""
    could_be_pointer = 0 < file.path.stat().st_size <= _LARGEST_LFS_POINTER
    if could_be_pointer and file.path.read_bytes().startswith(_LFS_POINTER):
        raise file.error(
            None,
            "this is a Git LFS pointer, not the data. Run `git lfs pull`, or have the CI "
            "checkout fetch LFS files.",
        )


def _check_gzip(file: DataFile) -> None:
    """Unpacks the file once before any row is read, keeping nothing.

    The checksum comes last, so an eval that takes only the first rows would miss damage to them.
    """
    import gzip
    import zlib

    try:
        with gzip.open(file.path) as stream:
            while stream.read(1024 * 1024):
                pass
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise file.error(
            None,
            f"this is not gzip, or it is damaged or cut short ({error}). Download or compress "
            "it again. If it is plain text, remove .gz from its name.",
        ) from None


def _nearest_file(file: DataFile) -> str:
    neighbours = file.path.parent.glob("*")
    names = sorted(path.name for path in neighbours if DataFile(path).suffix in _READERS)
    start = "A relative path starts at the file that declares it."
    return f"{start} {suggestion(file.path.name, names)}" if names else start
