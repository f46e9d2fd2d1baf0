"""Tell from a provider's stop reason whether a reply reached its end."""

import re

from pytest_evals.agents.run import CutOff
from pytest_evals.agents.shapes import field, tag
from pytest_evals.values.secrets import shortened

# The ways to finish are listed, since providers keep adding ways to fail. Servers that copy
# OpenAI's API have their own words for "stop", and LangChain repeats a word that is streamed twice.
_FINISHED = re.compile(
    "(stop|stop_sequence|end|end_turn|eos|eos_token|complete|completed|done|finished|normal"
    "|tool_call|tool_calls|tool_use|function_call|finish_reason_unspecified|unknown|null|none)*"
)
_EXPLANATIONS = {
    "was cut off at a token limit": (
        "length",
        "max_tokens",
        "max_output_tokens",
        "model_length",
        "model_context_window_exceeded",
    ),
    "was stopped by a filter": (
        "content_filter",
        "content_filtered",
        "guardrail_intervened",
        "safety",
        "recitation",
        "blocklist",
        "prohibited_content",
        "spii",
    ),
    "was paused": ("pause_turn", "compaction", "continuation"),
    "waits for the approval of a tool": ("mcp_approval_request",),
    "is a refusal with no text": ("refusal",),
}
_LONGEST_QUOTE = 200


def stop_error(reason: object, text: str) -> CutOff | None:
    """The error of a reply that stopped for this reason; None if it is whole, or none is given."""
    reason = getattr(reason, "value", reason)
    if not isinstance(reason, str) or _FINISHED.fullmatch(reason.lower()):
        return None
    if reason == "refusal" and text.strip():
        return None
    return cut_off(reason, text)


def incomplete(response: object, text: str) -> CutOff:
    """The error of an OpenAI Response whose status is "incomplete"."""
    if reason := tag(field(response, "incomplete_details"), "reason"):
        return cut_off(f"incomplete: {reason}", text)
    return cut_off("incomplete", text)


def cut_off(reason: str, text: str) -> CutOff:
    """The error of a reply that is known not to be whole. `text` is the part that arrived."""
    cause = reason.lower().removeprefix("incomplete: ")
    known = (words for words, reasons in _EXPLANATIONS.items() if cause in reasons)
    message = f"The reply {next(known, 'did not finish')} ({reason})."
    if text.strip():
        message += f" It reads: {shortened(text, _LONGEST_QUOTE)}"
    return CutOff(message)
