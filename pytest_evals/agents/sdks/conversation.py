"""Lists of chat messages: OpenAI's form, Responses items and Anthropic's content blocks."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from pytest_evals.agents.run import AgentRun, Conversation
from pytest_evals.agents.shapes import field, has, listed, tag
from pytest_evals.agents.trace import Trace
from pytest_evals.agents.usage import read_usage

_ROLES = frozenset({"system", "developer", "user", "assistant", "tool", "function"})
_TEXT_KINDS = frozenset({"text", "input_text", "output_text", "refusal"})


def read(value: object) -> AgentRun | None:
    if not isinstance(value, list | tuple) or not all(map(_is_message, value)):
        return None
    if not any(tag(item, "role") == "assistant" or _is_call_item(item) for item in value):
        return None
    trace = follow(value)
    run = Conversation.exactly(trace.answer, trace.tools_used, trace.steps)
    run.earlier_steps = partial(_earlier_steps, value)
    return run


def _earlier_steps(messages: Sequence[object]) -> int:
    asked = max((at for at, item in enumerate(messages) if _is_question(item)), default=0)
    return len(follow(messages[:asked]).steps)


def _is_question(item: object) -> bool:
    """Anthropic's tool results are the user's messages too."""
    kinds = (tag(block, "type") or "" for block in listed(item, "content"))
    return tag(item, "role") == "user" and not any(kind.endswith("tool_result") for kind in kinds)


def last_turn(trace: Trace, usage: object, parsed: object = None, error: Any = None) -> AgentRun:
    """The run of one raw response.

    It may be the end of a hand-written tool loop, so having no tool call does not show that
    none was made.
    """
    output = trace.answer if parsed is None else parsed
    return AgentRun.exactly(output, trace.tools_used or None, trace.steps, read_usage(usage), error)


def follow(messages: Iterable[object]) -> Trace:
    trace = Trace()
    for message in messages:
        role, content = tag(message, "role"), field(message, "content")
        if role == "assistant":
            trace.model(text_of(content) or tag(message, "refusal") or "")
            _add_chat_calls(trace, message)
        elif role in ("tool", "function"):
            trace.result(field(message, "tool_call_id"), _result_of(content))
        elif role is None:
            add_item(trace, message)
        for block in listed(message, "content"):
            _add_block(trace, block)
    return trace


def add_item(trace: Trace, item: object) -> None:
    """A tool call, or its output, in the form of the Responses API."""
    kind, call_id = tag(item, "type") or "", field(item, "call_id") or field(item, "id")
    if kind.endswith("_call_output"):
        trace.result(call_id, _result_of(field(item, "output")))
    elif kind.endswith("_call"):
        # Hosted tools, such as web_search_call, have no name of their own.
        trace.call(call_id, tag(item, "name") or kind.removesuffix("_call"), _arguments_of(item))
        if (error := field(item, "error")) or field(item, "output") is not None:
            trace.result(call_id, error or field(item, "output"), failed=bool(error))


def text_of(content: object) -> str:
    """The text of a message, without its thinking, images or tool calls."""
    if isinstance(content, list | tuple):
        return "".join(map(text_of, content))
    if isinstance(content, str):
        return str(content)
    if tag(content, "type") in _TEXT_KINDS:
        return tag(content, "text") or tag(content, "refusal") or ""
    return ""


def _is_message(item: object) -> bool:
    kind = tag(item, "type") or ""
    if tag(item, "role") in _ROLES:
        names = ("content", "tool_calls", "function_call")
        return any(name in item if isinstance(item, dict) else has(item, name) for name in names)
    return kind == "reasoning" or kind.endswith("_call_output") or _is_call_item(item)


def _is_call_item(item: object) -> bool:
    kind = tag(item, "type") or ""
    # A user's own record may well be of the type "phone_call".
    hosted = kind.endswith(("_search_call", "interpreter_call", "generation_call", "mcp_call"))
    return hosted or (kind.endswith(("function_call", "tool_call", "shell_call", "computer_call")))


def _add_chat_calls(trace: Trace, message: object) -> None:
    for call in listed(message, "tool_calls"):
        tool = field(call, "function") or field(call, "custom") or call
        trace.call(field(call, "id"), str(field(tool, "name")), _arguments_of(tool))
    if older_form := field(message, "function_call"):
        trace.call(None, str(field(older_form, "name")), _arguments_of(older_form))


def _add_block(trace: Trace, block: object) -> None:
    kind = tag(block, "type") or ""
    if kind.endswith("tool_use"):
        trace.call(field(block, "id"), str(field(block, "name")), field(block, "input"))
    elif kind.endswith("tool_result"):
        content, failed = _result_of(field(block, "content")), bool(field(block, "is_error"))
        trace.result(field(block, "tool_use_id"), content, failed=failed)


def _arguments_of(call: object) -> object:
    found = (field(call, name) for name in ("arguments", "args", "input", "action"))
    return next((arguments for arguments in found if arguments is not None), None)


def _result_of(content: object) -> object:
    if isinstance(content, list) and all(tag(part, "type") in _TEXT_KINDS for part in content):
        return text_of(content)
    return content
