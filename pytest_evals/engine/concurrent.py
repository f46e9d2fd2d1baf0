"""Running one eval's cases on an event loop, many at once and ahead of their turn."""

import asyncio
import contextvars
import gc
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from pytest_evals.declare.rows import PlannedCase
from pytest_evals.engine.loop_caller import LoopCaller
from pytest_evals.engine.reuse import Briefing
from pytest_evals.engine.sweep import Sweep
from pytest_evals.engine.threads import DaemonPool, kept_running, leave_threads_behind, shared_loop
from pytest_evals.engine.trial import TrialRun
from pytest_evals.engine.turns import Turns
from pytest_evals.engine.work import Work, current_work
from pytest_evals.store.records import CaseResult

# How long a time limit may be overdue before the loop counts as blocked for good.
_BLOCKED_SECONDS = 2.0
# After fail_fast or -x, calls in flight are paid for. Without a time limit they get this long.
_PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.2


class ConcurrentSweep(Sweep):
    """Bounds the trials in flight, not how far ahead they are: a slow case idles no other.

    The loop's thread starts and delivers trials; the caller's thread queues cases and waits.
    """

    is_inline = False

    def __init__(
        self,
        *sweep: Any,
        concurrency: int,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        super().__init__(*sweep)
        self.concurrency = concurrency
        self._given_loop = loop
        self._queue: deque[Work] = deque()
        # The case that the caller waits for goes first, so a wait is never the whole sweep.
        self._awaited: Work | None = None
        self._held = False
        self._closed = False
        # After a stop, when to give up on the calls in flight.
        self._patience_ends = math.inf
        self._fatal: BaseException | None = None
        self._changed = threading.Condition()
        self._attach()

    def _attach(self) -> None:
        self._loop = self._given_loop or shared_loop.get()
        self._turns = Turns(self.concurrency, self._fill)
        self._pool = DaemonPool()
        self._flying: dict[TrialRun, tuple[asyncio.Task[None], LoopCaller]] = {}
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
        self._wait(lambda: not (self._flying or (not self.stopped and self._next_work())))

    def start(self, works: Iterable[Work], briefing: Briefing, reporting_seconds: float) -> None:
        waiting = [work for work in works if work.todo]
        if durations := briefing.durations:
            # A long case started last would keep the run waiting with every other slot empty.
            typical = sum(durations.values()) / len(durations)
            # Short ones stay in order, or all reporting would pile up behind the last to start.
            short = len(waiting) * reporting_seconds / 2
            waiting.sort(key=lambda work: -max(short, durations.get(work.case.id, typical)))
        # An SDK's modules are a large heap. Scanning it again and again for garbage stalls every
        # call in flight, and costs a quick provider's client up to a tenth of its speed.
        gc.freeze()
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
                self._wait(lambda: work.result is not None or self._is_paused(work))
            finally:
                self._awaited = None

    def _is_paused(self, work: Work) -> bool:
        return (self.stopped or work.needs_fresh_fixtures) and not work.running

    def hold(self) -> None:
        self._held = True

    def stop(self) -> None:
        with self._changed:
            if not self.stopped:
                patience = self.plan.options.timeout or _PATIENCE_SECONDS
                self._patience_ends = time.monotonic() + patience
            super().stop()
            self._changed.notify_all()

    def close(self) -> None:
        self.stop()
        try:
            if not (self._closed or self._fatal):
                self._wait(lambda: not self._flying)
        finally:
            self.halt()

    def halt(self) -> None:
        with self._changed:
            self._closed = True
            self.stop()
            self._abandon()
        gc.unfreeze()

    def _abandon(self) -> None:
        if self._flying:
            leave_threads_behind()
        for task, _ in self._flying.values():
            self._on_loop(task.cancel)
        self._pool.shutdown()

    def _on_loop(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The caller's own loop has closed.
            self._loop.call_soon_threadsafe(callback)

    def _wait(self, is_over: Callable[[], bool]) -> None:
        def may_return() -> object:
            out_of_patience = time.monotonic() > self._patience_ends
            return self._fatal or self._closed or out_of_patience or is_over()

        is_idle = self._given_loop and not (self._loop.is_running() or self._loop.is_closed())
        with kept_running(self._loop) if is_idle else nullcontext(), self._changed:
            while not self._changed.wait_for(may_return, _POLL_SECONDS):
                self._leave_blocked_loop()
            if self._fatal:
                raise self._fatal
            if self._closed and not is_over():
                raise KeyboardInterrupt

    def _next_work(self) -> Work | None:
        awaited = self._awaited
        if awaited and awaited.may_start_trial:
            return awaited
        while self._queue and not self._queue[0].todo:
            self._queue.popleft()
        return self._queue[0] if self._queue and not self._held else None

    def _fill(self) -> None:
        with self._changed:
            if asyncio.get_running_loop() is not self._loop:
                return
            while not self.stopped and (work := self._next_work()) and self._turns.is_free():
                if delay := self._delay(work):
                    self._turns.wake_in(delay)
                    return
                assert work.context is not None
                trial_run = self._begin(work)
                caller = LoopCaller(self._turns, self._pool, work.timeout)
                caller.give_up = partial(self._drop, trial_run)
                task = self._loop.create_task(
                    self._fly(trial_run, caller), context=work.context.copy()
                )
                self._flying[trial_run] = task, caller

    async def _fly(self, trial_run: TrialRun, caller: LoopCaller) -> None:
        if self._closed or trial_run not in self._flying:
            return
        current_work.set(trial_run.work)
        try:
            if self._land(trial_run, await trial_run.run(caller)):
                self._turns.give_back()
        except GeneratorExit:
            raise
        except BaseException as error:
            self._fatal = error
            self.stop()

    def _land(self, trial_run: TrialRun, record: CaseResult) -> bool:
        """Deliver a trial, unless it was given up on."""
        with self._changed:
            if self._closed or self._flying.pop(trial_run, None) is None:
                return False
            self._deliver(trial_run, record)
            if trial_run.work is self._awaited or not self._flying:
                self._changed.notify_all()
            return True

    def _drop(self, trial_run: TrialRun) -> None:
        if self._land(trial_run, trial_run.given_up(", and ignored being cancelled")):
            self._turns.give_back()

    def _leave_blocked_loop(self) -> None:
        """An async target that hangs in a sync call stops the loop, and its timers with it."""
        callers = [caller for _, caller in self._flying.values()]
        deadlines = [caller.deadline for caller in callers if caller.deadline]
        if self._given_loop or not deadlines:
            return
        last_active = max(caller.last_active or 0.0 for caller in callers)
        if time.monotonic() < max(min(deadlines), last_active) + _BLOCKED_SECONDS:
            return
        self._abandon()
        for trial_run, (_, caller) in list(self._flying.items()):
            if caller.last_active is None:  # It never began, so it can on the new loop.
                trial_run.work.running -= 1
                trial_run.work.needs_fresh_fixtures = False
                trial_run.work.todo.append((trial_run.record.trial, trial_run.stored))
                self._queue.appendleft(trial_run.work)
            else:
                why = ", while a sync call in async code blocked the event loop"
                self._land(trial_run, trial_run.given_up(why))
        shared_loop.forget()
        self._attach()
        self._on_loop(self._fill)
        self._changed.notify_all()
