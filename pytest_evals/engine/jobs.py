"""A case on its way through the engine, and how its trials become its result."""

import contextvars
import math
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from pytest_evals.agents.usage import total_usage
from pytest_evals.declare.methods import EvalMethods
from pytest_evals.declare.plan import Plan
from pytest_evals.declare.rows import PlannedCase
from pytest_evals.engine.callers import Caller
from pytest_evals.engine.events import (
    CallRefused,
    CaseFinished,
    CaseStarted,
    Listener,
    TrialFinished,
)
from pytest_evals.engine.limits import Limits
from pytest_evals.store.records import CaseResult, Stage, Status, Trial
from pytest_evals.values.secrets import Secrets
from pytest_evals.values.snapshot import Snapshot

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from logging import LogRecord

_TRIAL_FIELDS = Trial.__struct_fields__
_CAPTURED_CHARACTERS = 10_000


class EvalSetup(Struct, kw_only=True):
    """What the cases of one eval share while they run in this process."""

    plan: Plan
    secrets: Secrets
    publish: Listener
    limits: Limits
    #: Whether users' code may run in several threads or tasks at once.
    is_concurrent: bool
    timeout: float | None
    #: The Caller for trials that run on the thread that waits for them, where signals reach them.
    #: If it is None, they run on an event loop.
    caller: Caller | None
    #: The loop that async code has to run on. None stands for the process's shared loop.
    loop: "AbstractEventLoop | None" = None
    #: The values of the fixtures that `predict` and `score` may ask for.
    fixtures: Mapping[str, Any] = {}
    #: Whether any fixture is function-scoped. Each try then waits until they are set up anew.
    has_case_fixtures: bool = False
    #: The instance on which such fixtures have set attributes.
    instance: EvalMethods | None = None


class CaseJob:
    """One case of one eval: the trials that are still to do, and those that are done.

    Whoever runs a trial calls `start_trial` and later `finish_trial`. When the last trial is in,
    the job combines them into the case's result, and publishes that.
    """

    # The defaults are on the class, which keeps 100,000 waiting jobs small.
    result: CaseResult | None = None
    #: The first exception, for a debugger.
    exception: BaseException | None = None
    #: How many of its trials are in flight.
    running = 0
    #: How long the case took in an earlier run, if that is known.
    expected_seconds: float | None = None
    #: For a case that runs on the main thread, the time in which the process was not computing.
    idle_seconds = 0.0
    #: Whether a try has used the function-scoped fixtures that are set up now.
    needs_fresh_fixtures = False
    #: How often the target was refused in the trial that waits for fresh fixtures.
    refusals = 0
    #: The context variables that its trials start with, as fixtures left them.
    context: contextvars.Context | None = None
    #: What it printed and logged, by stream. If None, that is left to pytest's own capture.
    printed: dict[str, list[str]] | None = None
    #: Its log records, held back until pytest's live log reaches the case's item.
    logged: "list[LogRecord] | None" = None
    _has_started = False

    def __init__(self, setup: EvalSetup, case: PlannedCase) -> None:
        self.setup = setup
        self.plan = setup.plan
        self.case = case
        self.trials: list[Trial] = []
        #: The number of each trial still to start, with the stored trial that it is to score.
        self.todo: list[tuple[int, Trial | None]] = []

    @property
    def has_trial_to_start(self) -> bool:
        return bool(self.todo) and not self.needs_fresh_fixtures

    @property
    def next_limits(self) -> Limits:
        """The limits on the next trial. One that calls no provider is not held to a rate."""
        limits = self.setup.limits
        if limits.rate and self.todo[0][1] is not None and self.plan.scores_without_waiting:
            return limits._replace(rate=None)
        return limits

    def start_trial(self) -> tuple[int, Trial | None]:
        if not self._has_started:
            self._has_started = True
            self.setup.publish(CaseStarted(self.plan.key, self.case.id))
        self.running += 1
        self.needs_fresh_fixtures = self.setup.has_case_fixtures
        return self.todo.pop(0)

    def publish_refusal(self, stage: Stage, is_key_or_quota: bool, wait: float) -> None:
        self.setup.publish(CallRefused(self.plan.key, self.case.id, stage, is_key_or_quota, wait))

    def put_back(self, number: int, stored: Trial | None) -> None:
        """A trial that was started has no result, and is to start again."""
        self.running -= 1
        self.todo.insert(0, (number, stored))

    def finish_trial(self, record: CaseResult) -> None:
        self.trials.append(record)
        self.refusals = 0
        if len(self.trials) < self.plan.options.repeats:
            self.setup.publish(TrialFinished(record))
        elif self.result is None:
            self.finish(self.combine_trials())
        self.running -= 1

    def finish(self, result: CaseResult) -> None:
        """Give the case its result. Trials that have not started never will."""
        self.todo.clear()
        if self.printed and result.status != "passed":
            stored = Snapshot(self.setup.secrets).text
            sections = [(name, stored("".join(texts))) for name, texts in self.printed.items()]
            result.captured = captured_text(sections)
        self.setup.publish(CaseFinished(result, self.idle_seconds))
        self.result = result

    def blank_record(self, status: Status) -> CaseResult:
        """The case's record, before a target has given anything."""
        case, stored = self.case, Snapshot(self.setup.secrets).value
        return CaseResult(
            status=status,
            output=None,
            scores={},
            reasons={},
            error=None,
            duration=0.0,
            trace=[],
            id=case.id,
            input=stored(case.input),
            expected=stored(case.expected),
            eval=self.plan.key,
            position=case.position,
            digest=case.digest,
            row_digest=case.row_digest,
            reference_digests=case.reference_digests,
            field_digests=case.field_digests,
            groups=case.groups,
        )

    def reuse(self, stored: Trial) -> None:
        """Take a stored trial as it is, but at today's price."""
        self.trials.append(replace(stored, reused=True, cost_usd=self.plan.cost(stored.usage)))

    def as_result(self, trial: Trial) -> CaseResult:
        return replace(self.blank_record(trial.status), **as_fields(trial))

    def combine_trials(self) -> CaseResult:
        if self.plan.options.repeats == 1:
            (only,) = self.trials
            return only if isinstance(only, CaseResult) else self.as_result(only)
        trials = sorted(map(as_trial, self.trials), key=lambda trial: trial.trial)
        result = self.as_result(_combined(trials, self.plan.options.passes_needed))
        result.trials = trials
        return result


