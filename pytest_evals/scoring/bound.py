"""The one form in which the engine sees every scorer."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pytest_evals.scoring.context import TrialContext


class BoundScorer(NamedTuple):
    # Returns what the scorer returned, which may be an awaitable.
    call: Callable[[TrialContext], Any]
    # The same in every process, and different when an argument that decides scores is.
    description: str
    name: str = ""
    # Known to return an awaitable without blocking. Others may return one too.
    is_async: bool = False
    # Built in and pure computation, so it needs no thread.
    quick: bool = False
    needs_expected: bool = False
    wants_run: bool = False
    # The fields of a case that it reads.
    fields: tuple[str, ...] = ()
    # The user's own functions and agents that it calls, however deeply they are wrapped.
    users_code: tuple[Any, ...] = ()
