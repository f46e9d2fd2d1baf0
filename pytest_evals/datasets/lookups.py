"""`field=value` and `field__gt=value`, with text read as the kind of value that it meets."""

import operator
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Set
from datetime import date, datetime, time
from enum import Enum
from numbers import Number
from typing import Any

from pytest_evals.datasets.field_hints import missing_field_hint
from pytest_evals.datasets.readers.file import Row, misread_header_hint
from pytest_evals.datasets.readers.frames import plain_value
from pytest_evals.errors import DeclarationError
from pytest_evals.values.fields import has_path, value_at
from pytest_evals.values.secrets import shortened

_ORDERS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_OPERATORS = ("in", "contains", *_ORDERS)
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# What people type for "no value". It is neither more nor less than any number or date.
_NO_VALUE = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "none", "null"})
_LONGEST_LABEL = 60


class Lookup:
    """One keyword of `filter` or `exclude`, such as `level__gt=9`.

    A table's cells are text, so text that meets a number, a bool, a date or None is read as one.
    Two texts are compared as text, unless they are being put in order. An absent field is None.
    """

    def __init__(self, key: str, wanted: Any) -> None:
        self._key = key
        self.field, _, self._operator = key.rpartition("__")
        if not self.field or self._operator not in _OPERATORS:
            self.field, self._operator = key, ""
        # A query may be read many times, and an iterator only once.
        self._wanted = list(wanted) if isinstance(wanted, Iterator) else _comparable(wanted)

    def __str__(self) -> str:
        return f"{self._key}={describe(self._wanted)}"

    def check(self) -> None:
        """Call this before `matches`. It is not in `__init__`, so that no import fails on it."""
        wanted = self._wanted
        if self._operator == "in":
            if isinstance(wanted, str) or not isinstance(wanted, Iterable):
                raise DeclarationError(f"{self} needs a list: write [{describe(wanted)}].")
            self._choices = _Choices(wanted)
        elif self._operator and wanted is None:
            raise DeclarationError(f"{self} has nothing to compare with. Use {self.field}=None.")

    def matches(self, row: Row) -> bool:
        cell = _comparable(value_at(row, self.field, None))
        if not self._operator:
            return _equal(cell, self._wanted)
        if self._operator == "in":
            return self._choices.holds(cell)
        if cell is None:
            return False
        return self._contains(cell) if self._operator == "contains" else self._in_order(cell)

    def _contains(self, cell: object) -> bool:
        if isinstance(cell, Collection) and not isinstance(cell, str):
            return any(_equal(_comparable(item), self._wanted) for item in cell)
        return str(self._wanted) in str(cell)

    def _in_order(self, cell: object) -> bool:
        wanted = self._wanted
        if isinstance(cell, str) and cell.strip().casefold() in _NO_VALUE:
            return False
        if isinstance(cell, str) and isinstance(wanted, str):
            # As text, "10" is less than "9", and 1/3/2024 less than 2023-12-31.
            for kind in (0, date.min):
                if not isinstance(typed := _read_as(wanted, kind), str):
                    wanted = typed
                    break
        try:
            return bool(_ORDERS[self._operator](*_aligned(cell, wanted)))
        except TypeError:
            raise DeclarationError(
                f"{self} cannot be compared with the value {describe(cell)} in {self.field!r}. "
                "Write numbers like 1250.5 and dates like 2024-01-31, or exclude() that row first."
            ) from None


class _Choices:
    """The values of an `__in` lookup. `holds` agrees with `_equal` on each of them.

    Texts and integers are kept in sets, so that a long list of ids is as quick as a short one.
    """

    def __init__(self, values: Iterable[object]) -> None:
        self._texts: set[str] = set()
        self._integers: set[int] = set()
        self._others: list[object] = []
        for value in map(_comparable, values):
            if isinstance(value, str):
                self._texts.add(value.strip())
            elif type(value) is int:
                self._integers.add(value)
            else:
                self._others.append(value)
        # A cell that is a number equals the texts that spell it too.
        self._numbers = self._integers | {_read_as(text, 0) for text in self._texts}

    def holds(self, cell: object) -> bool:
        rest: Iterable[object] = self._others
        if isinstance(cell, str):
            if cell.strip() in self._texts or _read_as(cell, 0) in self._integers:
                return True
        elif type(cell) in (int, float):
            if cell in self._numbers:
                return True
        else:
            rest = (*self._others, *self._texts, *self._integers)
        return any(_equal(cell, value) for value in rest)


