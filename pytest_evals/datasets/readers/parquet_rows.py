"""Parquet, a few rows at a time."""

from collections.abc import Iterator

import pyarrow.parquet

from pytest_evals.datasets.readers.file import DataFile, Row, first_repeated
from pytest_evals.datasets.readers.frames import arrow_rows
from pytest_evals.limits import MAX_ROW_BYTES

_BATCH_ROWS = 256


def read(file: DataFile) -> Iterator[Row]:
    with file.path.open("rb") as stream:
        try:
            yield from _rows(file, pyarrow.parquet.ParquetFile(stream))
        except MemoryError:  # Arrow's own is an ArrowException too, but the file is not at fault.
            raise
        except (pyarrow.ArrowException, OSError, KeyError, ValueError, OverflowError) as error:
            reason = f"{str(error).strip():.200}"
            raise file.error(f"cannot be read as Parquet ({reason}). Export it again.") from None


def _rows(file: DataFile, table: pyarrow.parquet.ParquetFile) -> Iterator[Row]:
    names = table.schema_arrow.names
    if (name := first_repeated(names)) is not None:
        raise file.repeated(name, line=None)
    _check_row_groups(file, table.metadata)
    # pandas stores an index that has no name as a column of this form.
    kept = [name for name in names if not name.startswith("__index_level_")]
    indexes = _range_indexes(table)
    done = 0
    for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
        if batch.nbytes > MAX_ROW_BYTES:
            for index in range(len(batch)):
                if batch.slice(index, 1).nbytes > MAX_ROW_BYTES:
                    raise file.too_large(done + index + 1)
        for row in arrow_rows(batch.select(kept)):
            yield {name: values[done] for name, values in indexes.items()} | row
            done += 1


def _range_indexes(table: pyarrow.parquet.ParquetFile) -> dict[str, range]:
    """pandas keeps a named index of evenly spaced numbers in the metadata, not in a column."""
    ranges = {}
    for index in (table.schema_arrow.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] is not None:
            values = range(index["start"], index["stop"], index["step"])
            # The metadata outlives a filter or a join made without pandas.
            if len(values) == table.metadata.num_rows:
                ranges[str(index["name"])] = values
    return ranges


def _check_row_groups(file: DataFile, metadata: pyarrow.parquet.FileMetaData) -> None:
    """Refuse, before unpacking it, a group whose average row is already too large."""
    first = 1
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if group.total_byte_size > MAX_ROW_BYTES * max(group.num_rows, 1):
            raise file.too_large(first if group.num_rows == 1 else None)
        first += group.num_rows
