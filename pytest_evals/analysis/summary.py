"""An eval's counts, pass rate, means and groups, from its cases."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from pytest_evals.analysis.metrics import compute_metrics
from pytest_evals.analysis.statistics import wilson_interval
from pytest_evals.store.records import CaseResult, EvalResult, Group


def summarise(result: EvalResult) -> None:
    """Put the cases in dataset order and fill in every figure that follows from them."""
    result.cases.sort(key=lambda case: case.position)
    statuses = Counter([case.status for case in result.cases])
    result.total = len(result.cases)
    result.passed = statuses["passed"]
    result.failed = statuses["failed"]
    result.errored = statuses["errored"]
    result.undecided = statuses["undecided"]
    result.skipped = statuses["skipped"]
    cases = counted_cases(result)
    result.pass_rate = result.passed / len(cases) if cases else None
    result.interval = wilson_interval(result.passed, len(cases)) if cases else None
    scores = _scores_by_name(result.declaration.scorers, cases)
    result.mean_scores = {name: math.fsum(values) / len(values) for name, values in scores.items()}
    result.score_counts = {name: len(values) for name, values in scores.items()}
    result.unreadable = sum(len(trial.unreadable) for case in cases for trial in case.all_trials)
    result.groups = {field: _groups(field, cases) for field in result.declaration.group_by}
    result.metrics = compute_metrics(result.declaration, cases)


def counted_cases(result: EvalResult) -> list[CaseResult]:
    """The cases that figures are made from: all but the skipped ones."""
    return [case for case in result.cases if case.status != "skipped"]


def _scores_by_name(declared: Iterable[str], cases: list[CaseResult]) -> dict[str, list[float]]:
    """Each scorer's values, with the declared scorers first and in their order."""
    scores: dict[str, list[float]] = defaultdict(list, {name: [] for name in declared})
    for case in cases:
        for name, value in case.scores.items():
            scores[name].append(value)
    return {name: values for name, values in scores.items() if values}


def _groups(field: str, cases: Sequence[CaseResult]) -> dict[str, Group]:
    outcomes: dict[str, list[bool]] = defaultdict(list)
    for case in cases:
        if case.groups and field in case.groups:
            outcomes[case.groups[field]].append(case.status == "passed")
    return {value: _group(sum(outcomes[value]), len(outcomes[value])) for value in sorted(outcomes)}


def _group(passed: int, total: int) -> Group:
    interval = wilson_interval(passed, total)
    return Group(total=total, passed=passed, pass_rate=passed / total, interval=interval)
