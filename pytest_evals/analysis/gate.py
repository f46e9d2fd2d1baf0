"""The gate: whether a summarised run passes, and the reasons in words."""

from collections.abc import Iterable, Iterator
from typing import Any

from pytest_evals.analysis.bounds import bound_met, bound_missed
from pytest_evals.analysis.checks import Check, count_of_cases
from pytest_evals.analysis.compare import NOTHING_IN_COMMON, shares_nothing
from pytest_evals.analysis.metrics import SPENDING_METRICS
from pytest_evals.analysis.regression import RegressionRules
from pytest_evals.analysis.threshold import as_number, beside, exact, reaches
from pytest_evals.analysis.usable import why_unusable
from pytest_evals.errors import EvalsError
from pytest_evals.store.records import EvalResult, Gate, Run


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
    return GateRules(run).verdict()


def judge_regressions(run: Run) -> Gate:
    """The verdict of `run.fail_on_regression` alone, which is all that a diff asks."""
    if run.fail_on_regression is None:
        return Gate(True, [])
    return GateRules(run, regressions_only=True).verdict()


def met(run: Run) -> list[str]:
    """The gates that the run met."""
    if run.shard is not None:
        return [f"Shard {run.shard[0]}/{run.shard[1]} leaves the gates to `pytest-evals merge`."]
    return _sentences(GateRules(run).checks(), met=True)


class GateRules:
    """Applies every gate of a run. It passes if no check is missed.

    A gate fails on what it cannot see: results that are missing, errored or unreadable never add
    up to a pass. With `regressions_only`, an eval's own gates count only if it has no baseline.
    """

    def __init__(self, run: Run, *, regressions_only: bool = False) -> None:
        self._run = run
        self._regressions_only = regressions_only
        self._regressions = RegressionRules(run) if run.fail_on_regression else None
        # A shard holds too little for a verdict, so it fails only for results that it lacks.
        self._is_deferred = run.shard is not None and not regressions_only

    def verdict(self) -> Gate:
        reasons = [*self._run.problems, *_sentences(self.checks(), met=False)]
        return Gate(not reasons, reasons)

    def reasons_of(self, result: EvalResult) -> list[str]:
        """Why one eval misses its gates. Empty if it meets them."""
        return _sentences(self._titled_checks(result), met=False)

    def checks(self) -> Iterator[Check]:
        for result in self._run.evals:
            yield from self._titled_checks(result)
        if self._is_deferred:
            return
        if self._regressions:
            yield from self._regressions.of_run()
        yield from self._something_was_scored()

    def _titled_checks(self, result: EvalResult) -> Iterator[Check]:
        title = self._run.title(result)
        for check in self._eval_checks(result):
            yield Check(check.met, f"{title}: {check.sentence}")

    def _eval_checks(self, result: EvalResult) -> Iterator[Check]:
        if (missing := result.selected - result.total) > 0:
            selected = count_of_cases(result.selected)
            yield Check(False, f"no result for {missing:,} of {selected} selected")
        if self._is_deferred or not result.total:
            return
        if result.is_wholly_skipped:
            if self._regressions:
                yield from self._regressions.of_skipped(result)
            return
        if fault := why_unusable(result):
            yield Check(False, f"{fault}, so it meets no gate")
        if shares_nothing(result):
            yield Check(False, NOTHING_IN_COMMON)
        if result.new or not self._regressions_only:
            yield from self._own_gates(result)
        if self._regressions:
            yield from self._regressions.of_eval(result)

    def _own_gates(self, result: EvalResult) -> Iterator[Check]:
        declaration = result.declaration
        stated = (self._run.min_pass_rate, declaration.min_pass_rate)
        bars = [bar for bar in stated if bar is not None]
        if bars:
            yield _pass_rate(result, max(bars))
        for bound in declaration.gates:
            reason = bound_missed(result, bound)
            yield Check(reason is None, reason or bound_met(result, bound))
        # An eval that gets every answer wrong can still be quick and cheap.
        gates_quality = any(bound.metric not in SPENDING_METRICS for bound in declaration.gates)
        is_held_to_baseline = self._regressions is not None and not result.new
        if not (bars or gates_quality or is_held_to_baseline):
            yield _every_case(result)

    def _something_was_scored(self) -> Iterator[Check]:
        run = self._run
        if any(map(_has_a_verdict, run.evals)) or _is_excused(run):
            return
        if run.min_pass_rate is not None and not self._regressions_only:
            bar = exact(run.min_pass_rate)
            yield Check(False, f"No case was scored, so no pass rate of {bar} is met")
        elif self._regressions:
            yield Check(False, "No case was scored, so no regression could show")


def _has_a_verdict(result: EvalResult) -> bool:
    trials = (trial for case in result.cases for trial in case.all_trials)
    return any(trial.status in ("passed", "failed") for trial in trials)


def _is_excused(run: Run) -> bool:
    """Whether all of the run's evals were skipped, and are allowed to be."""
    excuses = [result.is_wholly_skipped and result.declaration.optional for result in run.evals]
    excuses += [missing.skipped and missing.optional for missing in run.missing]
    return bool(excuses) and all(excuses)


def _sentences(checks: Iterable[Check], *, met: bool) -> list[str]:
    sentences = [check.sentence for check in checks if check.met == met]
    return [text if text.endswith((".", "?")) else f"{text}." for text in sentences]


def _pass_rate(result: EvalResult, bar: float) -> Check:
    counted = result.total - result.skipped
    rate = result.passed / counted
    figure = f"pass rate {beside(rate, bar)} ({result.passed:,} of {counted:,})"
    if reaches(rate, bar):
        return Check(True, f"{figure} is at least {exact(bar)}")
    return Check(False, f"{figure} is below the minimum {exact(bar)}")


def _every_case(result: EvalResult) -> Check:
    counted = result.total - result.skipped
    if result.passed == counted:
        return Check(True, f"every case passed ({counted:,} of {counted:,})")
    why = "no gate stated"
    if result.new:
        why = "no baseline for this eval and no gate on its answers"
    elif result.declaration.gates:
        why = "no gate on its answers"
    return Check(
        False,
        f"{counted - result.passed:,} of {count_of_cases(counted)} did not pass, "
        f"and with {why} (such as --min-pass-rate) every case must",
    )
