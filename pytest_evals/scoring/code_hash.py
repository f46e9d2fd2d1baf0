"""Telling whether a user's scorer is the one that gave a stored score."""

import inspect
import re
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

from pytest_evals.agents.target import function_behind
from pytest_evals.scoring.builtin import Scorer
from pytest_evals.store.hashes import ABSENT, file_hash, short_hash
from pytest_evals.values.fields import record_fields

# The repr of a value from one of these modules says all that there is to it.
_VALUE_MODULES = ("builtins", "datetime", "decimal", "fractions", "pathlib", "uuid")
_DEEPEST = 12


class _Unknown(Exception):
    """The scorer rests on something that cannot be compared from one run to the next."""


def code_hash(scorer: object) -> str:
    """A hash of the file that defines it, and of the values that it was made with.

    Those values, such as a partial's arguments, are often written in another file. The hash is
    empty if the scorer is in no file, or was made with an object that cannot be compared.
    """
    try:
        return short_hash(ascii(_of_callable(scorer, 0)).encode())
    except _Unknown:
        return ""


def _of_callable(function: Any, depth: int) -> object:
    if isinstance(function, partial):
        return _of_value([function.func, function.args, function.keywords], depth)
    if inspect.ismethod(function):
        return _of_value(
            [function.__func__, getattr(function.__self__, "__dict__", object())], depth
        )
    behind: Any = function_behind(function)
    if not inspect.isfunction(behind):
        raise _Unknown
    values = [getattr(function, "__dict__", None)]
    if "<locals>" in behind.__qualname__:
        values += [behind.__defaults__, behind.__kwdefaults__]
        for cell in behind.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                values.append(cell.cell_contents)
    return [behind.__qualname__, _file_hash(behind.__code__.co_filename), _of_value(values, depth)]


def _of_value(value: Any, depth: int) -> object:
    if depth > _DEEPEST:
        raise _Unknown
    if isinstance(value, dict):
        return _of_value(list(value.items()), depth)
    if isinstance(value, list | tuple):
        return [_of_value(part, depth + 1) for part in value]
    if isinstance(value, set | frozenset):
        return sorted(ascii(_of_value(part, depth + 1)) for part in value)
    if isinstance(value, type | Scorer | Enum):
        return repr(value)
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    if callable(value) and not inspect.isbuiltin(value):
        return _of_callable(value, depth + 1)
    if type(value).__module__.partition(".")[0] in _VALUE_MODULES and " at 0x" not in repr(value):
        return repr(value)
    if (fields := record_fields(value)) is not None:
        return [type(value).__qualname__, _of_value(fields, depth + 1)]
    raise _Unknown


def _file_hash(name: str) -> str:
    if (found := file_hash(Path(name))) == ABSENT:
        raise _Unknown
    return found
