"""Running one eval's cases on an event loop, many at once and ahead of their turn."""

import asyncio
import contextvars
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from pytest_evals.declare.rows import PlannedCase
from pytest_evals.engine.callers import CaseTimeout
from pytest_evals.engine.loop_caller import LoopCaller
from pytest_evals.engine.reuse import Briefing
from pytest_evals.engine.sweep import Sweep
from pytest_evals.engine.threads import shared_loop
from pytest_evals.engine.trial import TrialRun
from pytest_evals.engine.work import Work, current_work

# How long a time limit may be overdue before the loop counts as blocked for good.
_BLOCKED_SECONDS = 2.0
_POLL_SECONDS = 0.2


class ConcurrentSweep(Sweep):
    """Bounds the trials in flight, not how far ahead they are: a slow case idles no other.

    The loop's thread starts and delivers trials; the caller's thread queues cases and waits.
    """

    is_inline = False

    def __init__(
        self, *sweep: Any, concurrency: int, loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        super().__init__(*sweep)
        self.concurrency = concurrency
        self._given_loop = loop
        self._queue: deque[Work] = deque()
        # The case that the caller waits for goes first, so a wait is never the whole sweep.
        self._awaited: Work | None = None
        self._held = False
        self._closed = False
        self._fatal: BaseException | None = None
        self._changed = threading.Condition()
        self._attach()

    def _attach(self) -> None:
        self._loop = self._given_loop or shared_loop.get()
        self._caller = LoopCaller(self.concurrency, self._fill)
        self._flying: dict[TrialRun, asyncio.Task[None]] = {}
        self._timer: asyncio.TimerHandle | None = None
        if self._given_loop is None:
            self._on_loop(self._widen_anyio)

    def _widen_anyio(self) -> None:
        # pydantic-ai runs sync tools in anyio's threads, of which there are 40 unless told.
        if to_thread := sys.modules.get("anyio.to_thread"):

            async def widen() -> None:
                limiter = to_thread.current_default_thread_limiter()
                limiter.total_tokens = max(limiter.total_tokens, self.concurrency)

            self._widening = self._loop.create_task(widen())

    def run_all(self, cases: Sequence[PlannedCase], briefing: Briefing) -> None:
        self.start((self.prepare(case, briefing) for case in cases), briefing, 0.0)
        self._wait(lambda: self.stopped or not (self._flying or self._next_work()))

    def start(self, works: Iterable[Work], briefing: Briefing, reporting_seconds: float) -> None:
        waiting = [work for work in works if work.todo]
        if durations := briefing.durations:
            # A long case started last would keep the run waiting with every other slot empty.
            typical = sum(durations.values()) / len(durations)
            # Short ones stay in order, or all reporting would pile up behind the last to start.
            short = len(waiting) * reporting_seconds / 2
            waiting.sort(key=lambda work: -max(short, durations.get(work.case.id, typical)))
        context = contextvars.copy_context()
        for work in waiting:
            work.context = context
        with self._changed:
            self._queue.extend(waiting)
        self._on_loop(self._fill)

    def finish(self, work: Work) -> None:
        if work.result is None:
            work.context = work.context or contextvars.copy_context()
            self._awaited = work
            if work.todo:
                self._on_loop(self._fill)
            try:
                self._wait(lambda: work.result is not None or (self.stopped and not work.running))
            finally:
                self._awaited = None

    def hold(self) -> None:
        self._held = True

    def stop(self) -> None:
        with self._changed:
            super().stop()
            self._changed.notify_all()

    def close(self, patience: float = 0.0) -> None:
        self.stop()
        try:
            with self._changed:
                self._changed.wait_for(lambda: not self._flying or self._closed, patience)
        finally:
            with self._changed:
                self._closed = True
                self._changed.notify_all()
                self._abandon()

    def _abandon(self) -> None:
        for task in self._flying.values():
            self._on_loop(task.cancel)
        self._caller.pool.shutdown()

    def _on_loop(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The caller's own loop has closed.
            self._loop.call_soon_threadsafe(callback)

    def _wait(self, is_over: Callable[[], bool]) -> None:
        with self._changed:
            while not self._changed.wait_for(
                lambda: self._fatal or is_over() or self._closed, _POLL_SECONDS
            ):
                self._leave_blocked_loop()
            if self._fatal:
                raise self._fatal
            if self._closed and not is_over():
                raise KeyboardInterrupt

    def _next_work(self) -> Work | None:
        awaited = self._awaited
        if awaited and awaited.todo:
            return awaited
        while self._queue and not self._queue[0].todo:
            self._queue.popleft()
        return self._queue[0] if self._queue and not self._held else None

    def _fill(self) -> None:
        with self._changed:
            if asyncio.get_running_loop() is not self._loop:
                return
            while self._caller.has_room and not self.stopped and (work := self._next_work()):
                if delay := self._delay(work):
                    if self._timer:
                        self._timer.cancel()
                    self._timer = self._loop.call_later(delay, self._fill)
                    return
                trial_run = self._begin(work)
                self._caller.take_slot()
                assert work.context is not None
                self._flying[trial_run] = self._loop.create_task(
                    self._fly(trial_run, self._caller), context=work.context.copy()
                )

    async def _fly(self, trial_run: TrialRun, caller: LoopCaller) -> None:
        work = trial_run.work
        current_work.set(work)
        try:
            trial = await trial_run.run(caller)
            with self._changed:
                if self._closed or self._flying.pop(trial_run, None) is None:
                    return
                self._deliver(work, trial)
                if work is self._awaited or not self._flying:
                    self._changed.notify_all()
            caller.end_trial(was_accepted=trial.status != "errored")
        except GeneratorExit:
            raise
        except BaseException as error:
            self._fatal = error
            self.stop()

    def _leave_blocked_loop(self) -> None:
        """An async target that hangs in a sync call stops the loop, and its timers with it."""
        deadlines = list(self._caller.deadlines.values())
        if self._given_loop or not deadlines:
            return
        if time.monotonic() < min(deadlines) + _BLOCKED_SECONDS:
            return
        self._abandon()
        stuck = list(self._flying)
        shared_loop.forget()
        self._attach()
        for trial_run in stuck:
            trial_run.end_with(CaseTimeout(", while a sync call in async code blocked the loop"))
            self._deliver(trial_run.work, trial_run.record)
        self._on_loop(self._fill)
