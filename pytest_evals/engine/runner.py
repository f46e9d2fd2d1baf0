"""The engine's front door. pytest and `evaluate()` both run their cases through a Runner."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING

from pytest_evals.declare.plan import Plan
from pytest_evals.engine.callers import Caller, run_to_end
from pytest_evals.engine.events import Event, Listener, Stopped
from pytest_evals.engine.interrupts import interrupts
from pytest_evals.engine.jobs import CaseJob, EvalSetup
from pytest_evals.engine.limits import Limits, Pacer, Share
from pytest_evals.engine.stopping import FailFast, Outage, StopPolicy, StopState
from pytest_evals.engine.trial import TrialRun
from pytest_evals.store.records import CaseResult
from pytest_evals.values.secrets import Secrets

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from pytest_evals.engine.scheduler import Scheduler

# Reading the process's CPU time is slow, so it is not done after a trial shorter than this.
_NOTICEABLE_SECONDS = 0.002
# A wait for a rate limit is broken into steps this long, so that a stop is noticed.
_LONGEST_SLEEP_SECONDS = 0.2


class Runner:
    """Runs all the trials of one run that fall to this process.

    A client makes an `EvalSetup` for each eval and a `CaseJob` for each case. It may `submit` jobs,
    which lets them run ahead, and then `wait` for each in the order in which it reports them. What
    happens meanwhile is published as events: first to the listener, which stores the results, and
    then to the stop policies.

    A sync eval that runs one case at a time needs no event loop: `wait` runs its trials itself,
    on the calling thread. All other trials go through the one `Scheduler`.

    The runner lets any jobs overlap that are submitted together. The client decides which may, as
    only it knows the fixtures; see `engine/overlap.py`.

    Attributes:
        share: This process's part of the concurrency and rate limits. A client that is one of
            several sets it before the first trial.
        policies: The reasons to stop early. A client may add its own before the first trial.
        stops: What has been stopped so far.
    """

    def __init__(self, listener: Listener, secrets: Secrets) -> None:
        self.share = Share()
        self.stops = StopState()
        self._fail_fast = FailFast()
        self.policies: list[StopPolicy] = [self._fail_fast, Outage(self.stops)]
        self._listener = listener
        self._secrets = secrets
        self._scheduler: Scheduler | None = None
        self._cpu_seconds = time.process_time()

    @cached_property
    def _pacer(self) -> Pacer:
        return Pacer(self.share)

    def set_up(
        self,
        plan: Plan,
        *,
        one_at_a_time: bool = False,
        loop: "AbstractEventLoop | None" = None,
        item_timeout: float | None = None,
        may_overrule: bool = False,
    ) -> EvalSetup:
        """Decide how an eval runs.

        `item_timeout` is a limit on each case that the client keeps by itself, with an alarm, if
        the case runs on its thread. Otherwise the engine takes it over.

        With `may_overrule`, the client may yet skip a case that has run ahead. An error then only
        keeps a `fail_fast` eval from running further ahead, until the client stops it.
        """
        options = plan.options
        if options.fail_fast:
            order = Stopped("running ahead" if may_overrule else "new trials", eval=plan.key)
            self._fail_fast.orders[plan.key] = order
        is_concurrent = plan.concurrency > 1 and not one_at_a_time
        concurrency = self.share.concurrency(plan.concurrency) if is_concurrent else 1
        needs_loop = bool(is_concurrent or plan.is_async or options.timeout or loop)
        timeout = options.timeout
        # One alarm cannot time several trials, nor leave out the wait for a rate limit.
        if item_timeout and (needs_loop or options.repeats > 1 or options.rate_limit):
            needs_loop, timeout = True, min(item_timeout, timeout or item_timeout)
        return EvalSetup(
            plan=plan,
            secrets=self._secrets,
            publish=self.publish,
            limits=Limits(concurrency, options.rate_limit),
            is_concurrent=is_concurrent,
            timeout=timeout,
            caller=None if needs_loop else Caller(),
            loop=loop,
        )

    def submit(self, jobs: Iterable[CaseJob], reporting_seconds: float = 0.0) -> None:
        """Let these jobs run ahead. The client will spend `reporting_seconds` on each, in order."""
        unfinished = [job for job in jobs if job.todo]
        queue: list[CaseJob] = []
        # Mixing evals with different limits would put them all under the strictest.
        for _, alike in groupby(unfinished, key=lambda job: job.setup.limits):
            queue += _longest_first(list(alike), reporting_seconds)
        if queue:
            self._scheduler_for(queue[0]).add(queue)

    def wait(self, job: CaseJob, on_result: Callable[[], None] | None = None) -> None:
        """Return when the job has its result, needs fresh fixtures, or has been stopped.

        `on_result` is called on this thread when other cases have finished in the meantime.
        """
        if job.result is not None:
            return
        job.needs_fresh_fixtures = False
        if job.setup.caller:
            self._run_here(job, job.setup.caller)
        else:
            self._scheduler_for(job).wait_for(job, on_result)
        if self.stops.has_given_up and job.result is None:
            raise KeyboardInterrupt

    def run_all(self, jobs: Iterable[CaseJob]) -> None:
        """Run these jobs together, for a client that needs them in no order."""
        for_scheduler = []
        for job in jobs:
            if job.setup.caller:
                self.wait(job)
            else:
                for_scheduler.append(job)
        self.submit(for_scheduler)
        if self._scheduler:
            self._scheduler.wait_for_all()

    def wait_for_stopped(self) -> None:
        """After a stop, give the trials in flight time to finish. Call it before a teardown."""
        if self._scheduler:
            self._scheduler.wait_for_stopped()

    def overrule(self, job: CaseJob, result: CaseResult) -> None:
        """Give a job a result that comes from the client, whatever its trials do."""
        if self._scheduler:
            self._scheduler.overrule(job, result)
        else:
            job.finish(result)

    def give_order(self, order: Stopped) -> None:
        """Obey an order that arose in this process, and have the others obey it too."""
        if order not in self.stops.orders:
            self.stop(order)
            self._listener(order)

    def stop(self, order: Stopped) -> None:
        """Obey an order, from any thread. It is not published: its giver does that."""
        self.stops.add(order)
        if self._scheduler:
            self._scheduler.notice_stop()

    def close(self) -> None:
        """Give up on anything that is still in flight, and end the idle threads."""
        self.stop(Stopped("everything"))
        if self._scheduler:
            self._scheduler.wait_for_teardowns()

    def publish(self, event: Event) -> None:
        self._listener(event)
        for policy in self.policies:
            if order := policy.watch(event):
                self.give_order(order)

    def _scheduler_for(self, job: CaseJob) -> "Scheduler":
        if self._scheduler is None:
            # A run of serial sync evals is spared the import of asyncio.
            from pytest_evals.engine.scheduler import Scheduler

            self._scheduler = Scheduler(self.stops, self._pacer, job.setup)
        return self._scheduler

    def _run_here(self, job: CaseJob, caller: Caller) -> None:
        while job.has_trial_to_start and not self.stops.is_stopped(job.plan.key):
            rate = job.next_limits.rate
            if rate and (delay := self._pacer.try_start(rate)):
                time.sleep(min(delay, _LONGEST_SLEEP_SECONDS))
                continue
            trial = TrialRun(job)
            record = run_to_end(trial.run(caller))
            interrupts.raise_if_swallowed()
            if record and record.duration > _NOTICEABLE_SECONDS and not record.reused:
                self._note_idle_time(job, record.duration)
            trial.deliver(record)

    def _note_idle_time(self, job: CaseJob, duration: float) -> None:
        before, self._cpu_seconds = self._cpu_seconds, time.process_time()
        # Whoever has chosen the concurrency needs no advice on it.
        if job.plan.options.concurrency is None:
            job.idle_seconds += max(0.0, duration - (self._cpu_seconds - before))


def _longest_first(jobs: list[CaseJob], reporting_seconds: float) -> Sequence[CaseJob]:
    """A long case that started last would keep the run waiting, with every other slot empty."""
    known = [job.expected_seconds for job in jobs if job.expected_seconds is not None]
    if not known:
        return jobs
    typical = sum(known) / len(known)
    # Cases shorter than this keep their order. Otherwise the client could report nothing until the
    # shortest had run, and all of its reporting would come at the end.
    short = len(jobs) * reporting_seconds / 2
    return sorted(jobs, key=lambda job: -max(short, job.expected_seconds or typical))
