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
    named = [
        case_id if len(case_id) <= 40 else f"{case_id[:37]}..." for case_id in ids[:_IDS_NAMED]
    ]
    return ", ".join(named + ["..."] * (len(ids) > _IDS_NAMED))
