"""Rows of pandas, polars and Arrow tables, recognised without importing those libraries."""

from collections.abc import Iterable, Iterator
from math import isnan
from typing import Any

from pytest_evals.datasets.readers.file import Row, first_repeated
from pytest_evals.errors import DeclarationError
from pytest_evals.limits import MAX_DEPTH

_PLAIN = frozenset({str, int, bool, type(None)})


def frame_rows(source: Any) -> Iterator[Row] | None:
    """The rows of a table, or None if the source is something else."""
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(source).__mro__}
    if ("pandas", "DataFrame") in kinds:
        # A named index is a column that the user moved there.
        named = [name for name in source.index.names if name is not None and name not in source]
        frame = source.reset_index(named) if named else source
        return _rows(frame.columns, frame.itertuples(index=False, name=None))
    if ("polars", "LazyFrame") in kinds:
        return frame_rows(source.collect())
    if ("polars", "DataFrame") in kinds:
        return _rows(source.columns, source.iter_rows())
    if kinds & {("pyarrow", "Table"), ("pyarrow", "RecordBatch")}:
        return arrow_rows(source)
    return None


def arrow_rows(table: Any) -> Iterator[Row]:
    columns = (column.to_pylist(maps_as_pydicts="strict") for column in table.columns)
    return _rows(table.column_names, zip(*columns, strict=True))


def _rows(columns: Iterable[object], records: Iterable[Iterable[object]]) -> Iterator[Row]:
    names = list(map(str, columns))
    if (name := first_repeated(names)) is not None:
        raise DeclarationError(f"The table has two columns called {name!r}. Rename or drop one.")
    for record in records:
        yield dict(zip(names, map(plain_value, record), strict=True))


def plain_value(value: Any, depth: int = 0) -> Any:
    """NumPy's and pandas' values as Python's own, and every kind of missing value as None."""
    kind = type(value)
    if kind in _PLAIN or depth > MAX_DEPTH:
        return value
    if kind is float:
        return None if isnan(value) else value
    if kind is list:
        return [plain_value(item, depth + 1) for item in value]
    if kind is dict:
        return {key: plain_value(item, depth + 1) for key, item in value.items()}
    if not kind.__module__.startswith(("numpy", "pandas")):
        return value
    if kind.__name__ in ("NAType", "NaTType"):
        return None
    if kind.__name__ == "datetime64":
        # `tolist` would turn a time in nanoseconds into an int.
        value = value.astype("datetime64[us]")
    for method in ("to_pydatetime", "to_pytimedelta", "tolist"):
        if hasattr(kind, method):
            return plain_value(getattr(value, method)(), depth + 1)
    return value
