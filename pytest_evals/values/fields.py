"""The fields of users' objects, and how a name or a path such as `turns.0.text` finds one.

A *record* is an object whose class declares its fields: a dataclass, a pydantic model, an attrs
class, a msgspec Struct or a named tuple. `declared_fields` is the one place that tells them apart.
"""

import dataclasses
import re
import unicodedata
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

# A field's name in a mapping or a record, or an item's position in a list.
Key: TypeAlias = str | int

# What stands for a field that is not there, as None may be a field's value.
MISSING: Any = object()
_POSITION = re.compile(r"-?[0-9]{1,18}")


@lru_cache(maxsize=1024)
def declared_fields(kind: type[Any]) -> tuple[str, ...] | None:
    """The names of the fields that a record's class declares, or None for any other class.

    Only the class is asked, so no `__getattr__` of an instance runs, and no library is imported.
    """
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    if is_pydantic_model(kind):
        return tuple(kind.model_fields)
    if hasattr(kind, "__attrs_attrs__"):
        return tuple(field.name for field in kind.__attrs_attrs__)
    if hasattr(kind, "__struct_fields__"):
        return tuple(kind.__struct_fields__)
    if hasattr(kind, "_fields") and issubclass(kind, tuple):
        return tuple(kind._fields)  # type: ignore[attr-defined]
    return None


def is_pydantic_model(kind: type) -> bool:
    return hasattr(kind, "model_computed_fields")


def is_record(value: object) -> bool:
    """Whether the value is an instance of a record's class. A named tuple is one."""
    kind: type = type(value)
    return declared_fields(kind) is not None


def record_fields(value: Any) -> dict[str, Any] | None:
    """A record's fields by name, in their declared order, or None if the value is no record.

    The values are not copied or converted. A field that was never set is left out. A pydantic
    model's extra and computed fields follow its declared ones.
    """
    kind: type = type(value)
    names = declared_fields(kind)
    if names is None:
        return None
    if is_pydantic_model(kind):
        names = (*names, *(value.model_extra or ()), *type(value).model_computed_fields)
    fields = {}
    for name in names:
        field = getattr(value, name, MISSING)
        if field is not MISSING:
            fields[name] = field
    return fields


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a mapping, a record or a plain object, or None if it has none.

    A mapping is returned as it is. A plain object's fields are its public attributes.
    """
    if type(value) is dict or isinstance(value, Mapping):
        return value
    if (fields := record_fields(value)) is not None:
        return fields
    if hasattr(type(value), "keys"):
        return dict(value)
    if hasattr(value, "__dict__") and not callable(value):
        return {name: part for name, part in vars(value).items() if not name.startswith("_")}
    return None


class Walk(NamedTuple):
    """How far a path led."""

    #: The key of each step that was taken, spelt as the data spells it.
    keys: tuple[Key, ...]
    #: What the path names or, if a step failed, the value in which it failed.
    value: Any
    #: The path from the failed step on, or None if no step failed.
    remaining: str | None


def value_at(row: dict[str, Any], path: str, default: Any = MISSING) -> Any:
    """What a field's name or a dotted path finds in a row, or else the default."""
    if path in row:
        return row[path]
    # Most fields are columns, which are found sooner without a walk.
    if (column := find_field(row, path)) is not None:
        return row[column]
    reached = walk(row, path)
    return reached.value if reached.remaining is None else default


def has_path(row: dict[str, Any], path: str) -> bool:
    return value_at(row, path) is not MISSING


def walk(root: object, path: str) -> Walk:
    """Follow a dotted path through mappings, lists and records.

    At each step the longest name wins, so a field called `a.b` hides the `b` inside `a`.
    """
    keys: tuple[Key, ...] = ()
    value = root
    while True:
        name = path
        while (step := _take_step(value, name)) is None:
            name, dot, _ = name.rpartition(".")
            if not dot:
                return Walk(keys, value, path)
        key, value = step
        keys += (key,)
        if name == path:
            return Walk(keys, value, None)
        path = path[len(name) + 1 :]


def _take_step(value: Any, name: str) -> tuple[Key, Any] | None:
    """The key that a name means in this value, and what stands under it."""
    fields = fields_of(value) or {}
    position = int(name) if _POSITION.fullmatch(name) else None
    if position is not None and is_list(value):
        if not -len(value) <= position < len(value):
            return None
        # Each item has one key, however it was reached: `-1` is counted from the start, and a
        # named tuple's item goes by its name.
        keys = list(fields) or range(len(value))
        return keys[position], value[position]
    key = name if name in fields else find_field(fields, name)
    if key is not None:
        return key, fields[key]
    if position is not None and position in fields:
        return position, fields[position]
    return None


def without(value: Any, places: Collection[tuple[Key, ...]]) -> Any:
    """A copy that lacks the parts at these places, each of which is the `keys` of a walk.

    A record on the way to such a part becomes a dict. A field that held nothing else is left out.
    """
    fields = fields_of(value) or {}
    is_positional = is_list(value) and not fields
    kept = dict(enumerate(value)) if is_positional else {key: fields[key] for key in fields}
    for key in {place[0] for place in places}:
        inner = [place[1:] for place in places if place[0] == key]
        if () in inner:
            del kept[key]
            continue
        kept[key] = without(kept[key], inner)
        if not kept[key] and not is_positional:
            del kept[key]
    return list(kept.values()) if is_positional else kept


def find_field(names: Iterable[Hashable], wanted: str) -> str | None:
    """The name that `wanted` means: itself, or the only one that is spelt almost like it.

    Letter case, outer spaces, and the choice of space, underscore or hyphen do not count.
    """
    return _find_among(tuple(names), wanted)


# The rows of a dataset mostly have the same names, so the answer for one row serves the rest.
@lru_cache(maxsize=256)
def _find_among(names: tuple[Hashable, ...], wanted: str) -> str | None:
    folded = fold_name(wanted)
    alike = [name for name in names if isinstance(name, str) and fold_name(name) == folded]
    if len(alike) == 1:
        return alike[0]
    return wanted if wanted in alike else None


@lru_cache(maxsize=4096)
def fold_name(name: str) -> str:
    """A name in the form in which names are compared."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)
