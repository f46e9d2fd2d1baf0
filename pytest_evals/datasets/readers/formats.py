"""Choosing a file's reader, after the checks that every format needs."""

import gzip
import os
import zlib
from collections.abc import Iterator
from importlib import import_module

from pytest_evals.datasets.readers.file import DataFile, Row
from pytest_evals.errors import suggestion

# Each of these modules has a function `read(file)`. It is imported when it is first needed.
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
# The optional library that a reader imports, and the package that installs it.
_LIBRARIES = {
    "yaml_rows": ("yaml", "PyYAML"),
    "xlsx_rows": ("python_calamine", "python-calamine"),
    "parquet_rows": ("pyarrow", "pyarrow"),
}
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def read_file(file: DataFile) -> Iterator[Row]:
    try:
        reader = _choose_reader(file)
        _check_downloaded(file)
        if file.is_gzipped:
            _check_gzip(file)
        if reader in _LIBRARIES:
            _check_installed(file, *_LIBRARIES[reader])
        yield from import_module(f".{reader}", __package__).read(file)
    except OSError as error:
        raise file.error(f"cannot be read: {error.strerror or error}.") from None
    except MemoryError:
        raise file.error("does not fit in memory. Split it into smaller files.") from None


def _choose_reader(file: DataFile) -> str:
    if not file.path.exists():
        raise file.error(f"there is no such file. {_missing_file_hint(file)}")
    reader = _READERS.get(file.suffix)
    if reader is None:
        raise file.error(
            f"cannot tell the format. Give a file that ends in {', '.join(_READERS)}. "
            "A text format may be followed by .gz."
        )
    if file.is_gzipped and reader in ("xlsx_rows", "parquet_rows"):
        raise file.error("only text formats may be gzipped. Unpack the file with gunzip.")
    if file.columns and reader not in ("csv_rows", "xlsx_rows"):
        raise file.error(f"a {file.suffix} file names its own fields. Set Meta.columns to None.")
    return reader


def _check_downloaded(file: DataFile) -> None:
    """A clone made without Git LFS holds a few lines of text in place of each large file."""
    with file.path.open("rb") as stream:
        if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
            fix = "Run `git lfs pull`, or have the CI checkout fetch LFS files."
            raise file.error(f"this is a Git LFS pointer, not the data. {fix}")


def _check_gzip(file: DataFile) -> None:
    """The checksum comes last, so an eval that takes only the first rows would miss damage."""
    try:
        with gzip.open(file.path) as stream:
            stream.seek(0, os.SEEK_END)  # This unpacks the whole file, and keeps none of it.
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise file.error(
            f"this is not gzip, or it is damaged or cut short ({error}). Download or compress "
            "it again. If it is plain text, remove .gz from its name."
        ) from None


def _check_installed(file: DataFile, library: str, package: str) -> None:
    try:
        import_module(library)
    except ImportError:
        problem = f"reading {file.suffix} files needs {package}: pip install {package}"
        raise file.error(problem) from None


def _missing_file_hint(file: DataFile) -> str:
    hint = "A relative path starts at the file that declares it."
    neighbours = file.path.parent.glob("*")
    names = sorted(path.name for path in neighbours if DataFile(path).suffix in _READERS)
    return f"{hint} {suggestion(file.path.name, names)}" if names else hint
