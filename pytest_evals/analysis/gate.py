"""The gate: whether a summarised run passes, and the reasons in words."""

from collections.abc import Iterable, Iterator

from pytest_evals.analysis.bounds import check_bound
from pytest_evals.analysis.checks import Check, count_of_cases
from pytest_evals.analysis.compare import NOTHING_IN_COMMON, shares_nothing
from pytest_evals.analysis.metrics import AT_MAX_TURNS, SPENDING_METRICS
from pytest_evals.analysis.recorded import gap_name, recorded_figures
from pytest_evals.analysis.regression import RegressionRules
from pytest_evals.analysis.threshold import as_number, beside, exact, reaches
from pytest_evals.analysis.usable import why_unusable
from pytest_evals.errors import EvalsError
from pytest_evals.store.records import EvalResult, Gate, Run


def check_rate(value: object, label: str) -> float:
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


def judge(run: Run, *, regressions_only: bool = False) -> Gate:
    """The verdict on a run whose evals are summarised and compared.

    A diff asks for `regressions_only`: the verdict of `run.fail_on_regression` alone.
    """
    if regressions_only and run.fail_on_regression is None:
        return Gate(True, [])
    checks = GateRules(run, regressions_only=regressions_only).checks()
    reasons = run.problems + _sentences(checks, met=False)
    return Gate(not reasons, reasons)


def met(run: Run) -> list[str]:
    """The gates that the run met."""
    if run.shard is not None:
        return [f"Shard {run.shard[0]}/{run.shard[1]} leaves the gates to `pytest-evals merge`."]
    return _sentences(GateRules(run).checks(), met=True)


def pass_rate_bar(run: Run, result: EvalResult) -> float | None:
    """The pass rate that the eval must reach: the higher of the run's and its own, if any."""
    bars = (run.min_pass_rate, result.declaration.min_pass_rate)
    return max((bar for bar in bars if bar is not None), default=None)


class GateRules:
    """Applies every gate of a run. Each rule yields a `Check`, and the run passes if all are met.

    Each eval is checked in this order: that every selected case has a result, that those results
    measure something, its own gates, and the regression rules. An eval with no gate on its answers
    must pass every case. The checks of the run as a whole come last.

    A gate fails on what it cannot see: results that are missing, errored or unreadable never add
    up to a pass. With `regressions_only`, an eval's own gates count only if it has no baseline.
    """

    def __init__(self, run: Run, *, regressions_only: bool = False) -> None:
        self._run = run
        self._titles = run.titles()
        self._regressions_only = regressions_only
        self._regressions = RegressionRules(run) if run.fail_on_regression else None
        # A shard holds too little for a verdict, so it fails only for results that it lacks.
        self._is_deferred = run.shard is not None and not regressions_only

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
        for check in self._eval_checks(result):
            yield Check(check.met, f"{self._titles[result.key]}: {check.sentence}")

    def _eval_checks(self, result: EvalResult) -> Iterator[Check]:
        missing = result.selected - result.total
        if missing > 0:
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
        bar = pass_rate_bar(self._run, result)
        if bar is not None:
            yield _pass_rate(result, bar)
        for bound in declaration.gates:
            yield check_bound(result, bound)
        is_held_to_baseline = self._regressions is not None and not result.new
        if bar is None and not _gates_its_answers(result) and not is_held_to_baseline:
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


def _gates_its_answers(result: EvalResult) -> bool:
    """An eval that gets every answer wrong can still be quick, cheap and brief.

    Nothing says what a recorded number measures, so it is not taken for a measure of the answers.
    """
    gated = {bound.metric for bound in result.declaration.gates} - SPENDING_METRICS - {AT_MAX_TURNS}
    if not gated:
        return False
    recorded = recorded_figures(result)
    return bool(gated - recorded.keys() - set(map(gap_name, recorded.values())))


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
