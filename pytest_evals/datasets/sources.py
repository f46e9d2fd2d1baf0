"""Rows from anything that may be given as a dataset."""

import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pytest_evals.datasets.case import Case
from pytest_evals.datasets.readers.file import DataFile, Row
from pytest_evals.datasets.readers.formats import read_file
from pytest_evals.datasets.readers.frames import frame_rows
from pytest_evals.errors import DeclarationError
from pytest_evals.values.fields import fields_of


class RowSource(ABC):
    """A source that knows its own rows, name and file, as a `Dataset`'s query does.

    Its methods start with an underscore because users see a query's other methods.
    """

    @abstractmethod
    def _rows(self) -> Iterator[Row]: ...

    @abstractmethod
    def _name(self) -> str: ...

    @abstractmethod
    def _path(self) -> Path | None: ...


def iter_rows(source: Any, base_dir: Path, **reader_options: Any) -> Iterator[Row]:
    """A fresh dict for each row, read no sooner than it is asked for."""
    source = _objects(source)
    is_file = isinstance(source, str | os.PathLike)
    # A function may yet return a path.
    if reader_options.get("columns") and not is_file and not callable(source):
        raise DeclarationError(
            "Meta.columns names the columns of a CSV, TSV or xlsx file, but Meta.source is not a "
            "path. Set it to None."
        )
    if isinstance(source, RowSource):
        yield from source._rows()
    elif path := source_path(source, base_dir):
        yield from read_file(DataFile(path, **reader_options))
    elif (rows := frame_rows(source)) is not None:
        yield from rows
    elif _is_iterable(source):
        for number, item in enumerate(source, 1):
            yield _row(item, number)
    elif callable(source) and not isinstance(source, type):
        yield from iter_rows(_call(source), base_dir, **reader_options)
    else:
        raise DeclarationError(_why_not_a_dataset(source))


def source_name(source: object) -> str:
    """A short name that is the same on every machine."""
    if isinstance(query := _objects(source), RowSource):
        return query._name()
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        return path.name if path.is_absolute() else path.as_posix()
    function = getattr(source, "func", source)
    name = getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(source).__name__


def source_path(source: object, base_dir: Path) -> Path | None:
    """The data file behind a source, if there is one."""
    source = _objects(source)
    if isinstance(source, RowSource):
        return source._path()
    if isinstance(source, str | os.PathLike):
        return base_dir / os.path.expanduser(source)
    return None


def _objects(source: Any) -> Any:
    """What a Dataset, or a class like one, has as `objects`. Any other source stays as it is."""
    # `hasattr(source, ...)` would also find a DataFrame's column called "objects".
    owner = source if isinstance(source, type) else type(source)
    has_objects = hasattr(owner, "objects") or "objects" in getattr(source, "__dict__", ())
    return source.objects if has_objects else source


def _is_iterable(source: object) -> bool:
    if isinstance(source, Mapping | bytes | type):
        return False
    return isinstance(source, Iterable) or hasattr(type(source), "__getitem__")


def _call(function: Callable[[], object]) -> object:
    try:
        return function()
    except TypeError as error:
        # A traceback that goes deeper is from the function's own code.
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        raise DeclarationError(
            f"A dataset function is called with no arguments, but {error}. "
            "Give them defaults, or use functools.partial."
        ) from None


def _why_not_a_dataset(source: object) -> str:
    if isinstance(source, Coroutine):
        source.close()  # Otherwise Python warns that it was never awaited.
    if isinstance(source, Awaitable) or hasattr(source, "__aiter__"):
        return "A dataset cannot be async. Fetch the rows in a plain function, with asyncio.run()."
    if isinstance(source, Mapping):
        return (
            "The dataset is one mapping, not a list of rows. Write [{...}, {...}], a mapping a row."
        )
    if source is None:
        return "The dataset is None. A function must return or yield its rows."
    what = f"class {source.__name__}" if isinstance(source, type) else type(source).__name__
    return (
        f"Cannot read rows from {what}. Give a Dataset, a path, a list of mappings, a DataFrame, "
        "or a function that returns or yields rows."
    )


def _row(item: object, number: int) -> Row:
    fields = item if type(item) is dict else _fields(item, number)
    for name in fields:
        if type(name) is not str:
            return _with_text_keys(fields, number)
    return dict(fields)


def _fields(item: object, number: int) -> Mapping[Any, Any]:
    # A column of a Case may hide its method `keys`.
    fields = vars(item) if isinstance(item, Case) else fields_of(item)
    if fields is None:
        raise DeclarationError(
            f"Row {number} is of type {type(item).__name__}, which has no named fields. Make each "
            "row a mapping such as {'input': ...}, a dataclass, a named tuple or a pydantic model."
        )
    return fields


def _with_text_keys(fields: Mapping[object, object], number: int) -> Row:
    row = {}
    for key, value in fields.items():
        # str() of a str enum is "Column.NAME", not its text.
        row[str.__str__(key) if isinstance(key, str) else str(key)] = value
    if len(row) < len(fields):
        raise DeclarationError(f"Row {number} has two keys that are equal as text. Rename one.")
    return row
