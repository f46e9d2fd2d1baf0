"""Outputs and references as plain data or as text. The repr of an object is never scored."""

import re
from collections.abc import Mapping, Set
from contextlib import suppress
from enum import Enum
from functools import cache
from numbers import Number
from typing import Any, TypeAlias
from unicodedata import normalize

from msgspec import to_builtins

from pytest_evals.limits import MAX_DEPTH
from pytest_evals.scoring.score import ScorerError, shown
from pytest_evals.values.fields import record_fields
from pytest_evals.values.snapshot import is_url

# What every value is turned into before a built-in scorer looks at it.
Data: TypeAlias = "bool | int | float | str | list[Data] | dict[str, Data] | None"


class StoredReadings:
    """Stands in for an output that was not plain JSON, when built-in scorers score it again.

    `readings` is what `readings_of` gave for that output, as plain data, so they read the same
    from both. `select` passes on a part of an output in the same form.
    """

    def __init__(self, readings: list[object]) -> None:
        self.readings = readings


def readings_of(value: object) -> list[object]:
    """The value itself and, for a pydantic model, its JSON without and with aliases."""
    if isinstance(value, StoredReadings):
        return value.readings
    readings = [value]
    if dump := getattr(type(value), "model_dump_json", None):
        with suppress(ValueError):  # The model has no JSON form.
            readings += [dump(value), dump(value, by_alias=True)]
    return readings


@cache
def verbose_pattern(pattern: str) -> re.Pattern[str]:
    """Long patterns take milliseconds to compile, so that waits until a scorer needs one."""
    return re.compile(pattern, re.VERBOSE)


def nfc(text: str) -> str:
    if text.isascii():
        return text
    # Normalising is quadratic in a run of combining marks, so runs that no language has are cut.
    return "".join(normalize("NFC", part) for part in re.split(r"([^\w\x00-\x7f]{64})", text))


def folded(text: str) -> str:
    """Case folding can undo NFC, as for "ǰ"."""
    return nfc(text.casefold())


def as_text(value: object) -> str:
    """Text in NFC. None is no text, and a structure is spelt like JSON."""
    if type(value) is str:
        return nfc(value)
    return text_of(as_data(value))


def text_to_compare(output: object, reference: str = "") -> str:
    """The output as text, without the keys of a structure, which are no part of its answer.

    Against a reference that is spelt like JSON, as `"city":` is, the keys stay.
    """
    if type(output) is str or re.search(r'"\s*:', reference):
        return as_text(output)
    return text_of(_without_keys(as_data(output)))


def _without_keys(data: Data) -> Data:
    if isinstance(data, dict):
        data = list(data.values())
    if isinstance(data, list):
        return [_without_keys(item) for item in data]
    return data


def text_of(data: Data) -> str:
    """As `as_text`, for a value that is plain data already."""
    if isinstance(data, list | dict):
        return _spelt(data)
    return "" if data is None else str(data)


def _spelt(data: Data) -> str:
    """Strings are not escaped: `\\n` before "over" would spell "no", and hide a line break."""
    if isinstance(data, str):
        return f'"{data}"'
    if isinstance(data, list):
        return f"[{', '.join(map(_spelt, data))}]"
    if isinstance(data, dict):
        return "{" + ", ".join(f'"{key}": {_spelt(value)}' for key, value in data.items()) + "}"
    return "null" if data is None else str(data).lower()


def as_data(value: object, depth: int = 0) -> Data:
    """A copy made only of None, bools, numbers, text in NFC, lists and dicts with text keys."""
    if type(value) is str:
        return nfc(value)
    if value is None or type(value) is int or type(value) is float or type(value) is bool:
        return value
    check_depth(depth)
    if type(value) is list:
        return [as_data(item, depth + 1) for item in value]
    if type(value) is dict:
        return {_key(key): as_data(item, depth + 1) for key, item in value.items()}
    simpler = _simpler(value)
    # Other conversions count as a level, so that one that never ends meets the limit too.
    return as_data(simpler, depth if type(simpler) in (list, dict) else depth + 1)


def one_level(value: object) -> object:
    """As `as_data`, but what a list or a dict holds is left as it is."""
    depth = 0
    while value is not None and type(value) not in (str, int, float, bool, list, dict):
        check_depth(depth)
        value, depth = _simpler(value), depth + 1
    if isinstance(value, dict):
        return {_key(key): item for key, item in value.items()}
    return nfc(value) if isinstance(value, str) else value


def check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise ScorerError(f"Cannot score a value nested more than {MAX_DEPTH} levels deep.")


def _key(key: object) -> str:
    data = as_data(key)
    return data if isinstance(data, str) else _spelt(data)


def _simpler(value: object) -> object:
    """One step towards plain data."""
    if isinstance(value, StoredReadings):
        return value.readings[0]
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Set):
        return sorted(value, key=_key)
    return _from_object(value)


def _from_object(value: Any) -> object:
    kind = type(value)
    if kind.__module__ == "numpy" and kind.__name__ in ("float16", "float32"):
        return float(str(value))  # Widening would turn 0.1 into 0.10000000149.
    if kind.__module__ == "numpy" and value.shape:
        return list(value)
    for method in ("model_dump", "tolist", "to_dict", "isoformat", "__fspath__"):
        if hasattr(kind, method):
            return getattr(value, method)()
    if hasattr(kind, "__float__") and issubclass(kind, Number):
        return int(value) if str(value).lstrip("-").isdigit() else float(value)
    if kind.__module__ in ("uuid", "ipaddress") or is_url(value):
        return str(value)
    if kind.__module__ == "datetime":
        return to_builtins(value)  # A duration.
    if (fields := record_fields(value)) is not None:
        return fields
    raise ScorerError(
        f"Cannot score {shown(value)}: it is neither text nor data. Give text, a number, "
        "a list, a dict, a dataclass or a pydantic model, or write a scorer for this type."
    )
