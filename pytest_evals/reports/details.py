"""A case in detail: what it used and measured, and how it differs from the baseline."""

import math
from collections import defaultdict

from pytest_evals.reports import figures
from pytest_evals.reports.text import one_line
from pytest_evals.store.records import CaseResult, Trial, Usage

_ALTERED = {
    "cut": "stored cut short",
    "masked": "a secret is masked",
    "converted": "stored converted to JSON",
}


def _tokens(usage: Usage) -> str:
    return f"{usage.input_tokens:,} in, {usage.output_tokens:,} out"


def remarks(case: Trial) -> list[str]:
    """What the case spent, and anything unusual about how its result was got."""
    said = [figures.seconds(case.duration)]
    if case.usage:
        said.append(f"tokens {_tokens(case.usage)}")
    if case.cost_usd is not None:
        said.append(figures.dollars(case.cost_usd))
    if case.judge_usage:
        said.append(f"judge tokens {_tokens(case.judge_usage)}")
    if case.user_usage:
        said.append(f"user tokens {_tokens(case.user_usage)}")
    said += metric_texts(case)
    if case.retries:
        said.append(figures.counted(case.retries, "retry", "retries"))
    if case.reused:
        said.append("reused from an earlier run")
    return said + [_ALTERED[how] for how in case.altered if how in _ALTERED]


def recorded_metrics(case: Trial) -> dict[str, float]:
    """What `record_metric` was given. With repeats, each is the mean of the trials that have it."""
    if not (isinstance(case, CaseResult) and case.trials):
        return case.metrics or {}
    recorded = defaultdict(list)
    for trial in case.trials:
        for name, value in (trial.metrics or {}).items():
            recorded[name].append(value)
    return {
        name: math.fsum(each / len(values) for each in values) for name, values in recorded.items()
    }


def metric_texts(case: Trial) -> list[str]:
    return [
        f"{one_line(name, 60)} {figures.recorded(name, value)}"
        for name, value in recorded_metrics(case).items()
    ]


def earlier_output(before: CaseResult) -> object:
    """What the baseline answered, or why that is not known."""
    if before.output is None and before.latency is None:
        return f"({before.status}, no output stored)"
    return before.output


def moved_scores(before: CaseResult, after: CaseResult) -> str:
    """The scores that differ between two results of a case."""
    moves = []
    for name in before.scores | after.scores:
        old, new = before.scores.get(name), after.scores.get(name)
        if old is None or new is None:
            sides = ["unscored" if side is None else figures.number(side) for side in (old, new)]
            moves.append(f"{one_line(name)} {' -> '.join(sides)}")
        elif old != new:
            moves.append(f"{one_line(name)} {figures.change(old, new)}")
    return ", ".join(moves)
