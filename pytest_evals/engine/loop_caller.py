"""Calling users' code from the event loop, in a number of slots that follows the provider."""

import asyncio
import heapq
import itertools
import time
from collections.abc import Callable
from typing import Any

from pytest_evals.engine.callers import Caller, CaseTimeout, Outcome, is_awaitable, settle, unwrap
from pytest_evals.engine.threads import DaemonPool

# Each refusal costs a slot and each finished trial earns back a part of one. While calls are being
# refused that settles where about one in thirteen is: busy enough to use the provider's whole
# allowance, yet a case is all but never refused six times. Without refusals it recovers fast.
_GAIN_UNDER_PRESSURE = 0.08
_GAIN = 0.5
# Time for a cancelled agent to record the steps that it had taken.
_UNWIND_SECONDS = 0.25


class LoopCaller(Caller):
    """Async code runs on the loop, and sync code in threads. Used from the loop's thread only."""

    def __init__(self, concurrency: int, on_room: Callable[[], None]) -> None:
        self.pool = DaemonPool()
        # When each timed call is due, for whoever watches for a blocked loop.
        self.deadlines: dict[object, float] = {}
        self._on_room = on_room
        self._most = concurrency
        self._limit = float(concurrency)
        self._used = 0
        self._backing_off = 0
        self._retries: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrival = itertools.count()

    @property
    def has_room(self) -> bool:
        return self._used + 1 <= self._limit

    def take_slot(self) -> None:
        self._used += 1

    def _release_slot(self) -> None:
        self._used -= 1
        while self._retries and self.has_room:
            turn = heapq.heappop(self._retries)[-1]
            if not turn.done():
                self._used += 1
                turn.set_result(None)
        self._on_room()

    def end_trial(self, *, was_accepted: bool) -> None:
        if was_accepted:
            gain = _GAIN_UNDER_PRESSURE if self._backing_off else _GAIN
            self._limit = min(self._most, self._limit + gain)
        self._release_slot()

    async def back_off(self, seconds: float, tries: int) -> None:
        self._limit = max(1.0, min(self._limit, self._used) - 1)
        self._backing_off += 1
        # The slot stays taken, or a new case would run straight into the same refusal.
        await asyncio.sleep(seconds)
        self._backing_off -= 1
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._retries, (-tries, next(self._arrival), turn))
        self._release_slot()
        await turn

    async def call(self, function: Callable[[], Any], is_async: bool, seconds: float | None) -> Any:
        if seconds is None:
            return unwrap(await self._outcome(function, is_async))
        task = asyncio.create_task(self._outcome(function, is_async))
        self.deadlines[task] = time.monotonic() + seconds
        try:
            await asyncio.wait([task], timeout=max(0.0, seconds))
            if task.done():
                return unwrap(task.result())
            # Not awaited to its end: a target may swallow the cancellation.
            task.cancel()
            await asyncio.wait([task], timeout=_UNWIND_SECONDS)
            raise CaseTimeout
        finally:
            del self.deadlines[task]
            task.cancel()

    async def _outcome(self, function: Callable[[], Any], is_async: bool) -> Outcome:
        if is_async:
            value, error = _attempt(function)
        else:
            value, error = await asyncio.wrap_future(self.pool.submit(_attempt, function))
        return await settle(value) if is_awaitable(value) else (value, error)


def _attempt(function: Callable[[], Any]) -> Outcome:
    try:
        return function(), None
    except BaseException as error:
        return None, error
