"""The gate: whether a summarised run passes, and the reasons in words."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pytest_evals.errors import EvalsError
from pytest_evals.results.bounds import bound_met, bound_missed
from pytest_evals.results.compare import NOTHING_IN_COMMON, shares_nothing
from pytest_evals.results.records import Comparison, EvalResult, Gate, Run
from pytest_evals.results.statistics import SIGNIFICANCE, holm
from pytest_evals.results.threshold import as_number, beside, exact, reaches

_IDS_NAMED = 3


class _Check(NamedTuple):
    met: bool
    sentence: str


def check_rate(value: Any, label: str) -> float:
    """A pass rate that a user gave as a number or as text. `label` names where."""
    try:
        rate = as_number(float(value.removesuffix("%")) if isinstance(value, str) else value)
    except ValueError:
        rate = None
    problem = f"{label} must be a number from 0 to 1, not {value!r}."
    if rate is None or isinstance(value, bool) or not 0 <= rate <= 100:
        raise EvalsError(problem)
    if rate > 1 or str(value).endswith("%"):
        raise EvalsError(f"{problem} Did you mean {exact(rate / 100)}?")
    return rate


def judge(run: Run) -> Gate:
    """The verdict on a run whose evals are summarised and compared."""
    reasons = [*run.problems]
    for result in run.evals:
        reasons += eval_reasons(run, result)
    scored = any(result.passed or result.failed for result in run.evals)
    if run.min_pass_rate is not None and not scored and run.shard is None:
        reasons.append(f"No case was scored, so no pass rate of {exact(run.min_pass_rate)} is met.")
    return Gate(not reasons, reasons)


def judge_regressions(run: Run) -> Gate:
    """The verdict of `run.fail_on_regression` alone, which is all that a diff asks."""
    if run.fail_on_regression is None:
        return Gate(True, [])
    reasons = [*run.problems]
    for result in run.evals:
        checks = [*_completeness(result), *(_regression(run, result) if _ran(result) else ())]
        reasons += _sentences(run, result, checks, met=False)
    return Gate(not reasons, reasons)


def eval_reasons(run: Run, result: EvalResult) -> list[str]:
    """Why one eval misses its gates. Empty if it meets them."""
    return _sentences(run, result, list(_checks(run, result)), met=False)


def met(run: Run) -> list[str]:
    """The gates that the run met."""
    if run.shard is not None:
        return [f"Shard {run.shard[0]}/{run.shard[1]} leaves the gates to `pytest-evals merge`."]
    return [
        sentence
        for result in run.evals
        for sentence in _sentences(run, result, list(_checks(run, result)), met=True)
    ]


def _sentences(run: Run, result: EvalResult, checks: Sequence[_Check], *, met: bool) -> list[str]:
    sentences = [f"{run.title(result)}: {check.sentence}" for check in checks if check.met == met]
    return [text if text.endswith((".", "?")) else f"{text}." for text in sentences]


def _ran(result: EvalResult) -> bool:
    return result.total > result.skipped


def _checks(run: Run, result: EvalResult) -> Iterator[_Check]:
    yield from _completeness(result)
    if run.shard is not None or not _ran(result):
        return
    if shares_nothing(result):
        yield _Check(False, NOTHING_IN_COMMON)
    declaration = result.declaration
    bars = [bar for bar in (run.min_pass_rate, declaration.min_pass_rate) if bar is not None]
    if bars:
        yield _pass_rate(result, max(bars))
    for bound in declaration.gates:
        reason = bound_missed(result, bound)
        yield _Check(reason is None, reason or bound_met(result, bound))
    if run.fail_on_regression:
        yield from _regression(run, result)
    elif not (bars or declaration.gates):
        yield _every_case(result)


def _completeness(result: EvalResult) -> Iterator[_Check]:
    if (missing := result.selected - result.total) > 0:
        yield _Check(False, f"no result for {missing:,} of {_cases(result.selected)} selected")


def _pass_rate(result: EvalResult, bar: float) -> _Check:
    counted = result.total - result.skipped
    rate = result.passed / counted
    figure = f"pass rate {beside(rate, bar)} ({result.passed:,} of {counted:,})"
    if reaches(rate, bar):
        return _Check(True, f"{figure} is at least {exact(bar)}")
    return _Check(False, f"{figure} is below the minimum {exact(bar)}")


def _every_case(result: EvalResult) -> _Check:
    counted = result.total - result.skipped
    if result.passed == counted:
        return _Check(True, f"every case passed ({counted:,} of {counted:,})")
    return _Check(
        False,
        f"{counted - result.passed:,} of {_cases(counted)} did not pass, "
        "and with no gate stated (such as --min-pass-rate) every case must",
    )


def _regression(run: Run, result: EvalResult) -> Iterator[_Check]:
    comparison = result.comparison
    if comparison is None and not result.new:
        yield _Check(False, "there is no whole baseline with this eval to find regressions against")
        return
    unpaired = None if comparison is None else {*comparison.added, *comparison.edited}
    errored = [
        case.id
        for case in result.cases
        if case.status == "errored" and (unpaired is None or case.id in unpaired)
    ]
    if errored:
        yield _Check(False, f"{_cases(len(errored))} with no baseline errored ({_some(errored)})")
    if comparison is None:
        yield _Check(True, "new since the baseline, so nothing could break")
    elif comparison.baseline_gaps and comparison.added:
        yield _Check(
            False,
            f"the baseline is incomplete or partial, so {_cases(len(comparison.added))} could "
            "not be checked for a regression. Compare with a whole run",
        )
    if comparison is not None and run.fail_on_regression == "any":
        yield _any_broke(comparison)
    elif comparison is not None:
        yield _significance(run, result, comparison)


def _any_broke(comparison: Comparison) -> _Check:
    if not comparison.broke:
        return _Check(True, f"no case broke ({comparison.paired:,} paired with the baseline)")
    broke = comparison.broke
    return _Check(False, f"{_cases(len(broke))} broke since the baseline ({_some(broke)})")


def _significance(run: Run, result: EvalResult, comparison: Comparison) -> _Check:
    family = {
        other.key: other.comparison.p_worse
        for other in run.evals
        if other.comparison is not None and other.comparison.paired
    }
    p_value = dict(zip(family, holm(list(family.values())), strict=True)).get(result.key, 1.0)
    figures = (
        f"{len(comparison.broke):,} broke, {len(comparison.fixed):,} fixed, "
        f"one-sided p = {beside(p_value, SIGNIFICANCE)}"
    )
    if len(family) > 1:
        figures += f" after Holm's correction for {len(family)} evals"
    if p_value < SIGNIFICANCE:
        return _Check(False, f"significantly worse than the baseline ({figures})")
    caveat = ", but the suite is too small to tell" if comparison.too_small else ""
    return _Check(True, f"not significantly worse than the baseline ({figures}){caveat}")


def _cases(count: int) -> str:
    return "1 case" if count == 1 else f"{count:,} cases"


def _some(ids: Sequence[str]) -> str:
    named = [
        case_id if len(case_id) <= 40 else f"{case_id[:37]}..." for case_id in ids[:_IDS_NAMED]
    ]
    return ", ".join(named + ["..."] * (len(ids) > _IDS_NAMED))
