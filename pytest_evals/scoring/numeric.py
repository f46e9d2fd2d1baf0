"""Read numbers out of text, and compare them."""

import math
import re
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from pytest_evals.results.secrets import shortened
from pytest_evals.scoring.builtin import Scorer, factory, from_rule, require_option
from pytest_evals.scoring.describing import describe
from pytest_evals.scoring.score import Score, ScorerError, shown
from pytest_evals.scoring.values import as_text, one_reference

if TYPE_CHECKING:
    from decimal import Context, Decimal

_CODE = "(?<![A-Za-z])(?:USD|EUR|GBP|JPY|CNY|RMB|INR|CAD|AUD|CHF)"
_RUPEES = "(?<![A-Za-z])Rs"
_NUMBER = rf"""
    # Digits in a name, as in CO2, are passed over, and so is any part that looks like theirs.
    \d (?<=[A-Za-z]\d) (?<!{_CODE}\d) (?<!{_RUPEES}\d)
    \d*+ (?:,\d{{3}}(?!\d))*+ (?:\.\d++)*+
  | (?=[-−–.\d])
    (?:
        # After a word, a number or a bracket, a dash joins or subtracts.
        (?<![A-Za-z\d)\]%−–-]) (?P<minus>[-−–]) (?:(?:\\?[$€£¥₹]|{_CODE}|{_RUPEES}\.?)[ ]?)?
    )?
    (?: (?<![A-Za-z\d]) | (?<={_CODE}) | (?<={_RUPEES}) (?=\d) )
    (?P<digits>
        (?:
            # Lakhs and crores. Without rupees, 5,10,100 is more likely a list.
            (?: (?<=₹) | (?<=₹[ ]|Rs) | (?<=INR|Rs[. ]) | (?<=INR[ ]|Rs\.[ ]) )
            [1-9]\d? (?:,\d\d(?!\d))++ ,\d{{3}} (?!\d) (?:\.\d++)?
          | [1-9]\d{{0,2}} (?: (?:,|\{{,\}}|[\u2009\u202f]) \d{{3}} (?!\d) )++ (?:\.\d++)?
          | \d++ (?:\.\d++)?
          | (?<!\.) \.\d++
        )
        (?:[eE][-+−]?\d++)?
    )
"""
_PLAIN_SPELLING = str.maketrans("−", "-", ",{}\u2009\u202f")


@factory("")
def numeric_close(
    tolerance: float = 1e-6, relative: bool = False, pick: Literal["first", "last"] | None = None
) -> Scorer:
    """The number in the output is within `tolerance` of the reference, the bound included.

    Reads `-8`, `1e-3`, `$1,250.00` or the one number in a sentence. Several numbers score 0, with
    a reason, unless `pick` is "first" or "last". A comma only groups thousands, so `1,5` is two
    numbers, and so is `3/4`. Units and words are ignored: `50%` is 50 and `2 million` is 2. With
    `relative`, the tolerance is a fraction of the reference. A reference must hold one number.
    """
    _check_options(tolerance, relative, pick)

    def rule(output: Any, expected: Any) -> float:
        wanted = _reference_number(expected)
        found = read_numbers(as_text(output))
        if not found:
            return Score(0, "the output has no number")
        if len(found) > 1 and pick is None:
            return Score(0, _several(found))
        got = found[-1 if pick == "last" else 0]
        if got == wanted or _within(got, wanted, tolerance, relative):
            return True
        return len(found) > 1 and Score(0, f"the {pick} number is {shortened(got, 40)}")

    description = describe(
        "numeric_close",
        tolerance=None if tolerance == 1e-6 else float(tolerance),
        relative=relative or None,
        pick=pick,
    )
    return from_rule(rule, description, needs_expected=True)


def _check_options(tolerance: Any, relative: Any, pick: Any) -> None:
    valid = hasattr(tolerance, "__float__") and 0 <= tolerance < math.inf
    require_option(valid, "numeric_close", "tolerance", tolerance, "a number, 0 or more")
    require_option(relative in (True, False), "numeric_close", "relative", relative, "a bool")
    valid = pick in (None, "first", "last")
    require_option(valid, "numeric_close", "pick", pick, '"first", "last" or None')


def read_numbers(text: str) -> list[str]:
    """Each number in the text, spelt so that float() reads it."""
    return [
        ("-" if minus else "") + (digits if digits.isdigit() else digits.translate(_PLAIN_SPELLING))
        for minus, digits in _number_pattern().findall(text)
        if digits
    ]


@cache
def _number_pattern() -> re.Pattern[str]:
    return re.compile(_NUMBER, re.VERBOSE)


def _reference_number(expected: Any) -> str:
    text = one_reference(expected)
    found = read_numbers(text)
    if len(found) != 1:
        raise ScorerError(
            f"numeric_close needs one number as the reference, but {shown(text)} holds "
            f"{len(found)}. Put only the right number in the expected field."
        )
    return found[0]


def _several(found: list[str]) -> str:
    listed = shortened(", ".join(found[:20]), 60)
    return f'the output has {len(found)} numbers ({listed}); choose one with pick="first" or "last"'


def _within(got: str, wanted: str, tolerance: float, relative: bool) -> bool:
    """In decimals: floats put 1.1 more than 0.1 from 1, and cannot tell long integers apart."""
    context = _arithmetic()
    first, second, allowed = _decimal(got), _decimal(wanted), _decimal(str(float(tolerance)))
    if relative:
        allowed = context.multiply(allowed, second.copy_abs())
    distance = context.subtract(first, second).copy_abs()
    return distance.is_finite() and allowed.is_finite() and distance <= allowed


def _decimal(text: str) -> "Decimal":
    from decimal import Decimal

    return Decimal(text, _arithmetic())


@cache
def _arithmetic() -> "Context":
    """An exponent too large to hold gives NaN, not an exception."""
    import decimal

    return decimal.Context(prec=50, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN, traps=[])
