"""Token counts, from whatever form they are reported in."""

from collections.abc import Iterable, Mapping
from typing import Any

from pytest_evals.results.records import Usage

# Anthropic leaves these out of `input_tokens`; the others count them in.
_CACHED = ("cache_read_input_tokens", "cache_creation_input_tokens")


def read_usage(reported: object) -> Usage | None:
    """None where the counts are unknown, which SDKs report as two zeros."""
    if reported is None or isinstance(reported, Usage):
        return reported
    if type(reported) is tuple and len(reported) == 2:
        reported = {"input_tokens": reported[0], "output_tokens": reported[1]}
    read = _count(reported, "input_tokens", "prompt_tokens")
    written = _count(reported, "output_tokens", "completion_tokens")
    if read is None or written is None:
        return None
    if _count(reported, "prompt_tokens") is None:
        read += sum(_count(reported, name) or 0 for name in _CACHED)
    return Usage(read, written) if read or written else None


def total_usage(turns: Iterable[object]) -> Usage | None:
    """The sum over model turns. One unknown turn makes it unknown, as a part would mislead."""
    total = None
    for turn in turns:
        if (usage := read_usage(turn)) is None:
            return None
        total = usage if total is None else total + usage
    return total


def _count(reported: Any, *names: str) -> int | None:
    for name in names:
        keyed = isinstance(reported, Mapping)
        count: Any = reported.get(name) if keyed else getattr(reported, name, None)
        if hasattr(count, "__index__") or (isinstance(count, float) and count.is_integer()):
            return int(count) if count >= 0 else None
    return None
