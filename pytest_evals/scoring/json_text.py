"""Read JSON as models write it: bare, or in a code fence."""

import json
import re
from contextlib import suppress

from pytest_evals.scoring.score import ScorerError
from pytest_evals.scoring.values import Data, as_data


class NotJSON(ValueError):
    """The text holds no single JSON value."""


class FieldText(str):
    """Text that was a field of a structure. There `"12.5"` is a string, and no number in JSON."""


def parse_json(text: str) -> Data:
    """The whole text, or else its only fenced block, as plain data."""
    try:
        return parse_bare_json(text)
    except NotJSON:
        block = _only_fenced_block(text)
        if block is None:
            raise
    return parse_bare_json(block)


def parse_bare_json(text: str) -> Data:
    try:
        return as_data(json.loads(text, parse_constant=_refuse, object_pairs_hook=_object))
    except (ValueError, RecursionError, ScorerError) as error:
        raise NotJSON(str(error)) from None


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _object(pairs: list[tuple[str, Data]]) -> dict[str, Data]:
    members: dict[str, Data] = {}
    for key, value in pairs:
        if key in members and members[key] != value:
            raise ValueError("a key has two different values")
        members[key] = value
    return members


def _only_fenced_block(text: str) -> str | None:
    """From the first fence to the last. With several blocks, that is no JSON."""
    start, end = text.find("```"), text.rfind("```")
    if end < start + 3:
        return None
    return re.sub(r"\A(?i:json[c5]?|[a-z]+(?=\s+[\[{]))", "", text[start:end].strip("`"))


def json_or_text(value: object) -> Data:
    """Plain data, with JSON text parsed. Other text stays as it is."""
    data = as_data(value)
    if isinstance(data, str):
        with suppress(NotJSON):
            parsed = parse_json(data)
            # A field may still hold a whole structure as text, as a tool call's arguments do.
            if not isinstance(value, FieldText) or isinstance(parsed, dict | list):
                return parsed
    return data
