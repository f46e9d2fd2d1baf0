"""A bound on one figure: how it is declared, and whether a value keeps to it."""

import math
from collections.abc import Mapping
from typing import Any

from pytest_evals.errors import DeclarationError, EvalsError, suggestion
from pytest_evals.store.records import MetricBound


class ThresholdCrossed(EvalsError, AssertionError):
    """A MetricThreshold was called with metrics that do not keep to it."""


class MetricThreshold:
    """A gate on a metric or a scorer's mean, for `Meta.gates`. Both ends are allowed values.

    Called with a mapping of metrics, it raises `ThresholdCrossed` if its metric is out of
    bounds, missing or not a number, so it also fits a training loop's callback.
    """

    def __init__(
        self, metric: str, minimum: float | None = None, maximum: float | None = None
    ) -> None:
        if not isinstance(metric, str) or not metric:
            raise DeclarationError(
                f"MetricThreshold takes a metric's name first, not {metric!r}. "
                'Write MetricThreshold("accuracy", minimum=0.85).'
            )
        self.metric = metric
        self.minimum = _checked_limit(metric, "minimum", minimum)
        self.maximum = _checked_limit(metric, "maximum", maximum)
        if self.minimum is None and self.maximum is None:
            raise DeclarationError(f"{self!r} gates nothing. Give it a minimum or a maximum.")
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise DeclarationError(f"{self!r} can never be met. Swap its minimum and maximum.")

    @property
    def bound(self) -> MetricBound:
        return MetricBound(self.metric, self.minimum, self.maximum)

    def __call__(self, metrics: Mapping[str, object]) -> None:
        if reason := miss(self.bound, metrics):
            raise ThresholdCrossed(reason)

    def __repr__(self) -> str:
        limits = {"minimum": self.minimum, "maximum": self.maximum}
        given = "".join(f", {end}={limit}" for end, limit in limits.items() if limit is not None)
        return f"MetricThreshold({self.metric!r}{given})"


def _checked_limit(metric: str, end: str, limit: object) -> float | None:
    if limit is None:
        return None
    number = as_number(limit)
    if number is None or math.isinf(number) or isinstance(limit, bool):
        where = f"The {end} of MetricThreshold({metric!r})"
        raise DeclarationError(f"{where} must be a finite number, not {limit!r}.")
    return number


def as_number(value: Any) -> float | None:
    """A Python, NumPy or tensor scalar as a float; None for NaN, text and everything else."""
    if isinstance(value, str | bytes):
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return None if math.isnan(number) else number


def reaches(value: float, bar: float) -> bool:
    """`value >= bar`, allowing for float rounding."""
    return value >= bar or math.isclose(value, bar, rel_tol=1e-12, abs_tol=1e-15)


def miss(bound: MetricBound, figures: Mapping[str, object]) -> str | None:
    """Why the figures do not keep to the bound, or None if they do."""
    name = bound.metric
    if name not in figures:
        return f"there is no metric {name!r} to gate. {suggestion(name, map(str, figures))}"
    value = as_number(figures[name])
    if value is None:
        state = "unknown" if figures[name] is None else "not a number"
        return f"{name} is {state}, so its gate is not met"
    if bound.minimum is not None and not reaches(value, bound.minimum):
        return f"{name} {beside(value, bound.minimum)} is below the minimum {exact(bound.minimum)}"
    if bound.maximum is not None and not reaches(bound.maximum, value):
        return f"{name} {beside(value, bound.maximum)} is above the maximum {exact(bound.maximum)}"
    return None


def exact(limit: float) -> str:
    """A limit with all the digits that the user gave it."""
    return f"{limit:,.15g}"


def beside(value: float, *limits: float) -> str:
    """The value in few digits, but enough to show on which side of each limit it lies."""

    def sides(number: float) -> list[tuple[bool, bool]]:
        return [(reaches(number, limit), reaches(limit, number)) for limit in limits]

    for digits in range(max(3, len(f"{abs(value):.0f}")), 16):
        if sides(float(f"{value:.{digits}g}")) == sides(value):
            return f"{value:,.{digits}g}"
    return repr(value)
