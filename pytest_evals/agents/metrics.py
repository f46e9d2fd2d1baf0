"""`record_metric`: any number that a trial measures."""

import math
from collections.abc import Mapping, Sequence

from pytest_evals.agents.recording import current_recording


def record_metric(name: str, value: float) -> None:
    """Record a number for the trial that is running. Outside an eval it does nothing."""
    if (recording := current_recording("record_metric")) is not None:
        recording.metrics.setdefault(name, []).append(value)


def mean_metrics(recorded: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """A trial has one value for each name: the mean of those that it recorded."""
    return {name: math.fsum(values) / len(values) for name, values in list(recorded.items())}
