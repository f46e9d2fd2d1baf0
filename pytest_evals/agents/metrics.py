"""`record_metric`: any number that a trial measures."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from numbers import Number
from typing import SupportsFloat

from pytest_evals.agents.recording import current_recording
from pytest_evals.analysis.metrics import SPENDING_METRICS
from pytest_evals.analysis.recorded import FIRST_TOKEN, figure_names, gap_name
from pytest_evals.analysis.threshold import as_number
from pytest_evals.errors import EvalsError
from pytest_evals.values.secrets import Secrets

_NAME = r"\w[\w.@/-]{0,99}"
# A sum of numbers up to this size cannot overflow.
_LARGEST = 1e100


def no_scorer() -> str:
    return ""


#: Gives the name of the scorer that is running, or "" if none is.
running_scorer: ContextVar[Callable[[], str]] = ContextVar("evals_scorer", default=no_scorer)


def record_metric(name: str, value: SupportsFloat) -> None:
    """Record a number for the trial that is running. Outside an eval it does nothing.

        record_metric("search_seconds", elapsed)

    The eval gains `NAME_mean`, `NAME_p50` and `NAME_p95`, which `MetricThreshold` can gate. A
    trial that records a name several times counts once, with the mean of its values.
    """
    if (recording := current_recording("record_metric")) is not None:
        _check_name(name)
        number = _checked_number(name, value)
        owner = running_scorer.get()()
        if recording.metric_owners.setdefault(str(name), owner) != owner:
            raise shared_name(name)
        recording.metrics.setdefault(str(name), []).append(number)


def shared_name(name: str) -> EvalsError:
    """A resume or a rescore could not take one party's share out of a mean."""
    return EvalsError(
        f"The metric {name!r} was recorded by more than one of the target, the environment and "
        "the scorers. Give each a name of its own."
    )


def mean_metrics(recorded: Mapping[str, Sequence[float]], secrets: Secrets) -> dict[str, float]:
    """A trial has one value for each name: the mean of those that it recorded."""
    # A thread that has timed out may still be recording.
    copies = {secrets.mask(name): list(values) for name, values in list(recorded.items())}
    return {name: math.fsum(values) / len(values) for name, values in copies.items() if values}


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise EvalsError(
            f"record_metric() takes a name first, not a value of type {type(name).__name__}. "
            'Write record_metric("search_seconds", 0.2).'
        )
    if not re.fullmatch(_NAME, name):
        raise EvalsError(
            f"record_metric() cannot use the name {name[:100]!r}. Use up to 100 letters, digits "
            "and underscores, with any of . @ / - after the first."
        )
    if name == FIRST_TOKEN:
        raise EvalsError(
            f"record_metric() cannot use the name {name!r}, which is measured for a target that "
            "returns a stream. Return the stream, or choose another name."
        )
    if taken := SPENDING_METRICS.intersection([*figure_names(name), gap_name(name)]):
        raise EvalsError(
            f"record_metric() cannot use the name {name!r}, because {min(taken)} is a built-in "
            "metric. Choose another name."
        )


def _checked_number(name: str, value: object) -> float:
    number = as_number(value)
    if number is not None and abs(number) <= _LARGEST:
        return number
    given = f"a value of type {type(value).__name__}"
    if isinstance(value, Number):
        given = f"{value}"
    raise EvalsError(
        f"record_metric({name!r}, ...) takes one finite number, of at most {_LARGEST:g} in size, "
        f"not {given}. If the value is unknown, record nothing."
    )
