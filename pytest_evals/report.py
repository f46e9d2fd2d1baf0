"""What `evaluate()` returns, and what the hook `pytest_evals_metrics` is given."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pytest_evals.analysis.gate import check_rate, judge
from pytest_evals.errors import EvalsError
from pytest_evals.store.records import CaseResult, Comparison, EvalResult, Group, Run


class Report:
    """The results of a run that has been concluded.

    Counts, `pass_rate` and `cases` cover all variants together. The other figures belong to one
    eval, so with variants read them from `report.variants[name]`.

    Attributes:
        run: The run's records, as they are stored.
        path: The file that holds the run, if it was stored.
        baseline: The run that it was compared with, if any.
        total: How many cases have a result. `passed`, `failed`, `errored`, `undecided` and
            `skipped` add up to it.
    """

    def __init__(self, run: Run, path: Path | None = None, baseline: Run | None = None) -> None:
        self.run = run
        self.path = path
        self.baseline = baseline
        self.total = sum(result.total for result in run.evals)
        self.passed = sum(result.passed for result in run.evals)
        self.failed = sum(result.failed for result in run.evals)
        self.errored = sum(result.errored for result in run.evals)
        self.undecided = sum(result.undecided for result in run.evals)
        self.skipped = sum(result.skipped for result in run.evals)

    @property
    def pass_rate(self) -> float | None:
        """Passed cases over all that were not skipped; None if there are none."""
        counted = self.total - self.skipped
        return self.passed / counted if counted else None

    @property
    def cases(self) -> list[CaseResult]:
        if len(self.run.evals) == 1:
            return self.run.evals[0].cases
        return [case for result in self.run.evals for case in result.cases]

    def failures(self) -> list[CaseResult]:
        """Every case that did not pass."""
        return [case for case in self.cases if case.status != "passed"]

    @property
    def name(self) -> str:
        """The eval's class name, for a hook that serves several."""
        return self.run.evals[0].name

    def mean_scores(self) -> dict[str, float]:
        """Each scorer's mean over the cases that it scored."""
        return dict(self._only("mean_scores()").mean_scores)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% Wilson interval of the pass rate."""
        return self._only("interval").interval

    @property
    def metrics(self) -> dict[str, Any]:
        return self._only("metrics").metrics

    @property
    def groups(self) -> dict[str, dict[str, Group]]:
        """For each `group_by` field, each value's pass rate and interval."""
        return self._only("groups").groups

    @property
    def comparison(self) -> Comparison | None:
        """How the eval differs from the baseline; None without one, or if it is new."""
        return self._only("comparison").comparison

    @property
    def variants(self) -> dict[str, "Report"]:
        """A report of each variant alone, with a verdict of its own."""
        reports = {}
        for result in self.run.evals:
            if result.variant is not None:
                run = replace(self.run, evals=[result], missing=[], pooled=None)
                run.gate = judge(run)
                reports[result.variant] = Report(run, self.path, self.baseline)
        return reports

    def check(self, min_pass_rate: float | None = None) -> None:
        """Raise AssertionError if a gate is missed. `min_pass_rate` acts as the flag does."""
        __tracebackhide__ = True
        run = self.run
        if min_pass_rate is not None:
            run = replace(run, min_pass_rate=check_rate(min_pass_rate, "min_pass_rate"), shard=None)
        gate = judge(run)
        if not gate.passed:
            raise AssertionError("\n".join(gate.reasons))

    # The reports are imported on demand, so that `evaluate()` does not pay for them at start-up.
    def to_pandas(self) -> Any:
        """A DataFrame with a row for each case."""
        from pytest_evals.reports.frame import to_frame

        return to_frame(self.run)

    def _repr_html_(self) -> str:
        from pytest_evals.reports.notebook import render

        return render(self.run)

    def __str__(self) -> str:
        from pytest_evals.reports.terminal import render_run

        return render_run(self.run, path=self.path, baseline=self.baseline)

    def __repr__(self) -> str:
        labels = ", ".join(result.label for result in self.run.evals)
        return f"<Report {labels}: {self.passed} of {self.total - self.skipped} passed>"

    def _only(self, figure: str) -> EvalResult:
        evals = self.run.evals
        if len(evals) == 1:
            return evals[0]
        if names := list(self.variants):
            raise EvalsError(
                f"Each variant has its own {figure}. Pick one of {names}, "
                f"as in report.variants[{names[0]!r}].{figure}."
            )
        raise EvalsError(f"This run has {len(evals)} evals. Read {figure} from report.run.evals.")
