"""Which cases a report shows first."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from pytest_evals.analysis.compare import counterpart
from pytest_evals.store.records import CaseResult, EvalResult, Run


class Shown(NamedTuple):
    result: EvalResult
    case: CaseResult
    # The baseline's result, for a case that broke or was fixed.
    before: CaseResult | None = None

    @property
    def word(self) -> str:
        if self.before is None:
            return self.case.status
        return "fixed" if self.case.status == "passed" else "broke"


def earlier_cases(run: Run, baseline: Run | None, result: EvalResult) -> dict[str, CaseResult]:
    earlier = counterpart(baseline, result, run.evals) if baseline else None
    return {case.id: case for case in earlier.cases} if earlier else {}


def flips(
    run: Run, baseline: Run | None, result: EvalResult, kind: str, most: int | None
) -> list[Shown]:
    """The first cases that "broke" or were "fixed"."""
    ids = set(getattr(result.comparison, kind)[:most]) if result.comparison else set()
    if not ids:
        return []
    earlier = earlier_cases(run, baseline, result)
    return [Shown(result, case, earlier.get(case.id)) for case in result.cases if case.id in ids]


def most_changed_first(run: Run) -> list[EvalResult]:
    """The results that have a baseline, by how many cases broke, then by how many were fixed."""
    compared = [(result, result.comparison) for result in run.evals if result.comparison]
    compared.sort(key=lambda pair: (len(pair[1].broke), len(pair[1].fixed)), reverse=True)
    return [result for result, _ in compared]


def failure_count(run: Run) -> int:
    return sum(map(_failure_count, run.evals))


def _failure_count(result: EvalResult) -> int:
    return result.failed + result.errored + result.undecided


def first_failures(run: Run, baseline: Run | None, most: int | None) -> list[Shown]:
    """About `most` cases, shared out so that one eval's many do not hide another's only one."""
    failing = [result for result in run.evals if _failure_count(result)]
    share = None if most is None else max(1, most // max(1, len(failing)))
    return [
        shown
        for result in failing
        for shown in islice(_failures(run, baseline, result, share), share)
    ]


def _failures(
    run: Run, baseline: Run | None, result: EvalResult, most: int | None
) -> Iterator[Shown]:
    """What broke, then errors, then low scores: the order in which they want attention."""
    broke = flips(run, baseline, result, "broke", most)
    yield from broke
    done = {shown.case.id for shown in broke}
    for status in ("errored", "failed", "undecided"):
        for case in result.cases if getattr(result, status) else ():
            if case.status == status and case.id not in done:
                yield Shown(result, case)
