"""The figures of the numbers that trials recorded, with `record_metric` or by giving a stream."""

import math
from collections import defaultdict
from collections.abc import Sequence

from pytest_evals.analysis.statistics import percentile
from pytest_evals.store.records import EvalResult, Trial

FIRST_TOKEN = "time_to_first_token"


def figure_names(name: str) -> tuple[str, str, str]:
    """The metrics that an eval gains for a recorded name."""
    return f"{name}_mean", f"{name}_p50", f"{name}_p95"


def gap_name(name: str) -> str:
    """The metric that counts the trials that did not record the name."""
    return f"trials_without_{name}"


def recorded_metrics(trials: Sequence[Trial]) -> dict[str, float]:
    """The figures of each name. `trials` are all those that could have recorded it."""
    by_name: dict[str, list[float]] = defaultdict(list)
    for recorded in [trial.metrics for trial in trials if trial.metrics]:
        for name, value in recorded.items():
            by_name[name].append(value)
    metrics: dict[str, float] = {}
    for name in sorted(by_name):
        values = sorted(by_name[name])
        figures = math.fsum(values) / len(values), percentile(values, 0.5), percentile(values, 0.95)
        metrics.update(zip(figure_names(name), figures, strict=True))
        if len(values) < len(trials):
            metrics[gap_name(name)] = len(trials) - len(values)
    return metrics


def recorded_figures(result: EvalResult) -> dict[str, str]:
    """Each of the eval's metrics that was made from recorded numbers, with their name."""
    trials = (trial for case in result.cases for trial in case.all_trials)
    names = {name for trial in trials if trial.metrics for name in trial.metrics}
    pairs = ((figure, name) for name in sorted(names) for figure in figure_names(name))
    return {figure: name for figure, name in pairs if figure in result.metrics}
