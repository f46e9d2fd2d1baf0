"""Calling users' code from the event loop, within a time limit."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from pytest_evals.engine.callers import (
    INSTANT_SECONDS,
    Branch,
    Caller,
    CaseTimeout,
    Outcome,
    is_awaitable,
    outcome_of,
    outcome_of_awaiting,
    unwrap,
)
from pytest_evals.engine.slots import Slots
from pytest_evals.engine.threads import DaemonPool, TrialThread, leave_threads_behind
from pytest_evals.engine.throttle import Try

T = TypeVar("T")

# How long a cancelled call may take to unwind before it counts as having ignored that.
_UNWIND_SECONDS = 1.0


class ThreadCall:
    """A call of sync code in a thread. It does less than `run_in_executor`, and costs less."""

    outcome: Outcome
    #: When the function returned, if it has, and left nothing to await.
    returned_at: float | None = None

    def __init__(self, function: Callable[[], Any], pool: DaemonPool | TrialThread) -> None:
        self._function = function
        self._loop = asyncio.get_running_loop()
        self.done: asyncio.Future[None] = self._loop.create_future()
        pool.start(self._call, self._wake_loop)

    def _call(self) -> None:
        self.outcome = outcome_of(self._function)
        if not is_awaitable(self.outcome[0]):
            self.returned_at = time.monotonic()

    def _wake_loop(self) -> None:
        with suppress(RuntimeError):  # The call was left behind, and its loop has been closed.
            self._loop.call_soon_threadsafe(self._set_done)

    def _set_done(self) -> None:
        if not self.done.cancelled():
            self.done.set_result(None)


class LoopCaller(Caller):
    """The Caller of one trial that holds a slot. Async code runs on the loop, sync code in threads.

    Only time inside the trial's own calls counts against its time limit. Time in which other trials
    kept the loop busy does not. At the limit the call is cancelled, and if it ignores that,
    `on_unresponsive` is called.

    The scheduler reads these attributes to tell whether the loop is blocked:

    - `deadline`: when the current call is due, if it has a time limit;
    - `last_active`: when a call last began or ended, or None if none has begun;
    - `branches`: the callers of the scorers that run beside this one's.
    """

    deadline: float | None = None
    last_active: float | None = None
    branches: tuple["LoopCaller", ...] = ()
    _was_cancelled = False
    _own_thread: TrialThread | None = None

    def __init__(
        self,
        slots: Slots,
        current_try: Try,
        pool: DaemonPool,
        seconds_left: float | None,
        on_unresponsive: Callable[[], None],
    ) -> None:
        self._slots = slots
        self._try = current_try
        self._pool = pool
        self._time_limit = self._seconds_left = self._seconds_left_before_call = seconds_left
        self._on_unresponsive = on_unresponsive

    async def call(self, function: Callable[[], Any], is_async: bool) -> Any:
        self.last_active = began = time.monotonic()
        in_thread = None if is_async else ThreadCall(function, self._own_thread or self._pool)
        if self._seconds_left is None:
            return unwrap(await _outcome(function, in_thread))
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task is not None
        self.deadline = began + self._seconds_left
        self._timer = loop.call_later(self._seconds_left, self._cancel, task, in_thread)
        try:
            outcome = await _outcome(function, in_thread)
        finally:
            self._timer.cancel()
            self.deadline, self.last_active = None, time.monotonic()
        ended = (in_thread and in_thread.returned_at) or self.last_active
        self._seconds_left_before_call = self._seconds_left
        self._seconds_left -= ended - began
        if self._was_cancelled or self._seconds_left < 0:
            leave_threads_behind()
            raise CaseTimeout
        return unwrap(outcome)

    def _cancel(self, task: asyncio.Task[object], in_thread: ThreadCall | None) -> None:
        # A thread may have returned in time, while the loop was too busy to notice.
        if in_thread and in_thread.returned_at:
            return
        self._was_cancelled = True
        task.cancel()
        self._timer = asyncio.get_running_loop().call_later(_UNWIND_SECONDS, self._on_unresponsive)

    async def wait_for(self, future: Future[T], extra_seconds: float) -> T:
        if not future.done():
            seconds = self._time_limit and self._time_limit + extra_seconds
            self.deadline = seconds and time.monotonic() + seconds
            try:
                await asyncio.wait([asyncio.wrap_future(future)], timeout=seconds)
            finally:
                self.deadline = None
        if not future.done():
            leave_threads_behind()
            raise CaseTimeout
        return future.result()

    def restart_clock(self) -> None:
        self._seconds_left = self._time_limit

    def keep_to_one_thread(self) -> TrialThread:
        self._own_thread = TrialThread(self._pool)
        return self._own_thread

    def note_rate_limit(self, refusals: int) -> None:
        self._slots.throttle.refused(self._try, refusals)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def back_off(self, seconds: float, refusals: int) -> None:
        self._seconds_left = self._seconds_left_before_call
        self._try = await self._slots.wait_to_retry(seconds, refusals)

    async def run_branches(self, branches: list[Branch], late: Callable[[], list[Branch]]) -> None:
        """Run them side by side. Each has all of the time that the trial has left."""
        first, *others = branches
        tasks = [self._start_branch(branch) for branch in others]
        timer = asyncio.get_running_loop().call_later(
            INSTANT_SECONDS, lambda: tasks.extend(map(self._start_branch, late()))
        )
        try:
            await first(self)
            for task in tasks:
                unwrap(await task)
        finally:
            timer.cancel()
            for task in tasks:
                task.cancel()

    def _start_branch(self, branch: Branch) -> asyncio.Task[Outcome]:
        caller = LoopCaller(
            self._slots, self._try, self._pool, self._seconds_left, self._on_unresponsive
        )
        self.branches += (caller,)

        async def run() -> Outcome:
            return await outcome_of_awaiting(branch(caller))

        return asyncio.create_task(run())


async def _outcome(function: Callable[[], Any], in_thread: ThreadCall | None) -> Outcome:
    if in_thread is None:
        value, error = outcome_of(function)
    else:
        try:
            await in_thread.done
        except asyncio.CancelledError as cancelled:
            return None, cancelled
        value, error = in_thread.outcome
    if is_awaitable(value):
        return await outcome_of_awaiting(value)
    return value, error
