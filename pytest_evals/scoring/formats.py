"""Check the `format` keyword of a JSON Schema, which jsonschema ignores unless it is asked."""

import re
from collections.abc import Callable
from datetime import datetime, time, timedelta
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from pytest_evals.scoring.score import ScorerError

if TYPE_CHECKING:
    from jsonschema import FormatChecker

# jsonschema passes any text for these unless a further package is installed.
_NEED_A_PACKAGE = (
    "hostname",
    "idn-hostname",
    "iri",
    "iri-reference",
    "json-pointer",
    "relative-json-pointer",
    "uri-reference",
    "uri-template",
)
_URI = r"[A-Za-z][A-Za-z0-9+.-]*:(?:[\w\-.~:/?#\[\]@!$&'()*+,;=]|%[0-9A-Fa-f]{2})*+"


def format_checker() -> "FormatChecker":
    """Checks every standard format, or raises ScorerError on meeting one that it cannot."""
    from jsonschema import FormatChecker

    checker = FormatChecker()
    # The common ones are checked here, so that they need no package and agree on every machine.
    rules: dict[str, Callable[[str], bool]] = {
        "date-time": partial(_converts_to, datetime),
        "time": partial(_converts_to, time),
        "duration": lambda text: _converts_to(timedelta, _without_years_and_months(text)),
        "uri": lambda text: re.fullmatch(_URI, text, re.ASCII) is not None,
    }
    for name in _NEED_A_PACKAGE:
        if name not in checker.checkers:
            rules[name] = partial(_ask_for_the_package, name)
    for name, rule in rules.items():
        checker.checks(name)(partial(_check_if_text, rule))
    return checker


def _check_if_text(rule: Callable[[str], bool], value: object) -> bool:
    return not isinstance(value, str) or rule(value)


def _converts_to(kind: type, text: str) -> bool:
    try:
        msgspec.convert(text, kind)
    except msgspec.ValidationError:
        return False
    return True


def _without_years_and_months(duration: str) -> str:
    """A timedelta cannot hold these, nor weeks, though a duration may have them."""
    return re.sub(r"\AP(?=\d+[YMW])(?:\d+W|(?:\d+Y)?(?:\d+M)?(?:\d+D)?)", "P0D", duration)


def _ask_for_the_package(name: str, text: str) -> bool:
    raise ScorerError(
        f"The schema asks for the format {name!r}, which cannot be checked without a further "
        'package: pip install "jsonschema[format-nongpl]"'
    )
