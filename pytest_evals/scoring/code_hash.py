"""Telling whether a user's scorer is the one that gave a stored score."""

import inspect
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pytest_evals.agents.target import function_behind
from pytest_evals.store.hashes import ABSENT, file_hash, short_hash

_SCALARS = (str, int, float, bool, type(None))


def code_hash(scorer: Any) -> str:
    """A hash of the file that defines it, and of the plain values that it was made with.

    Those values, such as a partial's arguments, are often written in another file. The hash is
    empty if the scorer is in no file.
    """
    code = getattr(inspect.unwrap(function_behind(scorer)), "__code__", None)  # type: ignore[arg-type]
    source = ABSENT if code is None else file_hash(Path(code.co_filename))
    if source == ABSENT:
        return ""
    return source + short_hash(ascii(_plain(_settings(scorer))).encode())


def _settings(scorer: Any) -> list[object]:
    if isinstance(scorer, partial):
        return [scorer.args, scorer.keywords, *_settings(scorer.func)]
    if inspect.ismethod(scorer):
        return _settings(scorer.__self__)
    settings: list[object] = [getattr(scorer, "__dict__", None)]
    settings += [getattr(scorer, name, None) for name in ("__defaults__", "__kwdefaults__")]
    for cell in getattr(scorer, "__closure__", None) or ():
        with suppress(ValueError):  # The variable has no value yet.
            settings.append(cell.cell_contents)
    return settings


def _plain(value: object, depth: int = 0) -> object:
    """The value with all but plain data left out, as a repr may differ from run to run."""
    if type(value) in _SCALARS:
        return value
    if depth < 5 and isinstance(value, dict):
        return _plain(list(value.items()), depth)
    if depth < 5 and isinstance(value, list | tuple):
        return [_plain(part, depth + 1) for part in value]
    if depth < 5 and isinstance(value, set | frozenset):
        return sorted(ascii(_plain(part, depth + 1)) for part in value)
    return None
