"""What is left to do for a case, given the results that earlier runs and workers stored."""

from collections.abc import Container, Iterable
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from pytest_evals.declare.rows import PlannedCase
from pytest_evals.engine.jobs import CaseJob, EvalSetup, as_trial, without_output
from pytest_evals.engine.stored_output import copy_output, why_not_scorable
from pytest_evals.store.records import CaseResult, Trial
from pytest_evals.values.snapshot import Snapshot

_NO_OUTPUT = (
    "The run being rescored has no output for this case: it is new, it never finished, or its "
    "input changed, or a field that its environment or user could read. Run the target for it."
)

_TrialT = TypeVar("_TrialT", bound=Trial)


class EarlierWork(Struct):
    """What is known of one eval's cases before they run. Each dict is keyed by case id."""

    #: Records to resume from. Later ones override earlier ones.
    resumed: dict[str, list[CaseResult]] = {}
    #: The records of the run being rescored. Unless this is None, no target is called.
    outputs: dict[str, list[CaseResult]] | None = None
    #: How long each case took in an earlier run.
    durations: dict[str, float] = {}
    #: Results that a worker of this run finished, and did not report because it crashed.
    unreported: dict[str, CaseResult] = {}
    #: The cases that were in flight then. Running each alone shows which one caused the crash.
    suspects: list[str] = []
    #: The error of each case that is known to have caused a crash, and so is not run again.
    crashed: dict[str, str] = {}


def make_job(setup: EvalSetup, case: PlannedCase, earlier: EarlierWork) -> CaseJob:
    """A job with the trials that are still to do. If there are none, it has its result already."""
    job = CaseJob(setup, case)
    job.expected_seconds = earlier.durations.get(case.id)
    if case.id in earlier.unreported:
        job.result = earlier.unreported[case.id]
        return job
    numbers = range(setup.plan.options.repeats)
    crash = earlier.crashed.get(case.id)
    if case.id not in earlier.resumed and earlier.outputs is None and not crash:
        job.todo = [(number, None) for number in numbers]
        return job
    records = earlier.resumed.get(case.id, ())
    resumed = _by_trial(record for record in records if record.row_digest == case.row_digest)
    if earlier.outputs is None:
        for number in numbers:
            _resume(job, number, resumed.get(number))
    else:
        records = earlier.outputs.get(case.id, ())
        outputs = _by_trial(record for record in records if _has_same_input(job, record))
        for number in numbers:
            _rescore(job, number, outputs, resumed.get(number))
    while crash and job.todo:
        number, stored = job.todo.pop()
        job.trials.append(_crashed_trial(number, stored or resumed.get(number), crash))
    if not job.todo:
        job.finish(job.combine_trials())
    return job


def _crashed_trial(number: int, stored: Trial | None, error: str) -> Trial:
    """If the trial had an output, it keeps that, and a resume only has to score it."""
    if stored and stored.errored_in in (None, "scorer"):
        return replace(stored, status="errored", errored_in="scorer", error=error)
    return without_output("errored", trial=number, error=error, errored_in="target")


def _by_trial(records: Iterable[CaseResult]) -> dict[int, Trial]:
    return {trial.trial: as_trial(trial) for record in records for trial in record.all_trials}


def _has_same_input(job: CaseJob, record: CaseResult) -> bool:
    # An environment or a user function makes the other fields of the row a part of the input.
    before, now = record.field_digests or {}, job.case.field_digests or {}
    if any(before[name] != now[name] for name in before.keys() & now):
        return False
    as_stored = Snapshot(job.setup.secrets).value
    given = as_stored(job.case.input)
    # The earlier run may have masked less than this one does.
    return bool(record.input == given or as_stored(record.input) == given)


def _resume(job: CaseJob, number: int, stored: Trial | None) -> None:
    """The target is called again unless the stored output can stand in for a new one."""
    if stored is None:
        job.todo.append((number, None))
    elif stored.status != "errored":
        job.reuse(stored)
    else:
        if job.plan.own_score:
            stored = without_scores(stored)
        stored = _without_stale_env_scores(job, stored)
        job.todo.append((number, None if _why_not_scorable(job, stored) else stored))


def _rescore(job: CaseJob, number: int, outputs: dict[int, Trial], begun: Trial | None) -> None:
    """`begun` is this trial in an earlier attempt at the same rescore, which is being resumed."""
    if 0 in outputs and outputs[0].status == "skipped":
        job.trials.append(outputs[0])
        return
    if begun and begun.status != "errored":
        job.reuse(begun)
        return
    stored = outputs.get(number)
    if stored is None:
        missing = without_output("errored", trial=number, error=_NO_OUTPUT, errored_in="target")
        job.trials.append(missing)
        return
    if stored.latency is None or stored.errored_in not in (None, "scorer"):
        job.reuse(stored)
        return
    keeps_scores = begun and begun.errored_in == "scorer" and not job.plan.own_score
    stored = begun if begun and keeps_scores else without_scores(stored)
    stored = _without_stale_env_scores(job, stored)
    if reason := _why_not_scorable(job, stored):
        refused = replace(stored, status="errored", errored_in="scorer", error=reason, note=None)
        refused.unscorable = True
        copy_output(refused, stored, job.setup.secrets)
        job.reuse(refused)
    else:
        job.todo.append((number, stored))


def _why_not_scorable(job: CaseJob, stored: Trial) -> str | None:
    left = [scorer for scorer in job.plan.scorers if scorer.name not in stored.scores]
    return why_not_scorable(stored, job.plan, left, job.setup.has_case_fixtures)


def without_scores(stored: _TrialT) -> _TrialT:
    """Scores that were read from an environment stay, as nothing could give them again."""
    unscored = _with_only(stored, stored.env_scorers or ())
    unscored.judge_usage = unscored.relevant = None
    return unscored


def _without_stale_env_scores(job: CaseJob, stored: Trial) -> Trial:
    if not stored.env_scorers:
        return stored
    today = job.plan.env_scorer_codes(job.case)
    stale = {
        name for name, code in stored.env_scorers.items() if not code or today.get(name) != code
    }
    kept = _with_only(stored, stored.scores.keys() - stale)
    kept.env_scorers = {name: today[name] for name in stored.env_scorers.keys() - stale} or None
    return kept


def _with_only(stored: _TrialT, scorers: Container[str]) -> _TrialT:
    """The trial with the scores, reasons, replies and metrics of these scorers alone."""
    replies, metrics, owners = stored.judge_replies or {}, stored.metrics, stored.scorer_metrics
    if metrics and owners:
        dropped = {name for name, owner in owners.items() if owner not in scorers}
        metrics = {name: value for name, value in metrics.items() if name not in dropped}
        owners = {name: owner for name, owner in owners.items() if name not in dropped}
    return replace(
        stored,
        metrics=metrics or None,
        scorer_metrics=owners or None,
        scores={name: score for name, score in stored.scores.items() if name in scorers},
        reasons={name: reason for name, reason in stored.reasons.items() if name in scorers},
        judge_replies={name: reply for name, reply in replies.items() if name in scorers} or None,
        unreadable=tuple(name for name in stored.unreadable if name in scorers),
    )
