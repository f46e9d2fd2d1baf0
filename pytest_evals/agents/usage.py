"""Token counts, from whatever form they are reported in."""

from collections.abc import Iterable, Mapping

from pytest_evals.agents.shapes import field, listed, tag
from pytest_evals.store.records import Usage

# Anthropic and Bedrock leave these out of the input tokens; the others count them in.
_CACHED = (
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "cacheReadInputTokens",
    "cacheWriteInputTokens",
)


def read_usage(reported: object) -> Usage | None:
    """None where the counts are unknown, which SDKs report as two zeros."""
    if reported is None or isinstance(reported, Usage):
        return reported
    if type(reported) is tuple and len(reported) == 2:
        reported = {"input_tokens": reported[0], "output_tokens": reported[1]}
    elif isinstance(reported, Mapping):
        reported = dict(reported)
    usage = _plain_usage(reported) or _gemini_usage(reported)
    if iterations := listed(reported, "iterations"):
        usage = _with_iterations(usage, iterations)
    if usage == Usage(0, 0):
        return None
    return usage


def total_usage(turns: Iterable[object]) -> Usage | None:
    """The sum over model turns. One unknown turn makes it unknown, as a part would mislead."""
    total = None
    for turn in turns:
        if (usage := read_usage(turn)) is None:
            return None
        total = usage if total is None else total + usage
    return total


def _plain_usage(reported: object) -> Usage | None:
    read = _count(reported, "input_tokens", "prompt_tokens", "inputTokens", "prompt_eval_count")
    written = _count(reported, "output_tokens", "completion_tokens", "outputTokens", "eval_count")
    if read is None or written is None:
        return None
    if _count(reported, "prompt_tokens") is None:
        read += sum(_count(reported, name) or 0 for name in _CACHED)
    return Usage(read, written)


def _gemini_usage(reported: object) -> Usage | None:
    """Gemini counts thinking and hosted tools' results apart, and leaves out a count of zero."""
    prompt = _count(reported, "prompt_token_count", "promptTokenCount")
    if prompt is None:
        return None
    results = _count(reported, "tool_use_prompt_token_count", "toolUsePromptTokenCount") or 0
    reply = _count(reported, "candidates_token_count", "candidatesTokenCount") or 0
    thinking = _count(reported, "thoughts_token_count", "thoughtsTokenCount") or 0
    return Usage(prompt + results, reply + thinking)


def _with_iterations(usage: Usage | None, iterations: list[object]) -> Usage | None:
    """Anthropic's own totals leave out compaction and advisors, which only this list shows."""
    parts = [_plain_usage(iteration) for iteration in iterations]
    if not any(tag(one, "type") in ("message", "fallback_message") for one in iterations):
        parts.append(usage)
    return total_usage(parts)


def _count(reported: object, *names: str) -> int | None:
    for name in names:
        count = field(reported, name)
        if hasattr(count, "__index__") or (isinstance(count, float) and count.is_integer()):
            return int(count) if count >= 0 else None
    return None
