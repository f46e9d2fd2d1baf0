"""Copies of a case's data, so that no call sees what another did to it."""

from copy import copy
from dataclasses import is_dataclass
from typing import Any

from pytest_evals.values.fields import declared_fields, is_pydantic_model

_ATOMS = frozenset((str, int, float, bool, type(None)))


def copy_data(value: Any, records: dict[int, Any] | None = None) -> Any:
    """Copy built-in containers, dataclasses and pydantic models, all the way down.

    Any other object may be a client or a connection, so it is shared. `records` holds the copies
    made so far, by the id of the original, because records may refer to each other in a circle.
    """
    kind = type(value)
    if kind is dict:
        if _ATOMS.issuperset(map(type, value.values())):
            return value.copy()
        return {key: copy_data(part, records) for key, part in value.items()}
    if kind is list or kind is tuple:
        return kind([part if type(part) in _ATOMS else copy_data(part, records) for part in value])
    if kind is set:
        return set(value)
    if kind in _ATOMS or not (names := _copied_fields(kind)):
        return value
    records = records or {}
    if id(value) not in records:
        records[id(value)] = twin = _shallow_copy(value)
        for name in names:
            if hasattr(value, name):
                # The record's own `__setattr__` may refuse, as a frozen one's does.
                object.__setattr__(twin, name, copy_data(getattr(value, name), records))
    return records[id(value)]


def _shallow_copy(record: object) -> object:
    if hasattr(type(record), "__copy__") or not hasattr(type(record), "__getattr__"):
        return copy(record)
    # copy() would call a `__getattr__` that delegates to a field before that field is set.
    twin = object.__new__(type(record))
    if type(record).__dictoffset__:
        vars(twin).update(vars(record))
    return twin


def _copied_fields(kind: type) -> tuple[str, ...]:
    names = declared_fields(kind)
    if names is None:
        return ()
    if is_pydantic_model(kind):
        return (*names, "__pydantic_extra__")
    return names if is_dataclass(kind) else ()
