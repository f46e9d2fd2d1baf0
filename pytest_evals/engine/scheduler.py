"""The one queue: running the trials of many evals on an event loop, ahead of whoever waits."""

import asyncio
import contextvars
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct

from pytest_evals.engine.jobs import CaseJob, EvalSetup, current_job
from pytest_evals.engine.limits import Limits, Pacer
from pytest_evals.engine.loop_caller import LoopCaller
from pytest_evals.engine.slots import Slots
from pytest_evals.engine.stopping import StopState
from pytest_evals.engine.teardowns import Teardowns
from pytest_evals.engine.threads import BorrowedLoop, DaemonPool, leave_threads_behind, shared_loop
from pytest_evals.engine.throttle import Throttle
from pytest_evals.engine.trial import TrialRun
from pytest_evals.store.records import CaseResult

# How long a time limit may be overdue before the loop counts as blocked for good.
_BLOCKED_SECONDS = 2.0
# After a stop, calls in flight are paid for already. Without a time limit they get this long.
_PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.2


class InFlight(Struct):
    """What the scheduler keeps about a trial that holds a slot."""

    task: asyncio.Task[None]
    caller: LoopCaller
    limits: Limits
    #: When to give up on it. This is set once its eval has stopped.
    give_up_at: float | None = None


class Scheduler:
    """Starts queued trials whenever a slot is free, whichever eval they belong to.

    It bounds the trials in flight, and not how far ahead of the waiting thread they are, so a slow
    case leaves no slot idle. Trials start in queue order. The only exception is the job that is
    being waited for, which goes first, so that a wait never lasts as long as the whole queue.

    Two threads use it. The loop's thread starts trials and takes their results. The runner's
    thread adds jobs and waits; as it waits, it watches for what the loop cannot see for itself:
    a call that outlasts a stop, and a sync call that blocks the loop.

    Attributes:
        _queue: The jobs that may have trials to start.
        _awaited: The job that the runner's thread is waiting for.
        _in_flight: The trials that hold a slot. One that is missing here has been given up on, and
            whatever it gives later is ignored.
        _changed: Guards all of these, and wakes the runner's thread.
        _slots: Decides when the next trial may start.
        _borrowed: The loop of a fixture or of `aevaluate()`'s caller, if trials run on one. It is
            kept running between waits for as long as there is work, since time limits run on too.
        _teardowns: The environments that are still open although their trials have left.
        _fatal: An exception that ends the run, such as `pytest.exit`, for the waiting thread.
    """

    def __init__(self, stops: StopState, pacer: Pacer, setup: EvalSetup) -> None:
        self._stops = stops
        self._pacer = pacer
        self._queue: deque[CaseJob] = deque()
        self._awaited: CaseJob | None = None
        self._in_flight: dict[TrialRun, InFlight] = {}
        self._changed = threading.Condition()
        self._fatal: BaseException | None = None
        self._pool = DaemonPool()
        self._teardowns = Teardowns(setup.secrets)
        self._plan = setup.plan
        # Whether the waiting thread wants to hear of each result, and whether there is a new one.
        self._reports_results = self._has_new_result = False
        self._next_watch = 0.0
        self._attach(setup.loop)

    def _attach(self, given_loop: asyncio.AbstractEventLoop | None) -> None:
        """Run on this loop from now on. Jobs that overlap share a loop, so none is in flight."""
        self._borrowed = BorrowedLoop(given_loop) if given_loop else None
        self._loop = given_loop or shared_loop.get()
        self._slots = Slots(self._pacer, self._fill_slots)

    def add(self, jobs: Sequence[CaseJob]) -> None:
        context = contextvars.copy_context()
        for job in jobs:
            job.context = context
        with self._changed:
            self._adapt_to(jobs[0].setup)
            self._queue.extend(jobs)
        if self._borrowed is None and "anyio.to_thread" in sys.modules:
            threads = max(job.setup.limits.concurrency for job in jobs)
            asyncio.run_coroutine_threadsafe(_allow_anyio_threads(threads), self._loop)
        self._call_on_loop(self._fill_slots)

    def _adapt_to(self, setup: EvalSetup) -> None:
        if setup.loop is not (self._borrowed and self._borrowed.loop):
            self._attach(setup.loop)
        elif not (self._in_flight or setup.plan.has_same_target(self._plan)):
            # What one target's provider would bear says nothing about another's.
            self._slots.throttle = Throttle()
        self._plan = setup.plan

    def wait_for(self, job: CaseJob, on_result: Callable[[], None] | None) -> None:
        """Return when nothing more will happen to the job. It need not be in the queue."""
        with self._changed:
            if job.context is None or job.setup.has_case_fixtures:
                job.context = contextvars.copy_context()
                self._adapt_to(job.setup)
            self._awaited = job
        if job.todo:
            self._call_on_loop(self._fill_slots)
        try:
            self._wait(lambda: not (job.running or self._may_start(job)), on_result)
        finally:
            self._awaited = None

    def wait_for_all(self) -> None:
        self._wait(self._is_idle)

    def wait_for_stopped(self) -> None:
        """Wait for the trials that are in flight although nobody is going to wait for them."""
        if not self._fatal and any(map(self._is_unwanted, self._in_flight.copy())):
            self._wait(lambda: not any(map(self._is_unwanted, self._in_flight)))
        self.wait_for_teardowns()

    def wait_for_teardowns(self) -> None:
        if self._borrowed and self._teardowns.are_pending:
            self._borrowed.keep_running()
        self._teardowns.wait()
        self._hand_back_if_idle()

    def overrule(self, job: CaseJob, result: CaseResult) -> None:
        with self._changed:
            job.finish(result)

    def notice_stop(self) -> None:
        with self._changed:
            if self._stops.has_given_up:
                for trial in list(self._in_flight):
                    self._give_up_on(trial)
                self._pool.shutdown()
            self._changed.notify_all()

    # The runner's thread.

    def _wait(
        self, is_over: Callable[[], bool], on_result: Callable[[], None] | None = None
    ) -> None:
        self._reports_results = on_result is not None
        try:
            while not self._wait_once(is_over):
                if on_result:
                    on_result()
        finally:
            self._hand_back_if_idle()

    def _is_idle(self) -> bool:
        with self._changed:
            return not (self._in_flight or self._next_job())

    def _hand_back_if_idle(self) -> None:
        if self._borrowed and (self._fatal or self._is_idle()):
            self._borrowed.hand_back()

    def _wait_once(self, is_over: Callable[[], bool]) -> bool:
        """Sleep until something changes, and return whether the wait is over."""
        if self._borrowed:
            self._borrowed.keep_running()
        with self._changed:
            if not (self._fatal or self._has_new_result or is_over()):
                self._changed.wait(_POLL_SECONDS)
                self._watch_trials()
            self._has_new_result = False
            if self._fatal:
                raise self._fatal
            return is_over()

    def _watch_trials(self) -> None:
        # A pass over all trials in flight is too slow to make after every result.
        now = time.monotonic()
        if now < self._next_watch:
            return
        self._next_watch = now + _POLL_SECONDS / 2
        for trial, flight in list(self._in_flight.items()):
            if flight.give_up_at is not None and now > flight.give_up_at:
                self._give_up_on(trial)
            elif flight.give_up_at is None and self._is_unwanted(trial):
                flight.give_up_at = now + (trial.job.setup.timeout or _PATIENCE_SECONDS)
        if self._borrowed is None and self._is_loop_blocked(now):
            self._move_to_new_loop()

    def _is_unwanted(self, trial: TrialRun) -> bool:
        return trial.job.result is not None or self._stops.is_stopped(trial.job.plan.key)

    def _give_up_on(self, trial: TrialRun) -> None:
        """The trial gets no result. If it has an output, that is stored already."""
        flight = self._in_flight.pop(trial)
        trial.job.running -= 1
        leave_threads_behind()
        self._teardowns.take_over(trial)
        self._call_on_loop(flight.task.cancel)
        self._call_on_loop(partial(self._slots.give_back, flight.limits))

    def _is_loop_blocked(self, now: float) -> bool:
        """An async target that hangs in a sync call stops the loop, and its timers with it."""
        callers = [
            caller
            for flight in self._in_flight.values()
            for caller in (flight.caller, *flight.caller.branches)
        ]
        deadlines = [caller.deadline for caller in callers if caller.deadline]
        if not deadlines:
            return False
        last_active = max(caller.last_active or 0.0 for caller in callers)
        return now > max(min(deadlines), last_active) + _BLOCKED_SECONDS

    def _move_to_new_loop(self) -> None:
        """Trials that had begun are errored. The others start again, on the new loop."""
        leave_threads_behind()
        stuck, self._in_flight = self._in_flight, {}
        for trial, flight in stuck.items():
            self._call_on_loop(flight.task.cancel)
            if flight.caller.last_active is None:
                trial.job.put_back(trial.record.trial, trial.stored)
                trial.job.needs_fresh_fixtures = False
                self._queue.appendleft(trial.job)
            else:
                why = ", while a sync call in async code blocked the event loop"
                trial.job.finish_trial(trial.timed_out_record(why))
        shared_loop.forget()
        self._attach(None)
        for trial in stuck:
            self._teardowns.take_over(trial, is_loop_blocked=True)
        self._call_on_loop(self._fill_slots)

    def _call_on_loop(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # A given loop may have been closed.
            self._loop.call_soon_threadsafe(callback)

    # The loop's thread.

    def _may_start(self, job: CaseJob) -> bool:
        return job.has_trial_to_start and not self._stops.is_stopped(job.plan.key)

    def _next_job(self) -> CaseJob | None:
        if self._awaited and self._may_start(self._awaited):
            return self._awaited
        while self._queue:
            job = self._queue[0]
            if self._may_start(job) and self._stops.may_run_ahead(job.plan.key):
                return job
            self._queue.popleft()
        return None

    def _fill_slots(self) -> None:
        with self._changed:
            # A loop that was left behind as blocked may wake up again.
            if self._fatal or asyncio.get_running_loop() is not self._loop:
                return
            while job := self._next_job():
                limits = job.next_limits
                first_try = self._slots.take(limits)
                if first_try is None:
                    return
                trial = TrialRun(job)
                on_unresponsive = partial(self._end_unresponsive, trial)
                caller = LoopCaller(
                    self._slots, first_try, self._pool, job.setup.timeout, on_unresponsive
                )
                assert job.context is not None
                task = self._loop.create_task(self._run(trial, caller), context=job.context.copy())
                self._in_flight[trial] = InFlight(task, caller, limits)

    async def _run(self, trial: TrialRun, caller: LoopCaller) -> None:
        if trial not in self._in_flight:
            return
        current_job.set(trial.job)
        try:
            self._end(trial, await trial.run(caller))
        except GeneratorExit:
            raise
        except BaseException as error:
            with self._changed:
                self._fatal = error
                self._changed.notify_all()

    def _end_unresponsive(self, trial: TrialRun) -> None:
        self._end(trial, trial.timed_out_record(", and ignored being cancelled"))

    def _end(self, trial: TrialRun, record: CaseResult | None) -> None:
        with self._changed:
            flight = self._in_flight.pop(trial, None)
            if flight is None:
                return
            if trial.environment:
                self._teardowns.take_over(trial)
            trial.deliver(record)
            self._slots.give_back(flight.limits)
            self._has_new_result = self._reports_results
            # Waking the other thread for every result would slow a quick run down.
            if trial.job is self._awaited or self._reports_results or not self._in_flight:
                self._changed.notify_all()


async def _allow_anyio_threads(count: int) -> None:
    # pydantic-ai runs sync tools in anyio's threads, of which there are only 40 by default.
    limiter = sys.modules["anyio.to_thread"].current_default_thread_limiter()
    limiter.total_tokens = max(limiter.total_tokens, count)
