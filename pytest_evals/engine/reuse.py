"""What is left to do for a case, given the results that earlier runs and workers stored."""

from typing import Literal

import msgspec
from msgspec.structs import replace

from pytest_evals.engine.work import Work, as_trial, without_output
from pytest_evals.results.plain import Snapshot
from pytest_evals.results.records import CaseResult, Trial
from pytest_evals.scoring.builtin import Scorer


class Briefing(msgspec.Struct):
    """What the run's recorder knows of an eval's cases, by case id."""

    mode: Literal["fresh", "resume", "rescore"] = "fresh"
    # From the run being resumed or rescored; later records override earlier ones.
    stored: dict[str, list[CaseResult]] = {}
    # Finished in this run by a worker that crashed before reporting them.
    finished: dict[str, CaseResult] = {}
    # In flight when a worker crashed. Run alone, they show which one was to blame.
    suspects: list[str] = []
    durations: dict[str, float] = {}


def assign(work: Work, briefing: Briefing) -> None:
    """Fill in the trials that are done already, and list the others as still to do."""
    repeats = range(work.plan.options.repeats)
    if briefing.mode == "fresh":
        work.todo = [(index, None) for index in repeats]
        return
    is_resume = briefing.mode == "resume"
    stored = {
        trial.trial: as_trial(trial)
        for case in briefing.stored.get(work.case.id, ())
        if (case.row_digest == work.case.row_digest if is_resume else _same_input(work, case))
        for trial in case.all_trials
    }
    if not is_resume and 0 in stored and stored[0].status == "skipped":
        work.trials = [stored[0] for _ in repeats]
        return
    for index in repeats:
        (_resume if is_resume else _rescore)(work, index, stored.get(index))


def _same_input(work: Work, stored: CaseResult) -> bool:
    return bool(stored.input == Snapshot(work.secrets).value(work.case.input))


def _resume(work: Work, index: int, stored: Trial | None) -> None:
    if stored and stored.status != "errored":
        work.reuse(stored)
    elif stored and stored.errored_in == "scorer" and _can_finish_scoring(work, stored):
        work.todo.append((index, _unscored(stored) if work.plan.own_score else stored))
    else:
        work.todo.append((index, None))


def _can_finish_scoring(work: Work, stored: Trial) -> bool:
    """Whether the stored output scores as the real one would have."""
    if stored.altered:
        return False
    if not stored.retyped:
        return True
    # Built-in scorers read a model or a dataclass as the dict that is stored; others may not.
    left = [one for name, one in work.plan.options.scorers.items() if name not in stored.scores]
    return not work.plan.own_score and all(isinstance(scorer, Scorer) for scorer in left)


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
