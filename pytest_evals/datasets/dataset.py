"""`Dataset`: a named source of cases, with its reader options and queries."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from pytest_evals.datasets.origin import declaring_file
from pytest_evals.datasets.query import Query
from pytest_evals.datasets.readers.file import Row, first_repeated
from pytest_evals.datasets.sources import RowSource, iter_rows, source_path
from pytest_evals.errors import DeclarationError, suggestion
from pytest_evals.values.fields import fold_name


def _is_text_encoding(value: Any) -> bool:
    try:
        "".encode(value)
    except (LookupError, TypeError, ValueError):
        return False
    return True


def _are_column_names(value: object) -> bool:
    if not isinstance(value, list | tuple) or not value:
        return False
    if not all(isinstance(name, str) and name.strip() for name in value):
        return False
    return first_repeated(value, key=fold_name) is None


# Each option's test, and what passes it.
_READER_OPTIONS = {
    "encoding": (_is_text_encoding, "the name of an encoding, such as 'cp1252'"),
    "delimiter": (
        lambda value: isinstance(value, str) and len(value) == 1 and value not in '"\r\n',
        "one character, such as ';'",
    ),
    "sheet": (lambda value: isinstance(value, str), "a sheet's name"),
    "header_row": (lambda value: type(value) is int and value > 0, "a row's number, from 1"),
    "columns": (_are_column_names, "a list of names that differ, such as ['input', 'answer']"),
}


class _Objects:
    """Gives each subclass of Dataset a query of its own."""

    def __get__(self, instance: object, owner: "type[Dataset]") -> Query:
        return Query(_MetaSource(owner))


class Dataset:
    """Cases from `Meta.source`: a path, or anything else that an eval's `dataset` may be.

    `Meta` may also set `encoding`, `delimiter`, `sheet`, `header_row` and `columns`. Options are
    inherited. Nothing is read or checked until `objects` is iterated, and then it is read afresh
    each time.
    """

    objects = _Objects()
    _folder: ClassVar[Path | None] = None

    def __init_subclass__(cls, **keywords: object) -> None:
        super().__init_subclass__(**keywords)
        file = declaring_file(cls)
        cls._folder = file.parent if file else None


class _MetaSource(RowSource):
    """The rows that a Dataset's `Meta` stands for."""

    def __init__(self, dataset: type[Dataset]) -> None:
        self._dataset = dataset

    def _name(self) -> str:
        return self._dataset.__name__

    def _path(self) -> Path | None:
        options, folder = self._options_and_folder()
        return source_path(options.get("source"), folder)

    def _rows(self) -> Iterator[Row]:
        options, folder = self._options_and_folder()
        source = options.pop("source", None)
        for name, value in options.items():
            self._check_option(name, value)
        if options.get("columns") and options.get("header_row"):
            raise DeclarationError(
                f"{self._name()}.Meta has both header_row and columns, which is for a table with "
                "no header. Set one of them to None."
            )
        if source is None:
            raise DeclarationError(
                f"{self._name()} has no source. Add `class Meta: source = 'cases.jsonl'`."
            )
        if isinstance(source, Iterator):
            raise DeclarationError(
                f"{self._name()}.Meta.source is an iterator, which can be read only once. "
                "Give the function itself, uncalled, or a list."
            )
        return iter_rows(source, folder, **options)

    def _options_and_folder(self) -> tuple[dict[str, Any], Path]:
        """Every ancestor's options, and the folder of the one that named the source."""
        # Each Meta, with the folder of the first class that uses it. Later ones override earlier.
        metas: dict[type, Path | None] = {}
        for owner in reversed(self._dataset.__mro__):
            for meta in reversed(getattr(vars(owner).get("Meta"), "__mro__", ())):
                metas[meta] = metas.pop(meta, getattr(owner, "_folder", None))
        options: dict[str, Any] = {}
        source_folder = None
        for meta, folder in metas.items():
            options |= {name: getattr(meta, name) for name in vars(meta) if name[0] != "_"}
            if "source" in vars(meta):
                source_folder = folder
        return options, source_folder or Path.cwd()

    def _check_option(self, name: str, value: Any) -> None:
        if name not in _READER_OPTIONS:
            raise DeclarationError(
                f"{self._name()}.Meta has no option {name!r}. "
                f"{suggestion(name, ['source', *_READER_OPTIONS])}"
            )
        is_valid, wanted = _READER_OPTIONS[name]
        if value is not None and not is_valid(value):
            raise DeclarationError(f"{self._name()}.Meta.{name} is {value!r}. Make it {wanted}.")
