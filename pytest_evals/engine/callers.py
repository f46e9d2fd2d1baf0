"""How a trial calls users' code. A trial is written once, and runs with any kind of Caller."""

import os
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar

from pytest_evals.engine.interrupts import interrupts
from pytest_evals.errors import EvalsError

if TYPE_CHECKING:
    from concurrent.futures import Future

    from pytest_evals.engine.threads import TrialThread

T = TypeVar("T")
# What users' code returned, or what it raised. Errors travel as values between tasks and
# threads, because asyncio stops its loop at a SystemExit or a KeyboardInterrupt.
Outcome: TypeAlias = tuple[Any, BaseException | None]
# A part of a trial that may run beside other parts, with a Caller of its own.
Branch: TypeAlias = Callable[["Caller"], Awaitable[None]]

# A call that has not ended after this long is taken to be waiting for something.
INSTANT_SECONDS = 0.01
_NEVER_AWAITABLE = frozenset((str, bool, float, int, dict, type(None)))
# It gains an entry in each forked child. Asking the system for the process's id around every call
# would take a fifteenth of an instant case's time.
_forks: list[None] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forks.append(None))


class CaseTimeout(EvalsError, TimeoutError):
    """A trial has used up its time limit."""


class Caller:
    """Calls on the current thread, and blocks where it has to wait.

    Its coroutines never suspend, so `run_to_end` can drive a trial without an event loop.
    """

    async def call(self, function: Callable[[], Any], is_async: bool) -> Any:
        """Return what the function gives, awaited if need be."""
        value, error = outcome_of(function)
        interrupts.raise_if_swallowed()
        if is_awaitable(value):
            # A sync eval that awaits nothing is spared the import of asyncio.
            from pytest_evals.engine.threads import shared_loop

            value, error = shared_loop.run(outcome_of_awaiting(value))
        return unwrap((value, error))

    async def wait_for(self, future: "Future[T]", extra_seconds: float) -> T:
        """Wait for work that runs elsewhere. It gets a whole time limit, and `extra_seconds`."""
        return future.result()

    def restart_clock(self) -> None:
        """Give the calls from now on the whole of the time limit."""

    def keep_to_one_thread(self) -> "TrialThread | None":
        """Make all sync calls from now on in one thread. Return it, unless it is this one."""
        return None

    def note_rate_limit(self, refusals: int) -> None:
        """The latest call was turned away as one too many, and has now failed so many times."""

    async def sleep(self, seconds: float) -> None:
        """Wait between two calls of users' code."""
        time.sleep(seconds)

    async def back_off(self, seconds: float, refusals: int) -> None:
        """Wait to try again a call that has been refused so many times."""
        time.sleep(seconds)

    async def run_branches(self, branches: list[Branch], late: Callable[[], list[Branch]]) -> None:
        """Run the branches. `late` gives further ones, to start if the first turns out to wait.

        This Caller has one thread, so it takes them in order and never asks for more.
        """
        for branch in branches:
            await branch(self)


def run_to_end(coroutine: Coroutine[object, None, T]) -> T:
    """Run a coroutine that never suspends, without an event loop."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("A trial on the calling thread was suspended.")


def is_awaitable(value: object) -> bool:
    # Looking for an attribute that a type lacks is slow, and most values are plain.
    return type(value) not in _NEVER_AWAITABLE and hasattr(type(value), "__await__")


def outcome_of(function: Callable[[], Any]) -> Outcome:
    forks = len(_forks)
    try:
        outcome: Outcome = function(), None
    except BaseException as error:
        outcome = None, error
    if len(_forks) != forks:
        _end_forked_child(outcome[1])
    return outcome


async def outcome_of_awaiting(value: Any) -> Outcome:
    """Await until there is a value that is not awaitable."""
    forks = len(_forks)
    try:
        while is_awaitable(value):
            value = await value
        outcome: Outcome = value, None
    except BaseException as error:
        outcome = None, error
    if len(_forks) != forks:
        _end_forked_child(outcome[1])
    return outcome


def unwrap(outcome: Outcome) -> Any:
    value, error = outcome
    if error is not None:
        raise error
    return value


def _end_forked_child(error: BaseException | None) -> NoReturn:
    """A child that users' code forked has come back to us, and must not run the suite as well."""
    status = error.code if isinstance(error, SystemExit) else error
    if isinstance(status, BaseException):
        sys.excepthook(type(status), status, status.__traceback__)
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status if isinstance(status, int) else int(status is not None))
