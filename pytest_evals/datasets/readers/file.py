"""A data file with its reader options, and the errors that every format shares."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from pytest_evals.errors import DeclarationError
from pytest_evals.limits import TOO_DEEP, TOO_LARGE
from pytest_evals.values.secrets import shortened

Row: TypeAlias = dict[str, Any]

THROUGH_A_DATASET = "read it through a Dataset whose Meta has"
HEADER_HINT = (
    f" If a table has no header, {THROUGH_A_DATASET} `columns = [...]`. "
    "If its header was misread, set `header_row` or `delimiter` there."
)


class DataFile(NamedTuple):
    """A path, and the options of a Dataset's `Meta` that say how to read it.

    The methods return errors for a reader to raise. Each error names the file and, where it is
    known, the line, which for a workbook or Parquet is the row. Both count from 1.
    """

    path: Path
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    columns: Sequence[str] | None = None

    @property
    def is_gzipped(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    @property
    def suffix(self) -> str:
        """The extension that names the format, which is `.csv` for `cases.csv.gz` too."""
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @property
    def is_text(self) -> bool:
        return self.suffix not in (".xlsx", ".xlsm", ".parquet")

    def place(self, line: int) -> str:
        return f"line {line}" if self.is_text else f"row {line}"

    def error(self, problem: str, line: int | None = None) -> DeclarationError:
        here = Path.cwd()
        where = str(self.path.relative_to(here) if self.path.is_relative_to(here) else self.path)
        if self.sheet and self.suffix.startswith(".xls"):
            where += f", sheet {self.sheet!r}"
        if line is not None:
            where += f", {self.place(line)}"
        return DeclarationError(f"{where}: {problem}")

    def too_large(self, line: int | None) -> DeclarationError:
        return self.error(f"a row is {TOO_LARGE}", line)

    def too_deep(self, line: int) -> DeclarationError:
        return self.error(f"a row is {TOO_DEEP}. Flatten it.", line)

    def repeated(self, name: str, line: int | None, hint: str = "") -> DeclarationError:
        return self.error(f"the name {quoted(name)} is repeated. Rename or remove one.{hint}", line)

    def not_a_row(self, value: object, line: int) -> DeclarationError:
        fix = 'Give each row named fields, as in {"input": "..."}.'
        return self.error(f"found {quoted(value)} where a row should be. {fix}", line)


def quoted(value: object) -> str:
    """Part of a file, as a message shows it."""
    return shortened(repr(value), 60)


def misread_header_hint(row: Row) -> str:
    """What to add when a row lacks a field. A row with nested values is from no table."""
    if any(isinstance(value, dict | list) for value in row.values()):
        return ""
    return HEADER_HINT


def first_repeated(names: Iterable[str], key: Callable[[str], object] = str) -> str | None:
    seen = set()
    for name in names:
        if key(name) in seen:
            return name
        seen.add(key(name))
    return None
