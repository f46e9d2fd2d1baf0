"""Readers of data files, one module a format, each loaded on first use."""

from collections.abc import Iterator
from importlib import import_module

from pytest_evals.declare.readers.file import DataFile, Row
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


def read_file(file: DataFile) -> Iterator[Row]:
    try:
        if not file.path.exists():
            raise file.error(None, f"there is no such file. {_nearest_file(file)}")
        if file.suffix not in _READERS:
            raise file.error(
                None, f"cannot tell the format. Give a file that ends in {', '.join(_READERS)}."
            )
        yield from import_module(f"{__name__}.{_READERS[file.suffix]}").read(file)
    except OSError as error:
        raise file.error(None, f"cannot be read: {error.strerror or error}.") from None
    except MemoryError:
        raise file.error(None, "does not fit in memory. Split it into smaller files.") from None


def _nearest_file(file: DataFile) -> str:
    names = sorted(path.name for path in file.path.parent.glob("*") if path.suffix in _READERS)
    start = "A relative path starts at the file that declares it."
    return f"{start} {suggestion(file.path.name, names)}" if names else start
