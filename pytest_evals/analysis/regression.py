"""The rules of `--fail-on-regression`."""

from collections.abc import Iterator

from pytest_evals.analysis.checks import Check, count_of_cases, some_ids
from pytest_evals.analysis.statistics import SIGNIFICANCE, holm
from pytest_evals.analysis.threshold import beside
from pytest_evals.store.records import Comparison, EvalResult, MissingEval, Run

# With fewer cases than this, chance alone could often make them all fail.
_ENOUGH_CASES = 4
_POOLED = "pooled"
_RENEW = "If that was meant, renew the baseline"
_ALLOW_SKIP = "To allow a skip, as on a fork that has no key, set Meta.optional = True"


class RegressionRules:
    """Judges a run that has been compared with a baseline.

    A regression is a case that broke (`any`), or more of them than chance explains
    (`significant`). Neither shows in an eval that is gone, skipped or mostly unpaired, so those
    fail as well.

    Under `significant` there is a test for each eval and one for all of them together. Their
    p-values are corrected as one family, so that more evals do not mean more false alarms.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        family = {}
        for result in run.evals:
            comparison = result.comparison
            if comparison and comparison.paired and comparison.p_worse is not None:
                family[result.key] = comparison.p_worse
        if run.pooled:
            family[_POOLED] = run.pooled.p_worse
        # Each test's p-value after Holm's correction, by the key of its eval.
        self._corrected = dict(zip(family, holm(list(family.values())), strict=True))

    def of_run(self) -> Iterator[Check]:
        """The checks that belong to no eval of this run."""
        yield from map(_missing, self._run.missing)
        pooled = self._run.pooled
        if pooled and self._run.fail_on_regression == "significant":
            changes = f"{pooled.worse:,} inputs got worse, {pooled.better:,} better"
            met, sentence = self._significance(_POOLED, changes)
            yield Check(met, f"All evals together: {sentence}")

    def of_skipped(self, result: EvalResult) -> Iterator[Check]:
        """The check of an eval whose cases were all skipped."""
        had_results = result.comparison and result.comparison.removed
        if had_results and not result.declaration.optional:
            problem = "every case was skipped, but the baseline has results for it"
            yield Check(False, f"{problem}. {_RENEW}. {_ALLOW_SKIP}")

    def of_eval(self, result: EvalResult) -> Iterator[Check]:
        """The checks of an eval that has results."""
        comparison = result.comparison
        if comparison is None and not result.new:
            problem = "there is no whole baseline with this eval to find regressions against"
            yield Check(False, problem)
            return
        yield from _unpaired_errors(result)
        if comparison is None:
            return
        yield from _blind_spots(result, comparison)
        if self._run.fail_on_regression == "any":
            yield from _any_broke(result, comparison)
        else:
            yield self._significantly_worse(result, comparison)
        if comparison.passed_before >= _ENOUGH_CASES and not result.passed:
            problem = f"no case passes, and {comparison.passed_before:,} did in the baseline"
            yield Check(False, problem)

    def _significantly_worse(self, result: EvalResult, comparison: Comparison) -> Check:
        if comparison.p_worse is None:
            if not comparison.broke:
                return _no_case_broke(comparison)
            return Check(
                False,
                f"{count_of_cases(len(comparison.broke))} broke, and cases that were chosen by "
                "their earlier outcome cannot be tested for significance. Run without --lf",
            )
        changes = f"{len(comparison.broke):,} broke, {len(comparison.fixed):,} fixed"
        check = self._significance(result.key, changes)
        if check.met and comparison.too_small:
            return Check(True, f"{check.sentence}, but the suite is too small to tell")
        return check

    def _significance(self, key: str, changes: str) -> Check:
        p_value = self._corrected.get(key, 1.0)
        figures = f"{changes}, one-sided p = {beside(p_value, SIGNIFICANCE)}"
        if len(self._corrected) > 1:
            figures += f" after Holm's correction for {len(self._corrected)} tests"
        if p_value < SIGNIFICANCE:
            return Check(False, f"significantly worse than the baseline ({figures})")
        return Check(True, f"not significantly worse than the baseline ({figures})")


def _missing(missing: MissingEval) -> Check:
    if not missing.skipped:
        problem = "it is in the baseline, but is gone from this run"
        return Check(False, f"{missing.title}: {problem}. {_RENEW}")
    if missing.optional:
        return Check(True, f"{missing.title}: its file was skipped, which Meta.optional allows")
    problem = "its file was skipped, but the baseline has results for it"
    return Check(False, f"{missing.title}: {problem}. {_RENEW}. {_ALLOW_SKIP}")


def _unpaired_errors(result: EvalResult) -> Iterator[Check]:
    errored = [case.id for case in result.cases if case.status == "errored"]
    if comparison := result.comparison:
        unpaired = {*comparison.added, *comparison.edited}
        errored = [case_id for case_id in errored if case_id in unpaired]
    if errored:
        cases = count_of_cases(len(errored))
        yield Check(False, f"{cases} with no baseline errored ({some_ids(errored)})")


def _blind_spots(result: EvalResult, comparison: Comparison) -> Iterator[Check]:
    """Reasons why a regression could be there and not show."""
    if comparison.baseline_gaps and comparison.added:
        yield Check(
            False,
            f"the baseline is incomplete or partial, so {count_of_cases(len(comparison.added))} "
            "could not be checked for a regression. Compare with a whole run",
        )
    # If every case passes, none can have got worse, whatever the baseline would have said.
    if comparison.baseline_fault and result.passed < result.total - result.skipped:
        problem = f"in the baseline {comparison.baseline_fault}, so it can show no regression"
        yield Check(False, f"{problem}. Renew the baseline")
    in_baseline = comparison.paired + len(comparison.edited) + len(comparison.removed)
    if result.ran_whole and in_baseline >= _ENOUGH_CASES and 2 * comparison.paired < in_baseline:
        yield Check(
            False,
            f"only {comparison.paired:,} of the baseline's {in_baseline:,} cases could be paired; "
            f"the others were edited, removed or skipped. {_RENEW}",
        )


def _any_broke(result: EvalResult, comparison: Comparison) -> Iterator[Check]:
    if broke := comparison.broke + comparison.edited_broke:
        cases = count_of_cases(len(broke))
        yield Check(False, f"{cases} broke since the baseline ({some_ids(broke)})")
    else:
        yield _no_case_broke(comparison)
    # Without declared ids, an edited input shows as one case removed and another added.
    if comparison.removed_passed and result.declaration.case_id_field is None:
        added = set(comparison.added)
        failing = [case.id for case in result.cases if case.id in added and case.status != "passed"]
        if failing:
            yield Check(
                False,
                f"{count_of_cases(len(failing))} that the baseline lacks did not pass "
                f"({some_ids(failing)}), and may be edits of cases that passed there and are now "
                "gone. Set Meta.case_id_field to tell edits from new cases, and renew the baseline",
            )


def _no_case_broke(comparison: Comparison) -> Check:
    return Check(True, f"no case broke ({comparison.paired:,} paired with the baseline)")
