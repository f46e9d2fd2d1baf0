"""A data file with its reader options, and the errors that every format shares."""

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from pytest_evals.errors import DeclarationError
from pytest_evals.limits import MAX_DEPTH, MAX_ROW_BYTES
from pytest_evals.values.secrets import shortened

Row: TypeAlias = dict[str, Any]

HEADER_HINT = (
    " If a table has no header, read it through a Dataset whose Meta has `columns = [...]`. "
    "If its header was misread, set `header_row` or `delimiter` there."
)

_LIST_NAMES = ("cases", "data", "examples", "items", "questions", "records", "rows", "tests")


class DataFile(NamedTuple):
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
        path = self.path.with_suffix("") if self.is_gzipped else self.path
        return path.suffix.lower()

    def error(self, line: int | None, problem: str) -> DeclarationError:
        here = Path.cwd()
        place = str(self.path.relative_to(here) if self.path.is_relative_to(here) else self.path)
        is_workbook = self.suffix.startswith(".xls")
        if is_workbook and self.sheet:
            place += f", sheet {self.sheet!r}"
        if line is not None:
            place += f", {'row' if is_workbook or self.suffix == '.parquet' else 'line'} {line}"
        return DeclarationError(f"{place}: {problem}")

    def too_large(self, line: int | None) -> DeclarationError:
        return self.error(
            line,
            f"a row is over {MAX_ROW_BYTES >> 20} MB, the most that a row may be. Keep large "
            "content in a file of its own, and put its path in the row.",
        )

    def too_deep(self, line: int) -> DeclarationError:
        return self.error(line, f"a row is nested over {MAX_DEPTH} levels deep. Flatten it.")

    def repeated(self, line: int | None, name: str, hint: str = "") -> DeclarationError:
        return self.error(
            line, f"the name {shortened(repr(name), 80)} is repeated. Rename or remove one.{hint}"
        )

    def not_a_row(self, line: int, value: Any) -> DeclarationError:
        return self.error(
            line,
            f"found {shortened(repr(value), 60)} where a row should be. Give each row named "
            'fields, as in {"input": "..."}.',
        )

    def library(self, module: str, package: str) -> Any:
        try:
            return import_module(module)
        except ImportError:
            raise self.error(
                None, f"reading {self.suffix} files needs {package}: pip install {package}"
            ) from None

    def list_name(self, document: Row) -> str:
        """Which field of a file that is one mapping holds the rows.

        A list under one of the usual names comes first. Otherwise it is the only list of mappings.
        """
        lists = {name: value for name, value in document.items() if isinstance(value, list)}
        names = [name for name in lists if len(document) == 1 or name.lower() in _LIST_NAMES]
        if not names:
            names = [
                name
                for name, items in lists.items()
                if any(isinstance(item, dict) for item in items)
            ]
            if len(names) == 1 and _is_part_of_something_else(names[0], document):
                names = []
        if len(names) != 1:
            raise self.error(
                1,
                "the file is one mapping, and it is not clear where its rows are. Make the file a "
                "list of rows, or keep them in one list called 'cases'.",
            )
        return names[0]


def _is_part_of_something_else(name: str, document: Row) -> bool:
    """Whether a mapping's only list of mappings may be something other than its rows."""
    keys = {key.lower() for key in document}
    # A lone row has a list of its own, such as its documents or its chat.
    is_lone_row = bool(keys & {"input", "question"})
    is_chat = name.lower() == "messages" or all(
        isinstance(item, dict) and {"role", "content"} <= item.keys() for item in document[name]
    )
    # A configuration has lists of settings, beside `tests: file://tests.csv`.
    names_another_file = any(
        key.lower() in _LIST_NAMES and isinstance(value, str) for key, value in document.items()
    )
    return is_lone_row or is_chat or names_another_file


def option_hint(setting: str) -> str:
    return f"read it through a Dataset whose Meta has `{setting}`"


def misread_header_hint(row: Row) -> str:
    """What to add when a row lacks a field. A row with nested values is from no table."""
    if any(isinstance(value, dict | list) for value in row.values()):
        return ""
    return HEADER_HINT


def first_repeated(names: Iterable[str], key: Callable[[str], str] = str) -> str | None:
    seen = set()
    for name in names:
        if key(name) in seen:
            return name
        seen.add(key(name))
    return None
