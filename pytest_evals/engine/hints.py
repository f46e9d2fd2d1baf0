"""Advice on how a run could have been quicker."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from pytest_evals.engine.events import CaseFinished, Event, KeptApart
from pytest_evals.store.records import EvalResult, Run

_SUGGESTED_CONCURRENCY = 16
_WORTH_SAYING_SECONDS = 1.0
_WORTH_SAYING_SHARE = 0.1


class Hints:
    """Watches a run's events, and words its advice when the run is over."""

    def __init__(self) -> None:
        self._idle_seconds: defaultdict[str, float] = defaultdict(float)
        self._kept_apart: set[KeptApart] = set()

    def watch(self, event: Event) -> None:
        if type(event) is CaseFinished and event.idle_seconds:
            self._idle_seconds[event.result.eval] += event.idle_seconds
        elif type(event) is KeptApart:
            self._kept_apart.add(event)

    def lines(self, run: Run) -> list[str]:
        evals = {result.key: result for result in run.evals}
        hints = [_concurrency_hint(evals[key], idle) for key, idle in self._idle_seconds.items()]
        batches = ([evals[key] for key in event.evals] for event in self._kept_apart)
        hints.append(_overlap_hint(batches, run.duration))
        return [hint for hint in hints if hint]


def _durations(results: Iterable[EvalResult]) -> list[float]:
    trials = (trial for result in results for case in result.cases for trial in case.all_trials)
    return [trial.duration for trial in trials if not trial.reused]


def _concurrency_hint(result: EvalResult, idle_seconds: float) -> str | None:
    """What concurrency would save, for a sync eval that ran serially and mostly waited."""
    durations = _durations([result])
    total = math.fsum(durations)
    quickest = max(*durations, total / _SUGGESTED_CONCURRENCY, total - idle_seconds, 0.0)
    if idle_seconds < total / 2 or total - quickest < _WORTH_SAYING_SECONDS:
        return None
    return (
        f"{result.label} ran one case at a time and mostly waited. If its target is thread-safe, "
        f"Meta.concurrency = {_SUGGESTED_CONCURRENCY} (or --eval-concurrency) would cut "
        f"{total:.1f} s to about {quickest:.1f} s."
    )


def _overlap_hint(batches: Iterable[Sequence[EvalResult]], run_seconds: float) -> str | None:
    saving = math.fsum(map(_seconds_of_empty_slots, batches))
    if saving < max(_WORTH_SAYING_SECONDS, run_seconds * _WORTH_SAYING_SHARE):
        return None
    return (
        "Evals and variants with different targets ran one after another. If none of them sets "
        "global state, --eval-overlap (overlap=True in evaluate()) would save up to "
        f"{min(saving, run_seconds):.1f} s."
    )


def _seconds_of_empty_slots(batch: Sequence[EvalResult]) -> float:
    """How long the average slot stood empty while the batch waited for its last trials."""
    free_at = [0.0] * min(result.concurrency for result in batch)
    for seconds in _durations(batch):
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at) - math.fsum(free_at) / len(free_at)
