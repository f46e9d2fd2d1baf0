"""The one path from a run's cases to its verdict."""

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

from pytest_evals.analysis.compare import compare_runs, compare_variants
from pytest_evals.analysis.gate import judge
from pytest_evals.analysis.metrics import GAP_METRICS
from pytest_evals.analysis.summary import summarise
from pytest_evals.store.records import EvalResult, Run
from pytest_evals.values.secrets import Secrets
from pytest_evals.values.snapshot import Snapshot

ExtraMetrics: TypeAlias = Callable[[EvalResult], Mapping[str, object]]


def conclude(
    run: Run, baseline: Run | None = None, extra_metrics: ExtraMetrics | None = None
) -> None:
    """Fill in, in place, everything that follows from the cases.

    Without a baseline or `extra_metrics`, what an earlier call took from them is kept, so
    concluding a stored run again changes nothing.
    """
    for result in run.evals:
        earlier = result.metrics if extra_metrics is None else {}
        summarise(result)
        for name in earlier:
            if name not in GAP_METRICS.values():
                result.metrics.setdefault(name, earlier[name])
    compare_variants(run)
    if baseline is not None:
        compare_runs(run, baseline)
    if extra_metrics is not None:
        _add_metrics(run, extra_metrics)
    whole = all(result.total >= result.selected for result in run.evals)
    run.status = "complete" if whole and not run.problems else "incomplete"
    run.gate = judge(run)


def _add_metrics(run: Run, extra_metrics: ExtraMetrics) -> None:
    titles = run.titles()
    problems = []
    for result in run.evals:
        # With no case to look at, the simplest hook would divide by zero.
        if result.total == result.skipped:
            continue
        snapshot = Snapshot(Secrets())
        try:
            added = dict(extra_metrics(result))
        except Exception as error:
            # A fault in the user's hook fails the gate, but must not cost the results.
            fault = f"pytest_evals_metrics raised {type(error).__name__}: {error}"
            problems.append(snapshot.text(f"{titles[result.key]}: {fault}"))
            continue
        for name, value in added.items():
            unknown = isinstance(value, float) and not math.isfinite(value)
            result.metrics[snapshot.text(str(name))] = None if unknown else snapshot.value(value)
    known = set(run.problems)
    run.problems += [problem for problem in problems if problem not in known]
