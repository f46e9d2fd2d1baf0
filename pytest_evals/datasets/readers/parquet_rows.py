"""Parquet, a few rows at a time."""

from collections.abc import Iterator
from typing import Any

from pytest_evals.datasets.readers.file import DataFile, Row, first_repeated
from pytest_evals.datasets.readers.frames import arrow_rows
from pytest_evals.limits import MAX_ROW_BYTES

_BATCH_ROWS = 256


def read(file: DataFile) -> Iterator[Row]:
    arrow = file.library("pyarrow", "pyarrow")
    parquet = file.library("pyarrow.parquet", "pyarrow")
    with file.path.open("rb") as stream:
        try:
            yield from _rows(file, parquet.ParquetFile(stream))
        except MemoryError:
            raise
        except (arrow.ArrowException, OSError, KeyError, ValueError, OverflowError) as error:
            raise file.error(
                None, f"cannot be read as Parquet ({str(error).strip():.200}). Export it again."
            ) from None


def _rows(file: DataFile, table: Any) -> Iterator[Row]:
    names = table.schema_arrow.names
    if (name := first_repeated(names)) is not None:
        raise file.repeated(None, name)
    _check_row_groups(file, table.metadata)
    # pandas stores an index that has no name as a column of this form.
    kept = [name for name in names if not name.startswith("__index_level_")]
    counted = _range_index(table)
    done = 0
    for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
        if batch.nbytes > MAX_ROW_BYTES:
            for index in range(len(batch)):
                if batch.slice(index, 1).nbytes > MAX_ROW_BYTES:
                    raise file.too_large(done + index + 1)
        for row in arrow_rows(batch.select(kept)):
            yield {name: values[done] for name, values in counted.items()} | row
            done += 1


def _range_index(table: Any) -> dict[str, range]:
    """pandas keeps a named index of evenly spaced numbers in the metadata, not in a column."""
    indexes = (table.schema_arrow.pandas_metadata or {}).get("index_columns", ())
    ranges = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in indexes
        if isinstance(index, dict) and index["name"] is not None
    }
    # The metadata outlives a filter or a join made without pandas.
    return {
        name: values for name, values in ranges.items() if len(values) == table.metadata.num_rows
    }


def _check_row_groups(file: DataFile, metadata: Any) -> None:
    """Refuses, before unpacking it, a group whose average row is already too large."""
    first = 1
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if group.total_byte_size > MAX_ROW_BYTES * max(group.num_rows, 1):
            raise file.too_large(first if group.num_rows == 1 else None)
        first += group.num_rows
