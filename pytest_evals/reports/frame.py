"""A run as a pandas DataFrame."""

from typing import Any

from pytest_evals.errors import EvalsError
from pytest_evals.reports.rows import VALUE_COLUMNS, columns
from pytest_evals.store.records import Run


def to_frame(run: Run) -> Any:
    """A row for each case, with the columns of the CSV report and the values as stored."""
    try:
        import pandas
    except ImportError:
        raise EvalsError("to_pandas() needs pandas: pip install pandas") from None
    table = columns(run)
    series = {name: pandas.Series(table[name], dtype=_dtype(name)) for name in table}
    return pandas.DataFrame(series)


def _dtype(column: str) -> str | None:
    # Left to guess, pandas makes 7.0 of a label 7 as soon as one case has no output.
    if column in VALUE_COLUMNS:
        return "object"
    if column.startswith(("score.", "metric.")) or column in ("duration", "latency", "cost_usd"):
        return "float64"
    is_count = column == "turns" or (column.endswith("_tokens") and "." not in column)
    return "Int64" if is_count else None
