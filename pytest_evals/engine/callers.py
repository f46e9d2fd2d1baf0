"""The two ways that a trial calls users' code. The trial itself is written once, for both."""

import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias, TypeVar

from pytest_evals.engine.interrupts import interrupts
from pytest_evals.errors import EvalsError

T = TypeVar("T")
Outcome: TypeAlias = tuple[Any, BaseException | None]
_PLAIN = frozenset((str, bool, float, int, dict))


class CaseTimeout(EvalsError, TimeoutError):
    pass


def is_awaitable(value: Any) -> bool:
    # Looking for an attribute that a type lacks is slow, and most values are plain.
    return type(value) not in _PLAIN and hasattr(type(value), "__await__")


async def settle(value: Any) -> Outcome:
    """Await until there is a value. Errors are returned: asyncio mishandles SystemExit."""
    try:
        while is_awaitable(value):
            value = await value
    except BaseException as error:
        return None, error
    return value, None


def unwrap(outcome: Outcome) -> Any:
    value, error = outcome
    if error is not None:
        raise error
    return value


class Caller:
    """Calls on the current thread, and blocks where it must wait. It never suspends."""

    async def call(self, function: Callable[[], Any], is_async: bool) -> Any:
        """What the function gives, awaited if need be."""
        try:
            value = function()
        finally:
            interrupts.raise_if_swallowed()
        return _await_on_shared_loop(value) if is_awaitable(value) else value

    async def back_off(self, seconds: float, tries: int) -> None:
        """Wait, after a call was refused for the `tries`-th time."""
        time.sleep(seconds)


def run_to_end(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, without an event loop."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("A trial on the calling thread was suspended.")


def _await_on_shared_loop(awaitable: Any) -> Any:
    import asyncio

    from pytest_evals.engine.threads import shared_loop

    future = asyncio.run_coroutine_threadsafe(settle(awaitable), shared_loop.get())
    try:
        return unwrap(future.result())
    finally:
        future.cancel()
