"""`Meta.gates` on an eval's figures. Cases that errored never help a figure through its gate."""

import math
from typing import Any

from pytest_evals.analysis.checks import Check
from pytest_evals.analysis.metrics import (
    AT_MAX_TURNS,
    DATASET_METRICS,
    GAP_METRICS,
    LATENCY_METRICS,
)
from pytest_evals.analysis.recorded import FIRST_TOKEN, figure_names, gap_name, recorded_figures
from pytest_evals.analysis.statistics import percentile
from pytest_evals.analysis.summary import counted_cases
from pytest_evals.analysis.threshold import beside, exact, miss
from pytest_evals.errors import suggestion
from pytest_evals.store.records import CaseResult, EvalResult, MetricBound, Trial


def check_bound(result: EvalResult, bound: MetricBound) -> Check:
    """Whether the figure keeps to its bound, and would do so however its unknown parts fell."""
    name = bound.metric
    figures: dict[str, Any] = {
        "pass_rate": result.pass_rate,
        **dict.fromkeys(result.declaration.scorer_names),
        **result.mean_scores,
        **result.metrics,
    }
    if name in result.mean_scores and name in recorded_figures(result):
        return Check(False, f"{name!r} is both a scorer and a recorded metric. Rename one")
    if name.startswith(gap_name("")) and name in map(gap_name, recorded_figures(result).values()):
        figures.setdefault(name, 0)
    if name not in figures and (fix := _how_to_measure(name) or _how_to_record(name, figures)):
        return Check(False, f"there is no metric {name!r} to gate. {fix}")
    if reason := miss(bound, figures) or _missed_by_unknowns(result, bound):
        return Check(False, reason)
    ends = {"at least": bound.minimum, "at most": bound.maximum}
    limits = {words: limit for words, limit in ends.items() if limit is not None}
    value = beside(float(figures[name]), *limits.values())
    kept_to = " and ".join(f"{words} {exact(limit)}" for words, limit in limits.items())
    return Check(True, f"{name} {value} is {kept_to}")


def _how_to_measure(name: str) -> str | None:
    if name in DATASET_METRICS:
        return "Add it to Meta.metrics"
    if name.startswith(("pass@", "pass^")):
        return "It needs Meta.repeats of at least 2, and of at least its k"
    if name in ("user_input_tokens", "user_output_tokens"):
        return "It needs a simulated user as Meta.user"
    if name in figure_names(FIRST_TOKEN):
        return "It needs a target that returns a stream"
    return {"cost_usd": "It needs Meta.price", AT_MAX_TURNS: "It needs Meta.user"}.get(name)


def _how_to_record(name: str, figures: dict[str, Any]) -> str | None:
    if all(figure in figures for figure in figure_names(name)):
        return "Gate {}, {} or {}".format(*figure_names(name))
    stem = name.rpartition("_")[0]
    if name in figure_names(stem):
        return f"No trial recorded {stem!r} with record_metric(). {suggestion(name, figures)}"
    return None


def _missed_by_unknowns(result: EvalResult, bound: MetricBound) -> str | None:
    if bound.metric in GAP_METRICS:
        return _missed_by_partial_sum(result, bound)
    if bound.metric in LATENCY_METRICS:
        return _missed_by_slow_errors(result, bound)
    if bound.metric in result.mean_scores and bound.metric not in result.metrics:
        return _missed_by_unscored(result, bound)
    if bound.metric == AT_MAX_TURNS:
        return _missed_by_unended(result, bound)
    if name := recorded_figures(result).get(bound.metric):
        return _missed_by_unrecorded(result, bound, name)
    return None


def _missed_by_partial_sum(result: EvalResult, bound: MetricBound) -> str | None:
    gaps = result.metrics.get(GAP_METRICS[bound.metric])
    if not gaps or bound.maximum is None:
        return None
    return (
        f"{bound.metric} is unknown for {gaps:,} of the trials, "
        f"so it may be above the maximum {exact(bound.maximum)}"
    )


def _missed_by_unrecorded(result: EvalResult, bound: MetricBound, name: str) -> str | None:
    """Unlike missing tokens, a missing number could move its figure past either limit."""
    if gaps := result.metrics.get(gap_name(name)):
        return f"{name} is unknown for {gaps:,} of the trials, so {bound.metric} meets no gate"
    return None


def _missed_by_unended(result: EvalResult, bound: MetricBound) -> str | None:
    """A conversation that broke off might have gone on to the limit."""
    endings = [trial.ended for case in counted_cases(result) for trial in case.all_trials]
    at_most = len(endings) - endings.count("user")
    reason = miss(MetricBound(bound.metric, maximum=bound.maximum), {bound.metric: at_most})
    return reason and f"{reason}, counting the {endings.count(None):,} that did not end"


def _missed_by_slow_errors(result: EvalResult, bound: MetricBound) -> str | None:
    """Latency counts only the calls that answered, so time-outs would otherwise improve it."""
    waits = sorted(
        trial.duration if trial.latency is None else trial.latency
        for case in result.cases
        for trial in case.all_trials
        if trial.latency is not None or trial.errored_in in ("target", "user")
    )
    if not waits:
        return None
    value = percentile(waits, LATENCY_METRICS[bound.metric])
    reason = miss(MetricBound(bound.metric, maximum=bound.maximum), {bound.metric: value})
    return reason and f"{reason}, counting the calls that timed out or raised"


def _missed_by_unscored(result: EvalResult, bound: MetricBound) -> str | None:
    """A mean must keep to its bound with every unknown score taken as 0, and again as 1."""
    name, cases = bound.metric, counted_cases(result)
    trials = [trial for case in cases for trial in case.all_trials]
    unscored = sum(_is_unknown(trial, name) for trial in trials)
    if not unscored:
        return None
    unit = "trials" if result.declaration.repeats > 1 else "cases"
    kind = "unscored or unreadable" if result.unreadable else "unscored"
    for worst in (0, 1):
        by_case = [_scores_with(case, name, worst) for case in cases]
        means = [math.fsum(scores) / len(scores) for scores in by_case if scores]
        if reason := miss(bound, {name: math.fsum(means) / len(means)}):
            return f"{reason}, counting {unscored:,} of {len(trials):,} {kind} {unit} as {worst}"
    return None


def lost_score(trial: Trial, name: str) -> bool:
    """Whether the score is absent through a mishap, rather than left out by `score()`."""
    lost = trial.status == "errored" or (trial.status == "undecided" and not trial.scores)
    return lost and name not in trial.scores


def _is_unknown(trial: Trial, name: str) -> bool:
    # A judge's unreadable reply is stored as 0, which would help a mean to stay under a maximum.
    return lost_score(trial, name) or name in trial.unreadable


def _scores_with(case: CaseResult, name: str, stand_in: float) -> list[float]:
    """The score of each of the case's trials, with `stand_in` for those that are unknown."""
    return [
        max(trial.scores.get(name, 0), stand_in if _is_unknown(trial, name) else 0)
        for trial in case.all_trials
        if name in trial.scores or lost_score(trial, name)
    ]
