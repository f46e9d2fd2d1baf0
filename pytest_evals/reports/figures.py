"""How numbers are written, in every format.

A *bar* is a limit that a number is held to, such as a minimum pass rate. A number is given as many
digits as it takes to show on which side of each of its `bars` it lies.
"""

from collections.abc import Callable, Sequence

from pytest_evals.analysis.recorded import FIRST_TOKEN
from pytest_evals.reports.text import one_line

Writer = Callable[[float, Sequence[float], int], str]

UNKNOWN = "unknown"
# The one recorded metric that is ours, and so is known to be in seconds.
# Closer than this is float rounding, not a difference.
_SAME = 1e-12
_MOST_DIGITS = 12


def _side(value: float, mark: float) -> int:
    """1 above the mark, -1 below it, and 0 on it."""
    return (value > mark + _SAME) - (value < mark - _SAME)


def _digits(value: float, fewest: int, bars: Sequence[float]) -> int:
    """Enough decimals that rounding moves the value neither onto nor across any bar."""
    for digits in range(fewest, _MOST_DIGITS):
        rounded = round(value, digits)
        if rounded == value or all(_side(rounded, mark) == _side(value, mark) for mark in bars):
            return digits
    return _MOST_DIGITS


def percent(rate: float | None, bars: Sequence[float] = (), fewest: int = 3) -> str:
    if rate is None:
        return UNKNOWN
    digits = _digits(rate, fewest, (0, 1, *bars))
    return f"{round(rate, digits):.{digits - 2}%}"


def bar(rate: float) -> str:
    """A pass rate that the user asked for, with the digits they gave."""
    return f"{rate * 100:.10g}%"


def threshold(value: float) -> str:
    """A score that the user asked for, with the digits they gave."""
    return f"{value:.10g}"


def number(value: float, bars: Sequence[float] = (), fewest: int = 3) -> str:
    """A score or a metric, without trailing zeros."""
    if value % 1 == 0:
        return f"{value:,.0f}"
    return f"{value:,.{_digits(value, fewest, (0, 1, *bars))}f}".rstrip("0").rstrip(".")


def pair(before: float, after: float, write: Writer = number) -> tuple[str, str]:
    """Two values that read differently if they differ, however slightly."""
    digits = 3
    while _side(before, after) and round(before, digits) == round(after, digits):
        digits += 1
    return write(before, (), digits), write(after, (), digits)


def change(before: float, after: float, write: Writer = number) -> str:
    return " -> ".join(pair(before, after, write))


def interval(bounds: tuple[float, float] | None) -> str:
    return UNKNOWN if bounds is None else f"{bounds[0]:.1%} to {bounds[1]:.1%}"


def seconds(value: float) -> str:
    if value < 0.001:
        return "<1 ms"
    if value < 0.9995:
        return f"{value * 1000:.0f} ms"
    if value < 120:
        return f"{value:.2f} s" if value < 10 else f"{value:.1f} s"
    minutes, rest = divmod(round(value), 60)
    return f"{minutes} min {rest} s"


def dollars(value: float, bars: Sequence[float] = ()) -> str:
    if 0 < value < 0.001:
        return f"${number(value, bars, fewest=6)}"
    fewest = 4 if 0 < value < 1 else 2
    return f"${value:,.{_digits(value, fewest, (0, *bars))}f}"


def p_value(value: float) -> str:
    if value < 1e-300:
        return "p < 1e-300"
    return f"p = {value:.3g}" if value < 0.001 else f"p = {number(value, (0.05,))}"


def metric(name: str, value: object, bars: Sequence[float] = ()) -> str:
    """A metric in the unit its name implies. Users' own may be any JSON value."""
    if value is None:
        return UNKNOWN
    if isinstance(value, bool) or not isinstance(value, int | float):
        return one_line(value, 60)
    return _time(value, bars) if name.startswith("latency_") else recorded(name, value, bars)


def recorded(name: str, value: float, bars: Sequence[float] = ()) -> str:
    """A value of `record_metric`. A name such as `latency_ms` does not make it seconds."""
    if name == FIRST_TOKEN:
        return _time(value, bars)
    return dollars(value, bars) if name.endswith("cost_usd") else number(value, bars)


def _time(value: float, bars: Sequence[float]) -> str:
    return f"{number(value, bars)} s" if bars else seconds(value)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"
