"""Running one eval's cases on the calling thread, and what every way of running them shares."""

import time
from collections.abc import Iterable, Sequence
from typing import Protocol

from pytest_evals.declare.plan import Plan
from pytest_evals.declare.rows import PlannedCase
from pytest_evals.engine.callers import Caller, run_to_end
from pytest_evals.engine.interrupts import interrupts
from pytest_evals.engine.pacer import Pacer
from pytest_evals.engine.reuse import Briefing, assign
from pytest_evals.engine.trial import TrialRun
from pytest_evals.engine.work import Work
from pytest_evals.store.records import CaseResult
from pytest_evals.values.secrets import Secrets

_NOTICEABLE_SECONDS = 0.002


class Sink(Protocol):
    """Where results go the moment that they exist. Called from any thread."""

    def started(self, key: str, case_id: str) -> None: ...
    def finished(self, result: CaseResult) -> None: ...
    def spare(self, result: CaseResult) -> None: ...


class Sweep:
    """Runs each case when it is asked for."""

    concurrency = 1
    # Users' code runs on the thread that asks, where signals can reach it.
    is_inline = True
    caller = Caller()

    def __init__(self, plan: Plan, sink: Sink, secrets: Secrets, pacer: Pacer | None) -> None:
        self.plan = plan
        # After fail_fast or -x, nothing new starts.
        self.stopped = False
        # Seconds in calls during which the process was not computing.
        self.idle_seconds = 0.0
        self._computed = time.process_time()
        self._sink = sink
        self._secrets = secrets
        self._pacer = pacer
        self._scoring_calls_out = plan.own_score or not all(one.quick for one in plan.scorers)

    def prepare(self, case: PlannedCase, briefing: Briefing) -> Work:
        """A case's work. If nothing is left to do, it has its result already."""
        work = Work(self.plan, case, self._secrets)
        work.timeout = self.plan.options.timeout
        if finished := briefing.finished.get(case.id):
            # A case that killed its worker has a result without its input or reference.
            result = work.as_case(finished)
            result.trials = finished.trials
            self._publish(work, result)
        else:
            assign(work, briefing)
            if not work.todo:
                self._publish(work, work.conclude())
        return work

    def run_all(self, cases: Sequence[PlannedCase], briefing: Briefing) -> None:
        for case in cases:
            if not self.stopped:
                self.finish(self.prepare(case, briefing))

    def start(self, works: Iterable[Work], briefing: Briefing, reporting_seconds: float) -> None:
        """Let these run ahead of their turn. The caller will spend that long on each, in order."""

    def finish(self, work: Work) -> None:
        """Return when the case has its result, needs fresh fixtures, or the sweep has stopped."""
        while work.may_start_trial and not self.stopped:
            if self._pacer and (delay := self._delay(work)):
                time.sleep(min(delay, 0.2))
                continue
            trial_run = self._begin(work)
            trial = run_to_end(trial_run.run(self.caller))
            interrupts.raise_if_swallowed()
            if trial.duration > _NOTICEABLE_SECONDS and not trial.reused:
                before, self._computed = self._computed, time.process_time()
                self.idle_seconds += max(0.0, trial.duration - (self._computed - before))
            self._deliver(trial_run, trial)

    def hold(self) -> None:
        """Start only the cases that are asked for."""

    def stop(self) -> None:
        self.stopped = True

    def close(self) -> None:
        """Stop, and give the cases in flight some time to finish."""
        self.stop()

    def halt(self) -> None:
        """Stop, and give up on the cases in flight."""
        self.stop()

    def _delay(self, work: Work) -> float:
        is_free = work.todo[0][1] is not None and not self._scoring_calls_out
        return 0.0 if self._pacer is None or is_free else self._pacer.take_turn()

    def _begin(self, work: Work) -> TrialRun:
        if not work.started:
            work.started = True
            self._sink.started(self.plan.key, work.case.id)
        work.running += 1
        work.needs_fresh_fixtures = work.fixtures_serve_one_try
        return TrialRun(work, *work.todo.pop(0))

    def _deliver(self, trial_run: TrialRun, trial: CaseResult) -> None:
        work = trial_run.work
        if trial_run.was_refused:
            work.refusals = trial.retries
            work.todo.insert(0, (trial.trial, None))
        else:
            work.refusals = 0
            work.trials.append(trial)
            if len(work.trials) < self.plan.options.repeats:
                self._sink.spare(trial)
            elif work.result is None:
                self._publish(work, work.conclude())
        work.running -= 1

    def _publish(self, work: Work, result: CaseResult) -> None:
        if result.status == "errored" and self.plan.options.fail_fast:
            self.stop()
        self._sink.finished(result)
        work.result = result