# This is set while a trial runs on a loop, so that what it prints can be kept for its own report.
current_job: contextvars.ContextVar[CaseJob | None] = contextvars.ContextVar("job", default=None)


def captured_text(sections: list[tuple[str, str]]) -> str:
    """The end of what a case printed and logged, from each stream's name and text."""
    text = "\n".join(f"{name}:\n{body.rstrip()}" for name, body in sections)
    return text[-_CAPTURED_CHARACTERS:]


def as_fields(record: Trial) -> dict[str, Any]:
    """The fields of a trial, which are also the first fields of a case."""
    return dict(zip(_TRIAL_FIELDS, astuple(record), strict=False))


def as_trial(record: Trial) -> Trial:
    """A trial, or a case of one trial, as a trial of its own."""
    return Trial(**as_fields(record))


def without_output(status: Status, **fields: Any) -> Trial:
    """A trial that ended before a target gave anything."""
    blank: dict[str, Any] = {"output": None, "error": None, "duration": 0.0}
    return Trial(status=status, scores={}, reasons={}, trace=[], **(blank | fields))


def _combined(trials: list[Trial], passes_needed: int) -> Trial:
    status = _status(Counter(trial.status for trial in trials), passes_needed)
    values: dict[str, list[float]] = {}
    for trial in trials:
        for name, value in trial.scores.items():
            values.setdefault(name, []).append(value)
    usage = total_usage(trial.usage for trial in trials)
    costs = [trial.cost_usd for trial in trials if trial.cost_usd is not None]
    return replace(
        next(trial for trial in trials if trial.status == status),
        scores={name: math.fsum(scored) / len(scored) for name, scored in values.items()},
        duration=math.fsum(trial.duration for trial in trials),
        usage=usage,
        cost_usd=math.fsum(costs) if usage and costs else None,
        judge_usage=total_usage(trial.judge_usage for trial in trials),
        user_usage=total_usage(trial.user_usage for trial in trials),
        retries=sum(trial.retries for trial in trials),
        reused=all(trial.reused for trial in trials),
    )


def _status(counts: Counter[Status], passes_needed: int) -> Status:
    if counts["skipped"]:
        return "skipped"
    if counts["passed"] >= passes_needed:
        return "passed"
    if counts["errored"]:
        return "errored"
    return "undecided" if counts["passed"] + counts["undecided"] >= passes_needed else "failed"
