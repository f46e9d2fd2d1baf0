"""An eval's whole-dataset figures. One that is unknown is None, never 0."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from pytest_evals.analysis import classification
from pytest_evals.analysis.recorded import recorded_metrics
from pytest_evals.analysis.statistics import pass_all, pass_any, percentile
from pytest_evals.store.records import CaseResult, Declaration, Trial, Usage

_LABEL_METRICS: dict[str, Callable[[classification.Pairs], object]] = {
    "accuracy": classification.accuracy,
    "macro_f1": classification.macro_f1,
    "cohen_kappa": classification.cohen_kappa,
    "confusion": classification.confusion,
}
DATASET_METRICS = tuple(_LABEL_METRICS)
LATENCY_METRICS = {"latency_p50": 0.5, "latency_p95": 0.95}
# For each sum, the metric that counts the trials that it had to leave out.
GAP_METRICS = {
    "input_tokens": "trials_without_usage",
    "output_tokens": "trials_without_usage",
    "cost_usd": "trials_without_usage",
    "judge_input_tokens": "trials_without_judge_usage",
    "judge_output_tokens": "trials_without_judge_usage",
    "user_input_tokens": "trials_without_user_usage",
    "user_output_tokens": "trials_without_user_usage",
}
AT_MAX_TURNS = "conversations_at_max_turns"
SPENDING_METRICS = frozenset({*LATENCY_METRICS, *GAP_METRICS, *GAP_METRICS.values()})


def compute_metrics(declaration: Declaration, cases: Sequence[CaseResult]) -> dict[str, object]:
    """The built-in metrics of the cases that were not skipped."""
    trials = [trial for case in cases for trial in case.all_trials]
    started = [trial for trial in trials if not _failed_set_up(trial)]
    return {
        **_label_metrics(declaration.metrics, cases),
        **_repeat_metrics(declaration.repeats, cases),
        **_latency_metrics(trials),
        **_target_usage(started, priced=declaration.price is not None),
        **_judge_usage(trials),
        **_user_usage(trials),
        **_conversation_metrics(declaration, trials),
        **recorded_metrics(started),
    }


def _failed_set_up(trial: Trial) -> bool:
    """Whether the trial ended before it could spend or record anything."""
    if trial.errored_in == "environment":
        # A trial that shows any work of the target's failed in the teardown instead.
        return trial.latency is None and not (trial.usage or trial.trace)
    return trial.errored_in == "fixture"


def _label_metrics(names: Sequence[str], cases: Sequence[CaseResult]) -> dict[str, object]:
    if not (names and cases) or classification.may_agree_falsely(cases):
        return dict.fromkeys(names)
    pairs = classification.label_pairs(cases)
    return {name: _LABEL_METRICS[name](pairs) for name in names}


def _repeat_metrics(repeats: int, cases: Sequence[CaseResult]) -> dict[str, float | None]:
    if repeats == 1:
        return {}
    # A trial that never ran, as after a fixture's error, is one that did not pass.
    tally = Counter(count_passes(case.all_trials) for case in cases)

    def mean(estimate: Callable[[int, int, int], float], k: int) -> float | None:
        total = math.fsum(estimate(repeats, passes, k) * count for passes, count in tally.items())
        return total / len(cases) if cases else None

    return {
        f"pass{sign}{k}": mean(estimate, k)
        for sign, estimate in (("@", pass_any), ("^", pass_all))
        for k in range(1, repeats + 1)
    }


def count_passes(trials: Sequence[Trial]) -> int:
    return [trial.status for trial in trials].count("passed")


def _latency_metrics(trials: Sequence[Trial]) -> dict[str, float | None]:
    latencies = sorted([trial.latency for trial in trials if trial.latency is not None])
    return {
        name: percentile(latencies, fraction) if latencies else None
        for name, fraction in LATENCY_METRICS.items()
    }


def _target_usage(trials: Sequence[Trial], *, priced: bool) -> dict[str, float | None]:
    metrics = _token_sums("", [trial.usage for trial in trials])
    if priced:
        costs = [trial.cost_usd for trial in trials if trial.cost_usd is not None]
        metrics["cost_usd"] = math.fsum(costs) if costs else None
    return metrics


def _judge_usage(trials: Sequence[Trial]) -> dict[str, float | None]:
    # A scorer that raised may have been a judge that had already spent tokens.
    judged = [
        trial.judge_usage
        for trial in trials
        if trial.judge_usage or trial.judge_replies or trial.errored_in == "scorer"
    ]
    return _token_sums("judge_", judged)


def _user_usage(trials: Sequence[Trial]) -> dict[str, float | None]:
    if not any(trial.user_usage or trial.user_usage_unknown for trial in trials):
        return {}
    # A simulated user that raised may have spent tokens first.
    spent = [
        None if trial.user_usage_unknown else trial.user_usage
        for trial in trials
        if trial.user_usage or trial.user_usage_unknown or trial.errored_in == "user"
    ]
    return _token_sums("user_", spent)


def _conversation_metrics(
    declaration: Declaration, trials: Sequence[Trial]
) -> dict[str, int | None]:
    if declaration.user is None:
        return {}
    endings = [trial.ended for trial in trials if trial.ended is not None]
    return {AT_MAX_TURNS: endings.count("max_turns") if endings else None}


def _token_sums(prefix: str, usages: Sequence[Usage | None]) -> dict[str, float | None]:
    known = [usage for usage in usages if usage is not None]
    sums: dict[str, float | None] = {}
    for name in ("input_tokens", "output_tokens"):
        sums[prefix + name] = sum(getattr(usage, name) for usage in known) if known else None
    if 0 < len(known) < len(usages):
        sums[GAP_METRICS[prefix + "input_tokens"]] = len(usages) - len(known)
    return sums