def unknown_field(dataset: str, field: str, rows: list[Row]) -> DeclarationError:
    """The error for a lookup's field that none of these rows has."""
    # One row with every column, and with a value in it wherever any row has one.
    example: Row = {}
    for row in rows:
        example |= {name: value for name, value in row.items() if example.get(name) is None}
    missing = f"{dataset} has no field {field!r}."
    dotted = field.replace("__", ".")
    if has_path(example, dotted):
        return DeclarationError(f"{missing} Write a path with dots, as in **{{{dotted!r}: ...}}.")
    start, _, end = field.rpartition("__")
    if start and has_path(example, start):
        known = ", ".join(f"__{name}" for name in _OPERATORS)
        return DeclarationError(f"{dataset}: there is no lookup __{end}. Choose from: {known}.")
    hints = missing_field_hint(example, field) + misread_header_hint(example)
    return DeclarationError(f"{missing} {hints}")


def describe(value: object) -> str:
    """A value as short text that is the same in every process."""
    value = _comparable(value)
    if isinstance(value, Set | list):
        parts = list(map(describe, value))
        text = f"[{', '.join(sorted(parts) if isinstance(value, Set) else parts)}]"
    elif value is None or isinstance(value, str | int | float | range):
        text = repr(value)
    else:
        text = str(value) if isinstance(value, date) else type(value).__name__
    return shortened(text, _LONGEST_LABEL)


def _comparable(value: object) -> Any:
    """One form for values that mean the same, such as an enum member and its value."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, str):
        return unicodedata.normalize("NFC", str(value))
    value = plain_value(value)
    if isinstance(value, tuple):
        return list(value)
    # Decimal("0.1") is not equal to 0.1.
    if isinstance(value, Number) and not isinstance(value, int | float | complex):
        return _read_as(str(value), 0)
    return value


def _equal(cell: object, wanted: object) -> bool:
    if isinstance(cell, str) and isinstance(wanted, str):
        return cell.strip() == wanted.strip()
    cell, wanted = _aligned(cell, wanted)
    return bool(cell == wanted)


def _aligned(cell: object, wanted: object) -> tuple[Any, Any]:
    """The two as values of one kind, as far as that is possible."""
    if isinstance(cell, str):
        cell = _read_as(cell, wanted)
    elif isinstance(wanted, str):
        wanted = _read_as(wanted, cell)
    cell, wanted = _moment(cell), _moment(wanted)
    if isinstance(cell, datetime) and isinstance(wanted, datetime):
        # A time without a zone is taken to be in the other's.
        zone = cell.tzinfo or wanted.tzinfo
        return cell.replace(tzinfo=zone), wanted.replace(tzinfo=wanted.tzinfo or zone)
    return cell, wanted


def _moment(value: object) -> object:
    return datetime.combine(value, time()) if type(value) is date else value


def _read_as(text: str, other: object) -> object:
    """The text as a value of the other's kind, or unchanged if it cannot be read as one."""
    bare = text.strip()
    try:
        if other is None:
            return text if bare else None
        if isinstance(other, bool):
            return _TRUTH.get(bare.casefold(), text)
        # Python alone would read 1_000, nan and infinity.
        if isinstance(other, int | float) and not re.search(r"[^\d.eE+-]", bare):
            return int(bare) if bare.lstrip("+-").isdecimal() else float(bare)
        if isinstance(other, date):
            return datetime.fromisoformat(bare)
    except ValueError:
        pass
    return text
