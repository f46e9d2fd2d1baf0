"""Which cases and evals a report shows first."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from pytest_evals.analysis.compare import counterparts
from pytest_evals.analysis.gate import GateRules
from pytest_evals.store.records import CaseResult, EvalResult, Run


class Shown(NamedTuple):
    """A case that a report shows, with the eval that it belongs to."""

    result: EvalResult
    case: CaseResult
    # The baseline's result, for a case that broke or was fixed.
    before: CaseResult | None = None

    @property
    def word(self) -> str:
        if self.before is None:
            return self.case.status
        return "fixed" if self.case.status == "passed" else "broke"


def cases_by_id(result: EvalResult | None) -> dict[str, CaseResult]:
    return {case.id: case for case in result.cases} if result else {}


def changed_ids(result: EvalResult, kind: str) -> list[str]:
    """The cases that "broke" or were "fixed", "added" or "edited" since the baseline."""
    return getattr(result.comparison, kind) if result.comparison else []


def flips(
    result: EvalResult, earlier: EvalResult | None, kind: str, most: int | None
) -> list[Shown]:
    """The first cases that "broke" or were "fixed". `earlier` is the baseline's run of the eval."""
    ids = set(changed_ids(result, kind)[:most])
    if not ids:
        return []
    before = cases_by_id(earlier)
    return [Shown(result, case, before.get(case.id)) for case in result.cases if case.id in ids]


def most_changed_first(run: Run) -> list[EvalResult]:
    """The results that have a baseline, by how many cases broke, then by how many were fixed."""

    def rank(result: EvalResult) -> tuple[int, int]:
        return -len(changed_ids(result, "broke")), -len(changed_ids(result, "fixed"))

    return sorted((result for result in run.evals if result.comparison), key=rank)


def worst_first(run: Run) -> list[EvalResult]:
    """The results by whether they miss a gate, then by cases broken, then by pass rate."""
    rules = GateRules(run)

    def rank(result: EvalResult) -> tuple[bool, int, float]:
        meets_gates = not rules.reasons_of(result)
        return meets_gates, -len(changed_ids(result, "broke")), result.pass_rate or 0

    return sorted(run.evals, key=rank)


def failure_count(*results: EvalResult) -> int:
    return sum(result.failed + result.errored + result.undecided for result in results)


def first_failures(run: Run, baseline: Run | None, most: int | None) -> list[Shown]:
    """About `most` cases, shared out so that one eval's many do not hide another's only one."""
    earlier = counterparts(baseline, run.evals)
    failing = [result for result in run.evals if failure_count(result)]
    share = None if most is None else max(1, most // max(1, len(failing)))
    chosen: list[Shown] = []
    for result in failing:
        broke = flips(result, earlier.get(result.key), "broke", share)
        chosen += islice(_failures(result, broke), share)
    return chosen


def _failures(result: EvalResult, broke: list[Shown]) -> Iterator[Shown]:
    """What broke, then errors, then low scores: the order in which they want attention."""
    yield from broke
    done = {shown.case.id for shown in broke}
    for status in ("errored", "failed", "undecided"):
        for case in result.cases:
            if case.status == status and case.id not in done:
                yield Shown(result, case)
