"""Lists of chat messages, in the forms of OpenAI, Anthropic, Ollama and Bedrock."""

from collections.abc import Iterable, Sequence
from typing import TypeGuard

from pytest_evals.agents.reasoning import without_reasoning
from pytest_evals.agents.run import AgentRun, Conversation, CutOff
from pytest_evals.agents.sdks.blocks import (
    add_reply,
    add_tool_block,
    arguments_of,
    blocks_of,
    result_of,
    text_of,
    unfinished,
)
from pytest_evals.agents.sdks.stops import stop_error
from pytest_evals.agents.shapes import declares, field, listed, tag
from pytest_evals.agents.trace import Trace
from pytest_evals.agents.usage import read_usage
from pytest_evals.store.records import Message

_ROLES = frozenset({"system", "developer", "user", "assistant", "tool", "function"})
_BODIES = ("content", "tool_calls", "function_call", "refusal", "audio")


def read(value: object) -> AgentRun | None:
    if not is_conversation(value):
        return None
    trace = follow(value, turns=sum(map(is_question, value)))
    error = _unfinished_end(value, trace.answer)
    run = Conversation.exactly(trace.answer, trace.tools_used, trace.steps, error=error)
    run.earlier_steps = lambda: len(follow(value[: _last_question(value)]).steps)
    run.messages = _texts(value)
    return run


def _texts(items: Sequence[object]) -> list[Message]:
    """What the user and the assistant said. A reply that only calls tools says nothing."""
    messages: list[Message] = []
    for item in items:
        if is_question(item):
            messages.append({"role": "user", "content": text_of(field(item, "content"))})
        elif tag(item, "role") == "assistant" and (text := spoken_text(_reply_blocks(item))):
            messages.append({"role": "assistant", "content": text})
    return messages


def spoken_text(blocks: list[object]) -> str:
    """A reply's text, without any reasoning that leads it."""
    trace = Trace()
    add_reply(trace, blocks)
    return str(without_reasoning(AgentRun(trace.answer)).output)


def read_message(
    message: object, reason: object = None, usage: object = None, parsed: object = None
) -> AgentRun:
    """The run of one reply of a raw client, which stopped for `reason`."""
    turn = {"role": "assistant"} | {name: field(message, name) for name in _BODIES}
    trace = follow([turn])
    error = stop_error(reason, trace.answer) or unfinished(_reply_blocks(turn), trace.answer)
    return last_turn(trace, usage, parsed, error)


def last_turn(
    trace: Trace, usage: object, parsed: object = None, error: str | None = None
) -> AgentRun:
    """The run of one raw response.

    It may be the end of a hand-written tool loop, so having no tool call does not show that
    none was made.
    """
    output = trace.answer if parsed is None or error else parsed
    run = AgentRun.exactly(output, trace.tools_used or None, trace.steps, read_usage(usage), error)
    run.is_response = True
    return run


def follow(messages: Iterable[object], *, turns: int = 0) -> Trace:
    """If there are several `turns`, each step before the last of them is given its number."""
    trace = Trace()
    previous_role = None
    turn = 0
    for message in messages:
        role, steps_before = tag(message, "role"), len(trace.steps)
        if role == "assistant":
            earlier_answer = trace.answer
            add_reply(trace, _reply_blocks(message))
            if previous_role == role and tag(message, "phase") == "commentary":
                trace.answer = earlier_answer
            _add_chat_calls(trace, message)
        elif role in ("tool", "function"):
            trace.result(field(message, "tool_call_id"), result_of(field(message, "content")))
        elif role is None:
            add_tool_block(trace, message)
        for block in blocks_of(listed(message, "content")):
            add_tool_block(trace, block)
        previous_role = role
        if turns > 1:
            turn += is_question(message)
            trace.number_steps(steps_before, turn, turns)
    return trace


