"""A case in detail: its trace, what it used, and how it differs from the baseline."""

from typing import NamedTuple

from pytest_evals.reports import figures
from pytest_evals.reports.text import as_block, one_line
from pytest_evals.store.records import CaseResult, Step, Trial, Usage

_ALTERED = {
    "cut": "stored cut short",
    "masked": "a secret is masked",
    "converted": "stored converted to JSON",
}


class ShownStep(NamedTuple):
    kind: str
    name: str
    # (key, text) for the rest of the step, a user's own keys included.
    parts: list[tuple[str, str]]


def shown_step(step: Step, longest: int) -> ShownStep:
    parts = [
        (one_line(key), as_block(value, longest))
        for key, value in step.items()
        if key not in ("type", "name") and value not in (None, "")
    ]
    return ShownStep(one_line(step.get("type", "step")), one_line(step.get("name", "")), parts)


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
    if case.retries:
        said.append(figures.counted(case.retries, "retry", "retries"))
    if case.reused:
        said.append("reused from an earlier run")
    return said + [_ALTERED[how] for how in case.altered if how in _ALTERED]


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
