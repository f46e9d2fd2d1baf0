"""The cases that broke or were fixed, each beside its result in the baseline."""

from typing import NamedTuple

from pytest_evals.results.compare import counterpart
from pytest_evals.results.records import CaseResult, EvalResult, Run


class Flip(NamedTuple):
    kind: str
    before: CaseResult
    after: CaseResult


def earlier_cases(run: Run, baseline: Run | None, result: EvalResult) -> dict[str, CaseResult]:
    earlier = counterpart(baseline, result, run.evals) if baseline else None
    return {case.id: case for case in earlier.cases} if earlier else {}


def flips(
    run: Run, baseline: Run | None, result: EvalResult, most: int | None = None
) -> list[Flip]:
    """What broke, then what was fixed; at most `most` of each."""
    if result.comparison is None:
        return []
    before = earlier_cases(run, baseline, result)
    after = {case.id: case for case in result.cases}
    return [
        Flip(kind, before[case_id], after[case_id])
        for kind, ids in (("broke", result.comparison.broke), ("fixed", result.comparison.fixed))
        for case_id in ids[:most]
        if case_id in before and case_id in after
    ]
