"""A case on its way through the engine, and how its trials become its result."""

import contextvars
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from msgspec.structs import astuple, replace

from pytest_evals.agents.usage import total_usage
from pytest_evals.declare.eval import Eval
from pytest_evals.declare.plan import Plan
from pytest_evals.declare.rows import PlannedCase
from pytest_evals.store.records import CaseResult, Status, Trial, Usage
from pytest_evals.values.secrets import Secrets
from pytest_evals.values.snapshot import Snapshot

# Set while a case runs in the background, so that what it prints can be kept for its report.
current_work: contextvars.ContextVar["Work | None"] = contextvars.ContextVar("work", default=None)

_TRIAL_FIELDS = Trial.__struct_fields__


class Work:
    # Defaults live on the class, which keeps 100,000 waiting cases small.
    fixtures: Mapping[str, Any] = {}
    # The instance that the case's fixtures were bound to.
    prepared: Eval | None = None
    # Function-scoped fixtures serve one try. The next one waits until they are set up anew.
    fixtures_serve_one_try = False
    needs_fresh_fixtures = False
    # How often the trial that waits for fresh fixtures has been refused.
    refusals = 0
    timeout: float | None = None
    # The caller's context variables, as fixtures left them.
    context: contextvars.Context | None = None
    # Printed and logged text by stream; None leaves it to whoever captures the process's output.
    printed: dict[str, list[str]] | None = None
    # Log records that wait for their turn in pytest's live log.
    logged: list[Any] | None = None
    result: CaseResult | None = None
    # The first exception, for a debugger.
    exception: BaseException | None = None
    is_rescored = False
    started = False
    running = 0

    def __init__(self, plan: Plan, case: PlannedCase, secrets: Secrets) -> None:
        self.plan = plan
        self.case = case
        self.secrets = secrets
        self.trials: list[Trial] = []
        # Each trial still to start, with the stored trial whose output it scores, if any.
        self.todo: list[tuple[int, Trial | None]] = []

    @property
    def may_start_trial(self) -> bool:
        return bool(self.todo) and not self.needs_fresh_fixtures

    def take_fixtures(self, fixtures: Mapping[str, Any], prepared: Eval | None) -> None:
        """Use these function-scoped fixtures for the next try, and for no other."""
        self.fixtures, self.prepared, self.context = fixtures, prepared, None
        self.fixtures_serve_one_try, self.needs_fresh_fixtures = True, False

    def blank(self, status: Status) -> CaseResult:
        """The case's record, before a target has given anything."""
        case, stored = self.case, Snapshot(self.secrets).value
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
            groups=case.groups,
        )

    def cost(self, usage: Usage | None) -> float | None:
        if usage is None or (price := self.plan.options.price) is None:
            return None
        return (usage.input_tokens * price[0] + usage.output_tokens * price[1]) / 1e6

    def reuse(self, stored: Trial) -> None:
        """Take a stored trial as it is, but at today's price."""
        self.trials.append(replace(stored, reused=True, cost_usd=self.cost(stored.usage)))

    def as_case(self, trial: Trial) -> CaseResult:
        return replace(self.blank(trial.status), **as_fields(trial))

    def conclude(self) -> CaseResult:
        if self.plan.options.repeats == 1:
            (only,) = self.trials
            return only if isinstance(only, CaseResult) else self.as_case(only)
        trials = sorted(map(as_trial, self.trials), key=lambda trial: trial.trial)
        result = self.as_case(_combined(trials, self.plan.options.passes_needed))
        result.trials = trials
        return result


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
