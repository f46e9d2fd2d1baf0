"""The form in which every rule of the gate gives its answer."""

from collections.abc import Sequence
from typing import NamedTuple

_IDS_NAMED = 3


class Check(NamedTuple):
    """Whether one rule is met, and a sentence that says why or why not."""

    met: bool
    sentence: str


def count_of_cases(count: int) -> str:
    return "1 case" if count == 1 else f"{count:,} cases"


def some_ids(ids: Sequence[str]) -> str:
    """The first few ids, each cut to fit in a sentence."""
    named = [text if len(text) <= 40 else f"{text[:37]}..." for text in ids[:_IDS_NAMED]]
    if len(ids) > _IDS_NAMED:
        named.append("...")
    return ", ".join(named)
