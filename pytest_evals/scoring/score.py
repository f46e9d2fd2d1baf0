"""What a scorer may return."""

from numbers import Number
from typing import Any, Self

from pytest_evals.errors import EvalsError
from pytest_evals.store.records import Usage
from pytest_evals.values.secrets import shortened


class ScorerError(EvalsError):
    """A scorer cannot give a score. The case is errored, not failed."""


class Score(float):
    """A score with its reason. It compares, converts and tests true as its value does.

    A value that is no score (text, None, NaN, a number outside [0, 1]) raises ScorerError.
    Judges also set `reply`, their raw reply; `unreadable`, if no score could be read from it;
    and `usage`, their tokens, which is None if unknown.
    """

    reason: str
    reply: str | None
    unreadable: bool
    usage: Usage | None
    # Whether the case has counted `usage` already.
    is_counted = False
    # The description of the built-in judge that gave it.
    judge: str | None = None

    def __new__(
        cls,
        value: float,
        reason: str | None = "",
        *,
        reply: str | None = None,
        unreadable: bool = False,
        usage: Usage | None = None,
    ) -> Self:
        score = super().__new__(cls, score_value(value))
        score.reason = "" if reason is None else str(reason)
        score.reply = reply
        score.unreadable = unreadable
        score.usage = usage
        return score

    @property
    def value(self) -> float:
        return float(self)

    @property
    def is_judgement(self) -> bool:
        return self.reply is not None or self.usage is not None

    def __repr__(self) -> str:
        return f"Score({self.value}, {self.reason!r})" if self.reason else f"Score({self.value})"

    def __str__(self) -> str:
        return str(self.value)


def score_value(returned: object) -> float:
    """What a scorer returned as a plain float in [0, 1], or else ScorerError."""
    number = returned if isinstance(returned, (float, int)) else _real_number(returned)
    if 0 <= number <= 1:
        return float(number) + 0.0  # The sum turns -0.0 into 0.0.
    fix = "Scale it to that range." if number == number else "Look for a division by zero."
    raise ScorerError(f"A score must be from 0 to 1, but the scorer gave {shown(number)}. {fix}")


def _real_number(returned: Any) -> float:
    # NumPy scalars, and arrays or tensors with no dimension.
    value = returned.item() if getattr(returned, "shape", None) == () else returned
    if str(getattr(returned, "dtype", "")) in ("float16", "float32") and isinstance(value, float):
        # Widened bit for bit, float32's 0.7 would fall short of a threshold of 0.7.
        return float(str(returned))
    if isinstance(value, Number) and hasattr(value, "__float__"):
        return float(value)
    if callable(value):
        raise ScorerError(
            "The scorer returned a function, so it is a factory that was not called. "
            "Add parentheses and its arguments where it is declared."
        )
    raise ScorerError(
        f"The scorer gave {shown(value)}, which is not a score. "
        "Return a bool, a number from 0 to 1, or Score(value, reason)."
    )


def shown(value: object) -> str:
    """A value for a message: short, and never the repr of an object, which may hold a key."""
    if isinstance(value, str):
        return repr(shortened(value, 80))
    if value is None or isinstance(value, float | int):
        return shortened(str(value), 80)
    if type(value) in (list, tuple, dict, set, bytes):
        return f"a {type(value).__name__}"
    return f"an object of type {type(value).__name__}"