def spoken_or_refused(message: object) -> list[object]:
    """The blocks for what a chat message says outside its content."""
    if transcript := tag(field(message, "audio"), "transcript"):
        return [{"type": "text", "text": transcript}]
    refusal = tag(message, "refusal")
    # Some servers send an empty refusal with every message.
    if refusal or (refusal is not None and not listed(message, "tool_calls")):
        return [{"type": "refusal", "refusal": refusal}]
    return []


def _reply_blocks(message: object) -> list[object]:
    blocks = blocks_of(message)
    if not text_of(blocks):
        blocks += spoken_or_refused(message)
    return blocks


def is_whole_response(item: object) -> bool:
    """Anthropic's response has the form of a chat message, with its stop reason and tokens."""
    is_reply = tag(item, "type") == "message" and tag(item, "role") == "assistant"
    return is_reply and all(declares(item, name) for name in ("content", "stop_reason", "usage"))


def is_conversation(items: object) -> TypeGuard[Sequence[object]]:
    if not isinstance(items, list | tuple):
        return False
    if not any(tag(item, "role") == "assistant" or _is_call_item(item) for item in items):
        return False
    messages = [item for item in items if _is_message(item)]
    if messages and all(map(is_whole_response, messages)):
        return False  # These are separate calls, such as samples of one prompt.
    unknown = [item for item in items if not _is_message(item) and not _is_response_item(item)]
    # The Responses API keeps gaining kinds of item, so beside its own items any kind is allowed.
    if messages and any(map(_is_from_responses_api, items)):
        return all(tag(item, "type") or _is_reference(item) for item in unknown)
    return not unknown


def _is_from_responses_api(item: object) -> bool:
    if _is_response_item(item):
        return bool(tag(item, "call_id") or tag(item, "server_label"))
    return any(tag(one, "type") in ("output_text", "refusal") for one in listed(item, "content"))


def _is_message(item: object) -> bool:
    return tag(item, "role") in _ROLES and any(declares(item, name) for name in _BODIES)


def _is_reference(item: object) -> bool:
    return isinstance(item, dict) and item.keys() == {"id"}


def _is_response_item(item: object) -> bool:
    kind = tag(item, "type") or ""
    is_known = kind == "reasoning" or kind.startswith("mcp_") or kind.endswith("_call_output")
    return is_known or _is_call_item(item)


def _is_call_item(item: object) -> bool:
    kind = tag(item, "type") or ""
    # A user's own record may well be of the type "phone_call".
    hosted = ("_search_call", "interpreter_call", "generation_call", "mcp_call")
    local = ("function_call", "tool_call", "shell_call", "computer_call", "apply_patch_call")
    return kind.endswith((*hosted, *local, "mcp_approval_request"))


def _unfinished_end(items: Sequence[object], answer: str) -> CutOff | None:
    """Only the last reply counts, and only a request for approval that has had no response."""
    answered = [field(item, "approval_request_id") for item in items]
    blocks: list[object] = []
    reason = None
    for item in items[_last_question(items) :]:
        if tag(item, "role") == "assistant":
            requests = [one for one in blocks if tag(one, "type") == "mcp_approval_request"]
            blocks, reason = requests + _reply_blocks(item), tag(item, "stop_reason")
        elif tag(item, "role") is None and (tag(item, "id") or "") not in answered:
            blocks.append(item)
    return stop_error(reason, answer) or unfinished(blocks, answer)


def _last_question(messages: Sequence[object]) -> int:
    return max((at for at, item in enumerate(messages) if is_question(item)), default=0)


def is_question(item: object) -> bool:
    """Anthropic's tool results are the user's messages too."""
    kinds = (tag(block, "type") or "" for block in blocks_of(listed(item, "content")))
    return tag(item, "role") == "user" and not any(kind.endswith("tool_result") for kind in kinds)


def _add_chat_calls(trace: Trace, message: object) -> None:
    for call in listed(message, "tool_calls"):
        tool = field(call, "function") or field(call, "custom") or call
        trace.call(field(call, "id"), str(field(tool, "name")), arguments_of(tool))
    if older_form := field(message, "function_call"):
        trace.call(None, str(field(older_form, "name")), arguments_of(older_form))
