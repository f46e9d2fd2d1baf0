"""An eval's `Meta` options, checked one by one."""

import math
import re
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import msgspec

from pytest_evals.analysis.gate import check_rate
from pytest_evals.analysis.metrics import DATASET_METRICS
from pytest_evals.analysis.threshold import MetricThreshold
from pytest_evals.errors import DeclarationError, EvalsError, suggestion
from pytest_evals.store.records import MetricBound
from pytest_evals.values.secrets import shortened


class Options(msgspec.Struct, kw_only=True, frozen=True):
    dataset: Any = None
    target: Any = None
    variants: dict[str, Any] = {}
    input_field: str | None = None
    expected_field: str | None = None
    case_id_field: str | None = None
    scorers: dict[str, Any] = {}
    environment: Any = None
    user: Any = None
    opentelemetry: bool = False
    threshold: float | dict[str, float] = 1.0
    required: tuple[str, ...] = ()
    max_cases: int | None = None
    fail_fast: bool = False
    optional: bool = False
    min_pass_rate: float | None = None
    concurrency: int | None = None
    timeout: float | None = None
    autouse: bool = True
    exclusive: bool = False
    # Starts a second.
    rate_limit: float | None = None
    retries: int = 5
    repeats: int = 1
    min_passes: int | None = None
    group_by: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    gates: tuple[MetricBound, ...] = ()
    price: tuple[float, float] | None = None

    @property
    def passes_needed(self) -> int:
        return self.min_passes or self.repeats


def parse_options(given: Mapping[str, Any]) -> Options:
    """None stands for an option's default, so that a subclass can undo what it inherits."""
    values = {name: check_option(name, value, f"Meta.{name}") for name, value in given.items()}
    options = Options(**{name: value for name, value in values.items() if value is not None})
    if options.passes_needed > options.repeats:
        raise DeclarationError(
            f"Meta.min_passes is {options.min_passes}, but a case has only {options.repeats} "
            "trial(s). Lower min_passes or raise repeats."
        )
    return options


def check_option(name: str, value: Any, label: str) -> Any:
    """The value in the form that Options holds. `label` is what the user called the option."""
    if name not in _CHECKS:
        raise DeclarationError(f"{label} is not an option. {suggestion(name, _CHECKS)}")
    try:
        return None if value is None else _CHECKS[name](value, label)
    except EvalsError as error:
        raise DeclarationError(str(error)) from None


def _refuse(label: str, value: Any, wanted: str) -> DeclarationError:
    # Anything else might be a target, whose repr can hold a key.
    is_simple = isinstance(value, str | Real) or (
        isinstance(value, list | tuple) and all(isinstance(part, str | Real) for part in value)
    )
    shown = shortened(repr(value), 200) if is_simple else f"a {type(value).__name__}"
    return DeclarationError(f"{label} is {shown}, but must be {wanted}.")


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _anything(value: Any, label: str) -> Any:
    return value


def _flag(value: Any, label: str) -> bool:
    if not isinstance(value, bool):
        raise _refuse(label, value, "True or False")
    return value


def _field(value: Any, label: str) -> str:
    if not isinstance(value, str) or not value:
        raise _refuse(label, value, 'the name of a field, such as "question"')
    return value


def _whole_number(least: int) -> Callable[[Any, str], int]:
    def check(value: Any, label: str) -> int:
        if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
            raise _refuse(label, value, f"a whole number, {least} or more")
        return int(value)

    return check


def _seconds(value: Any, label: str) -> float:
    if not _is_number(value) or value <= 0:
        raise _refuse(label, value, "a number of seconds above 0")
    return float(value)


def _names(value: Any, label: str) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if isinstance(names, set | frozenset):
        names = sorted(names, key=str)
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise _refuse(label, value, "a name or a list of names")
    return tuple(dict.fromkeys(names))


def _metrics(value: Any, label: str) -> tuple[str, ...]:
    names = _names(value, label)
    for name in names:
        if name not in DATASET_METRICS:
            raise DeclarationError(
                f"{label} names {name!r}, which is not a metric. "
                f"{suggestion(name, DATASET_METRICS)}"
            )
    return names


def _by_name(example: str) -> Callable[[Any, str], dict[str, Any]]:
    def check(value: Any, label: str) -> dict[str, Any]:
        if not isinstance(value, Mapping) or not all(isinstance(k, str) and k for k in value):
            raise _refuse(label, value, f"a dict keyed by names, such as {example}")
        return dict(value)

    return check


def _threshold(value: Any, label: str) -> float | dict[str, float]:
    if not isinstance(value, Mapping):
        return check_rate(value, label)
    bars = _by_name('{"exact": 1, "polite": 0.5}')(value, label)
    if not bars:
        raise DeclarationError(f"{label} is an empty dict. Name at least one scorer in it.")
    return {name: check_rate(bar, f"{label}[{name!r}]") for name, bar in bars.items()}


def _gates(value: Any, label: str) -> tuple[MetricBound, ...]:
    gates = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(gate, MetricThreshold) for gate in gates):
        raise _refuse(label, value, 'a list such as [MetricThreshold("accuracy", minimum=0.85)]')
    return tuple(gate.bound for gate in gates)


def _price(value: Any, label: str) -> tuple[float, float]:
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    if not is_pair or not all(_is_number(part) and part >= 0 for part in value):
        raise _refuse(label, value, "(USD per million input tokens, USD per million output tokens)")
    return float(value[0]), float(value[1])


_SECONDS_IN = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3600),
}


def _rate(value: Any, label: str) -> float:
    found = isinstance(value, str) and re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*/\s*(\w+)\s*", value)
    if not found or found[2].lower() not in _SECONDS_IN or not float(found[1]):
        raise _refuse(label, value, 'a rate such as "10/s", "600/min" or "5000/hour"')
    return float(found[1]) / _SECONDS_IN[found[2].lower()]


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "dataset": _anything,
    "target": _anything,
    "variants": _by_name('{"small": target_a, "large": target_b}'),
    "input_field": _field,
    "expected_field": _field,
    "case_id_field": _field,
    "scorers": _by_name('{"exact": exact_match}'),
    "environment": _anything,
    "user": _anything,
    "opentelemetry": _flag,
    "threshold": _threshold,
    "required": _names,
    "max_cases": _whole_number(1),
    "fail_fast": _flag,
    "optional": _flag,
    "min_pass_rate": check_rate,
    "concurrency": _whole_number(1),
    "timeout": _seconds,
    "autouse": _flag,
    "exclusive": _flag,
    "rate_limit": _rate,
    "retries": _whole_number(0),
    "repeats": _whole_number(1),
    "min_passes": _whole_number(1),
    "group_by": _names,
    "metrics": _metrics,
    "gates": _gates,
    "price": _price,
    "abstract": _flag,
}
