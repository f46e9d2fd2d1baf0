"""What is left to do for a case, given the results that earlier runs and workers stored."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from pytest_evals.engine.work import Work, as_trial, without_output
from pytest_evals.store.records import CaseResult, Trial
from pytest_evals.values.snapshot import Snapshot


class Briefing(msgspec.Struct):
    """What the run's recorder knows of an eval's cases, by case id."""

    # From the runs being resumed; later records override earlier ones.
    resumed: dict[str, list[CaseResult]] = {}
    # From the run being rescored. Unless this is None, no target is called.
    outputs: dict[str, list[CaseResult]] | None = None
    # Finished in this run by a worker that crashed before reporting them.
    finished: dict[str, CaseResult] = {}
    # In flight when a worker crashed. Run alone, they show which one was to blame.
    suspects: list[str] = []
    durations: dict[str, float] = {}


def assign(work: Work, briefing: Briefing) -> None:
    """Fill in the trials that are done already, and list the others as still to do."""
    repeats = range(work.plan.options.repeats)
    if not briefing.resumed and briefing.outputs is None:
        work.todo = [(index, None) for index in repeats]
        return
    earlier = briefing.resumed.get(work.case.id, ())
    resumed = _by_trial(case for case in earlier if case.row_digest == work.case.row_digest)
    if briefing.outputs is None:
        for index in repeats:
            _resume(work, index, resumed.get(index))
        return
    work.is_rescored = True
    earlier = briefing.outputs.get(work.case.id, ())
    outputs = _by_trial(case for case in earlier if _same_input(work, case))
    if 0 in outputs and outputs[0].status == "skipped":
        work.trials = [outputs[0] for _ in repeats]
        return
    for index in repeats:
        if (begun := resumed.get(index)) and begun.errored_in != "target":
            # Its scorers had only the stored output the first time, too.
            _resume(work, index, begun, is_scorable=True)
        else:
            _rescore(work, index, outputs.get(index))


def _by_trial(cases: Iterable[CaseResult]) -> dict[int, Trial]:
    return {trial.trial: as_trial(trial) for case in cases for trial in case.all_trials}


def _same_input(work: Work, stored: CaseResult) -> bool:
    as_stored = Snapshot(work.secrets).value
    given = as_stored(work.case.input)
    # The earlier run may have masked less than this one does.
    return bool(stored.input == given or as_stored(stored.input) == given)


def _resume(work: Work, index: int, stored: Trial | None, *, is_scorable: bool = False) -> None:
    if stored and stored.status != "errored":
        work.reuse(stored)
    elif stored and (is_scorable or stored.errored_in == "scorer"):
        work.todo.append((index, _unscored(stored) if work.plan.own_score else stored))
    else:
        work.todo.append((index, None))


def _rescore(work: Work, index: int, stored: Trial | None) -> None:
    if stored is None:
        reason = (
            "The run being rescored has no output for this case: it is new, its input changed, "
            "or it never finished. Run the target for it."
        )
        work.trials.append(
            without_output("errored", trial=index, error=reason, errored_in="target")
        )
    elif stored.latency is None or stored.errored_in in ("target", "fixture"):
        work.reuse(stored)
    else:
        work.todo.append((index, _unscored(stored)))


def _unscored(stored: Trial) -> Trial:
    return replace(
        stored, scores={}, reasons={}, judge_replies=None, unreadable=(), judge_usage=None
    )
