"""Calling users' code from the event loop, within a time limit."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from pytest_evals.engine.callers import Caller, CaseTimeout, Outcome, is_awaitable, settle, unwrap
from pytest_evals.engine.threads import DaemonPool, leave_threads_behind
from pytest_evals.engine.turns import Turns

# How long a cancelled call may take to unwind before it counts as having ignored that.
_UNWIND_SECONDS = 1.0


class LoopCaller(Caller):
    """For one trial, which holds a turn. Async code runs on the loop, and sync code in threads.

    Only time inside the trial's own calls counts against its limit, not time that the loop was
    kept busy by others.
    """

    # When the current call is due, for whoever watches for a blocked loop.
    deadline: float | None = None
    # When a call last began or ended.
    last_active: float | None = None
    # Called if the current call ignores being cancelled.
    give_up: Callable[[], None]
    _is_cancelled = False

    def __init__(self, turns: Turns, pool: DaemonPool, timeout: float | None) -> None:
        self._turns = turns
        self._pool = pool
        self._try = turns.take()
        self._left = self._left_before_call = timeout

    async def back_off(self, seconds: float, tries: int) -> None:
        self._left = self._left_before_call
        self._try = await self._turns.again(self._try, seconds, tries)

    async def call(self, function: Callable[[], Any], is_async: bool) -> Any:
        self.last_active = began = time.monotonic()
        in_thread = None if is_async else self._pool.submit(_timed, function)
        if self._left is None:
            return unwrap(await _outcome(function, in_thread))
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task is not None
        self.deadline = began + self._left
        self._timer = loop.call_later(self._left, self._cancel, task, in_thread)
        try:
            outcome = await _outcome(function, in_thread)
        finally:
            self._timer.cancel()
            self.deadline, self.last_active = None, time.monotonic()
        ended = _plain_return_time(in_thread) or self.last_active
        self._left_before_call, self._left = self._left, self._left - (ended - began)
        if self._is_cancelled or self._left < 0:
            leave_threads_behind()
            raise CaseTimeout
        return unwrap(outcome)

    def _cancel(self, task: asyncio.Task[Any], in_thread: "Future[Any] | None") -> None:
        if not _plain_return_time(in_thread):  # Else only the news of it is late.
            self._is_cancelled = True
            task.cancel()
            self._timer = asyncio.get_running_loop().call_later(_UNWIND_SECONDS, self.give_up)


async def _outcome(function: Callable[[], Any], in_thread: "Future[Any] | None") -> Outcome:
    try:
        (value, error), _ = await asyncio.wrap_future(in_thread) if in_thread else _timed(function)
    except asyncio.CancelledError as cancelled:
        return None, cancelled
    return await settle(value) if is_awaitable(value) else (value, error)


def _timed(function: Callable[[], Any]) -> tuple[Outcome, float]:
    try:
        return (function(), None), time.monotonic()
    except BaseException as error:
        return (None, error), time.monotonic()


def _plain_return_time(in_thread: "Future[Any] | None") -> float | None:
    """When a call in a thread ended, if it has, and left nothing to await."""
    if in_thread is None or not in_thread.done() or in_thread.cancelled():
        return None
    (value, _), ended = in_thread.result()
    return None if is_awaitable(value) else float(ended)
