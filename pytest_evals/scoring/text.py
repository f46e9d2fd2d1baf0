"""Scorers that match text."""

import re
from decimal import Decimal

from pytest_evals.errors import DeclarationError
from pytest_evals.scoring.bound import BoundScorer
from pytest_evals.scoring.builtin import Scorer, comparison, factory, is_count, require_option
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.describing import describe
from pytest_evals.scoring.json_text import json_or_text
from pytest_evals.scoring.references import python_literal
from pytest_evals.scoring.score import shown
from pytest_evals.scoring.structure import same_structure
from pytest_evals.scoring.values import Data, as_data, as_text, folded, nfc, text_of


@comparison
def exact_match(output: object, expected: object) -> float:
    """Equal after trimming the ends. Case, punctuation and word order count.

    A number equals its own spelling, so the label 3 or 3.0 matches the CSV cell "3", and 7 does
    not match "007". A bool matches "true" or "false" in any case, but not 1. Structures are
    compared as by `json_equals`. None is empty text. A list is one reference: see `best_of`.
    """
    if type(output) is str and type(expected) is str:
        return nfc(output).strip() == nfc(expected).strip()
    return _same(_data(output, expected), _data(expected, output))


@comparison
def iexact_match(output: object, expected: object) -> float:
    """As `exact_match`, ignoring case: "STRASSE" matches "Straße". Accents still count."""
    return _same(_case_folded(_data(output, expected)), _case_folded(_data(expected, output)))


def _data(value: object, other: object) -> Data:
    """Against text, a Decimal keeps the zeros that it was written with."""
    if type(value) is Decimal and isinstance(other, str):
        return str(value)
    return as_data(value)


def _same(got: Data, wanted: Data) -> float:
    if isinstance(got, list | dict) or isinstance(wanted, list | dict):
        got, wanted = json_or_text(got), json_or_text(wanted)
        if isinstance(wanted, str):
            wanted = python_literal(wanted)
        return same_structure(got, wanted)
    if isinstance(got, bool) or isinstance(wanted, bool):
        return text_of(got).strip().lower() == text_of(wanted).strip().lower()
    return not _spellings(got).isdisjoint(_spellings(wanted))


def _spellings(data: Data) -> set[str]:
    if isinstance(data, float) and data.is_integer():
        return {str(data), str(int(data))}
    return {text_of(data).strip()}


def _case_folded(data: Data) -> Data:
    if isinstance(data, list):
        return list(map(_case_folded, data))
    if isinstance(data, dict):
        return {folded(key): _case_folded(value) for key, value in data.items()}
    return folded(data) if isinstance(data, str) else data


@factory('r"pattern"')
def regex_match(pattern: str | re.Pattern[str], flags: int = 0) -> Scorer:
    r"""The pattern is found anywhere in the output. Anchor it with \A and \Z to match the whole.

    The output is not trimmed, case counts unless a flag says otherwise, and None is empty text.
    """
    compiled = compile_pattern("regex_match", pattern, flags)

    def call(context: TrialContext) -> bool:
        return compiled.search(as_text(context.run.output)) is not None

    description = describe("regex_match", compiled.pattern, flags=flags_of(compiled))
    return Scorer(lambda: BoundScorer(call, description, quick=True))


def compile_pattern(scorer: str, pattern: str | re.Pattern[str], flags: int = 0) -> re.Pattern[str]:
    require_option(is_count(flags), scorer, "flags", flags, "flags from the re module")
    if isinstance(pattern, re.Pattern):
        flags |= flags_of(pattern) or 0
        pattern = pattern.pattern
    require_option(isinstance(pattern, str), scorer, "the pattern", pattern, "text")
    try:
        return re.compile(nfc(pattern), flags)
    except (re.error, ValueError) as error:
        raise DeclarationError(
            f"{scorer}: {shown(pattern)} is not a regular expression ({error}). "
            "Use re.escape() for literal text."
        ) from None


def flags_of(pattern: re.Pattern[str]) -> int | None:
    """The flags that a user set, or None. Python adds UNICODE to every pattern of text."""
    return pattern.flags & ~int(re.UNICODE) or None


@factory("1, 500")
def length_between(minimum: int = 0, maximum: int | None = None) -> Scorer:
    """The output has from `minimum` to `maximum` characters, both included.

    Characters are code points in NFC. Spaces at the ends count, and None has length 0.
    """
    require_option(is_count(minimum), "length_between", "minimum", minimum, "a whole number")
    valid = maximum is None or (is_count(maximum) and maximum >= minimum)
    require_option(valid, "length_between", "maximum", maximum, f"{minimum} or a larger integer")

    def call(context: TrialContext) -> bool:
        length = len(as_text(context.run.output))
        return length >= minimum and (maximum is None or length <= maximum)

    description = describe("length_between", minimum, maximum=maximum)
    return Scorer(lambda: BoundScorer(call, description, quick=True))
