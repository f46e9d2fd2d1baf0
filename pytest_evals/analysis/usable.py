"""Telling results that measure the target from those that measure an outage."""

from collections import Counter

from pytest_evals.analysis.summary import counted_cases
from pytest_evals.errors import EvalsError
from pytest_evals.store.records import EvalResult, Run, Trial


def refuse_forced(baseline: Run) -> None:
    if baseline.resumed_despite:
        raise EvalsError(
            f"Run {baseline.uuid[:8]} cannot be a baseline: --eval-force-resume mixed outputs from "
            "before and after a change in it. Make a new run."
        )


def why_unusable(result: EvalResult) -> str | None:
    """Why no gate can rest on this eval's results, or None if one can."""
    # With repeats, a case that passed may still hold trials that errored.
    if not (result.errored or result.unreadable or result.declaration.repeats > 1):
        return None
    repeats = result.declaration.repeats
    # A case whose fixture failed has no trials of its own, and stands for all of them.
    trials = [trial for case in counted_cases(result) for trial in case.trials or [case] * repeats]
    errored = sum(trial.status == "errored" for trial in trials)
    if 2 * errored > len(trials):
        unit = "trials" if repeats > 1 else "cases"
        return f"most {unit} errored ({errored:,} of {len(trials):,})"
    unreadable = Counter(name for trial in trials for name in trial.unreadable)
    for name, count in unreadable.items():
        replies = _count_replies(trials, name)
        if 2 * count > replies:
            return f"most replies of the judge {name!r} were unreadable ({count:,} of {replies:,})"
    return None


def why_no_baseline(result: EvalResult) -> str | None:
    """Why no regression could show against this eval's results, or None if one could."""
    cases = counted_cases(result)
    # A target that calls pytest.skip for want of a key leaves its cases undecided, with no score.
    unscored = sum(case.status in ("undecided", "errored") and not case.scores for case in cases)
    if 2 * unscored > len(cases) and result.undecided:
        return f"most cases were not scored ({unscored:,} of {len(cases):,})"
    return why_unusable(result)


def _count_replies(trials: list[Trial], judge: str) -> int:
    """A user's own judge may store no replies, and then each of its scores stands for one."""
    replied = [trial for trial in trials if judge in (trial.judge_replies or ())]
    return len(replied) or sum(judge in trial.scores for trial in trials)
