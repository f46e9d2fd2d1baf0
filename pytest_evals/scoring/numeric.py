"""The scorer that compares numbers."""

import math
from decimal import Decimal
from typing import Literal

from pytest_evals.scoring.bound import BoundScorer
from pytest_evals.scoring.builtin import Scorer, factory, require_option
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.describing import describe
from pytest_evals.scoring.number_text import ARITHMETIC, Number, find_numbers
from pytest_evals.scoring.references import SEVERAL_REFERENCES
from pytest_evals.scoring.score import Score, ScorerError, shown
from pytest_evals.scoring.values import as_data, text_to_compare
from pytest_evals.values.secrets import shortened


@factory("")
def numeric_close(
    tolerance: float = 1e-6, relative: bool = False, pick: Literal["first", "last"] | None = None
) -> Scorer:
    """The number in the output is within `tolerance` of the reference, the bound included.

    Reads `-8`, `$1,250.00`, `3/4`, `2 million`, their LaTeX forms, or the one number in a
    sentence. Several numbers score 0, with a reason, unless `pick` is "first" or "last". So does a
    piece of an expression, such as the 2 of `√2`. Units are ignored: `50%` is 50. With `relative`,
    the tolerance is a fraction of the reference. A reference must hold one number.
    """
    valid = hasattr(tolerance, "__float__") and 0 <= tolerance < math.inf
    require_option(valid, "numeric_close", "tolerance", tolerance, "a number, 0 or more")
    require_option(relative in (True, False), "numeric_close", "relative", relative, "a bool")
    valid = pick in (None, "first", "last")
    require_option(valid, "numeric_close", "pick", pick, '"first", "last" or None')

    def call(context: TrialContext) -> float:
        wanted = _reference_value(context.expected)
        found = _numbers_in(context.run.output)
        if not found:
            return Score(0, "the output has no number")
        if len(found) > 1 and pick is None:
            return Score(0, _several(found))
        got = found[-1 if pick == "last" else 0]
        if got.is_a_piece:
            return Score(0, f"{shortened(str(got), 40)} is only a piece of an expression")
        if _within(got.value, wanted, tolerance, relative):
            return True
        if len(found) == 1:
            return False
        return Score(0, f"the {pick} number is {shortened(str(got), 40)}")

    description = describe(
        "numeric_close",
        tolerance=None if tolerance == 1e-6 else float(tolerance),
        relative=relative or None,
        pick=pick,
    )
    return Scorer(lambda: BoundScorer(call, description, quick=True, needs_expected=True))


def _numbers_in(value: object) -> list[Number]:
    text = text_to_compare(value)
    if not isinstance(value, str):
        # The brackets of a list are ours, and do not make its numbers a point or an interval.
        text = text.replace(", ", "; ").strip("[]")
    return find_numbers(text)


def _reference_value(expected: object) -> Decimal:
    if isinstance(as_data(expected), list):
        raise ScorerError(SEVERAL_REFERENCES)
    found = _numbers_in(expected)
    if len(found) != 1:
        fault = f"holds {len(found)}"
    elif found[0].is_a_piece or not (value := found[0].value).is_finite():
        fault = "is an expression"
    else:
        return value
    raise ScorerError(
        f"numeric_close needs one number as the reference, but {shown(text_to_compare(expected))} "
        f"{fault}. Put only the right number in the expected field."
    )


def _several(found: list[Number]) -> str:
    listed = shortened(", ".join(map(str, found[:20])), 60)
    return f'the output has {len(found)} numbers ({listed}); choose one with pick="first" or "last"'


def _within(got: Decimal, wanted: Decimal, tolerance: float, relative: bool) -> bool:
    """In decimals: floats put 1.1 more than 0.1 from 1, and cannot tell long integers apart."""
    allowed = ARITHMETIC.create_decimal(str(float(tolerance)))
    if relative:
        allowed = ARITHMETIC.multiply(allowed, wanted.copy_abs())
    distance = ARITHMETIC.subtract(got, wanted).copy_abs()
    return distance.is_finite() and allowed.is_finite() and distance <= allowed
