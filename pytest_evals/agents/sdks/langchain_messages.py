"""LangChain's messages and LangGraph's states, as objects or as their dumps."""

import re
from typing import Any

from pytest_evals.agents.reasoning import without_reasoning
from pytest_evals.agents.run import AgentRun, CutOff
from pytest_evals.agents.sdks.blocks import (
    add_reply,
    add_tool_block,
    blocks_of,
    is_client_call,
    text_of,
    unfinished,
)
from pytest_evals.agents.sdks.conversation import last_turn, spoken_or_refused, spoken_text
from pytest_evals.agents.sdks.stops import cut_off, incomplete, stop_error
from pytest_evals.agents.shapes import declares, field, has, listed, tag
from pytest_evals.agents.trace import Trace
from pytest_evals.agents.unreadable import UnreadableResult, how_to_unwrap
from pytest_evals.agents.usage import total_usage
from pytest_evals.store.records import Message

FRAMEWORK = "langchain"
MODULES = (
    "langchain_core.messages",
    "langchain_core.outputs",
    "langchain_core.prompt_values",
    "langgraph",
)
_PAUSED = "The graph stopped at an interrupt."
# What create_agent replies to the made-up tool call that carries a structured response.
_STRUCTURED = "Returning structured response"
# Each integration keeps its provider's own name for the stop reason.
_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
# What LangChain writes in the model's place when it gives up. Only the words mark these messages.
_GIVING_UP = re.compile(
    r"Sorry, need more steps to process this request\.$"
    r"|Model call limits exceeded: "
    r"|(Tool|'.+' tool) call limit reached: "
    r"|Model call failed after \d+ attempts? with "
)
# The same for the older AgentExecutor, which returns them as its "output".
_EXECUTOR_STOPS = (
    "Agent stopped due to iteration limit or time limit.",
    "Agent stopped due to max iterations.",
)


class ChatState(dict[str, object]):
    """A graph's state whose messages are plain dicts, and which would pass for plain data."""


def read(value: Any) -> AgentRun | None:
    if has(value, "value", "interrupts"):
        unwrapped = read(value.value) or AgentRun(value.value)
        if value.interrupts:
            unwrapped.error = _PAUSED
        return unwrapped
    if _is_reply(message := _unwrapped(value)):
        return _from_reply(message)
    if not isinstance(value, dict):
        return _from_messages(value)
    if value.keys() == {"raw", "parsed", "parsing_error"} and _is_reply(value["raw"]):
        return _from_raw_and_parsed(value)
    if (output := tag(value, "output")) in _EXECUTOR_STOPS:
        return AgentRun(output, error=f"LangChain gave up: {output}")
    return _from_state(value)


def is_message(value: object) -> bool:
    return all(declares(value, name) for name in ("type", "content", "response_metadata"))


def add_turn(trace: Trace, reply: object) -> str | None:
    """Add a model's turn and its calls. Return the error of a turn that is not a whole reply."""
    blocks = blocks_of(field(reply, "content"))
    extras = field(reply, "additional_kwargs")
    if not text_of(blocks):
        blocks += spoken_or_refused(extras)
    # In the oldest output format, OpenAI's hosted tools are kept beside the content.
    blocks = listed(extras, "tool_outputs") + blocks
    add_reply(trace, blocks)
    calls = listed(reply, "tool_calls") + listed(reply, "invalid_tool_calls")
    call_ids = [field(call, "id") for call in calls]
    for block in blocks:
        is_listed = tag(block, "type") == "invalid_tool_call" or is_client_call(block)
        if not is_listed and (tag(block, "call_id") or "") not in call_ids:
            add_tool_block(trace, block)
    for call in calls:
        trace.call(field(call, "id"), str(field(call, "name")), field(call, "args"))
    if not _came_from_a_model(reply) and _GIVING_UP.match(trace.answer):
        return f"LangChain gave up: {trace.answer}"
    metadata = field(reply, "response_metadata")
    if tag(reply, "type") == "AIMessageChunk" and _lacks_final_event(metadata):
        return cut_off("the stream ended before its final event", trace.answer)
    error = metadata_error(metadata, trace.answer)
    return error or unfinished(blocks, trace.answer)


def _lacks_final_event(metadata: object) -> bool:
    """The streams of these two providers always end by saying why."""
    has_reason = any(field(metadata, key) for key in (*_REASON_KEYS, "status"))
    return tag(metadata, "model_provider") in ("openai", "anthropic") and not has_reason


def metadata_error(metadata: object, text: str) -> CutOff | None:
    if tag(metadata, "status") == "incomplete":
        return incomplete(metadata, text)
    if tag(metadata, "status") in ("failed", "cancelled", "queued", "in_progress"):
        return cut_off(field(metadata, "status"), text)
    blocked = field(field(metadata, "prompt_feedback"), "block_reason")
    if blocked and "UNSPECIFIED" not in str(blocked):
        return CutOff(f"The prompt was blocked ({blocked}).")
    errors = (stop_error(field(metadata, key), text) for key in _REASON_KEYS)
    if error := next(filter(None, errors), None):
        return error
    normalized = tag(metadata, "normalized_finish_reason")
    return None if normalized == "other" else stop_error(normalized, text)


def output_tools(state: dict[str, object]) -> set[str]:
    """The names of the tools that create_agent made up to carry a structured response."""
    response, messages = state.get("structured_response"), listed(state, "messages")
    results = [message for message in messages if tag(message, "type") == "tool"]
    call_ids = [
        field(result, "tool_call_id")
        for result in results
        if text_of(field(result, "content")).startswith(_STRUCTURED)
    ]
    calls = [call for message in messages for call in listed(message, "tool_calls")]
    names = {str(field(call, "name")) for call in calls if field(call, "id") in call_ids}
    # The user may have reworded that reply. The tool is then known by its schema or its arguments.
    if has(response, "model_dump") or has(response, "__dataclass_fields__"):
        names.add(type(response).__name__)
    elif isinstance(response, dict) and calls and field(calls[-1], "args") == response:
        names.add(str(field(calls[-1], "name")))
    return names


def with_message_objects(state: Any) -> Any:
    """The state with its messages as LangChain's own objects, if they are chat messages at all."""
    messages = listed(state, "messages") if isinstance(state, dict) else []
    are_objects = all(has(one, "type", "content", "response_metadata") for one in messages)
    if are_objects or any(isinstance(one, str) for one in messages):
        return state
    from langchain_core.messages import convert_to_messages

    given = [one.model_dump() if has(one, "role", "model_dump") else one for one in messages]
    try:
        return state | {"messages": convert_to_messages(given)}
    except (ValueError, NotImplementedError):
        return state


def _from_reply(reply: object) -> AgentRun:
    trace = Trace()
    error = add_turn(trace, reply)
    run = last_turn(trace, field(reply, "usage_metadata"), error=error)
    run.is_response = _came_from_a_model(reply)
    if run.is_response:
        run.framework = FRAMEWORK
    return run


def _from_raw_and_parsed(result: dict[str, object]) -> AgentRun:
    """With `include_raw=True`, the message's tool call only carries the parsed value."""
    raw = without_reasoning(_from_reply(result["raw"]))
    steps = [step for step in raw.steps if step["type"] != "tool"]
    raw.output, raw.tools_used, raw.steps = result | {"raw": raw.output}, None, steps
    return raw


def _from_state(state: dict[str, Any]) -> AgentRun | None:
    is_chat = isinstance(state, ChatState) or any(map(is_message, listed(state, "messages")))
    run = None
    if is_chat:
        messages = state["messages"]
        if not all(map(is_message, messages)):
            messages = with_message_objects(state)["messages"]
        run = _from_messages(messages, output_tools(state))
    if run is not None:
        # A node may have run a sub-agent and kept only its answer. An observer can tell.
        run.tools_used = run.tools_used or None
        if state.get("structured_response") is not None and not run.error:
            run.output = state["structured_response"]
    if "__interrupt__" in state:
        run = run or AgentRun(None)
        run.error = _PAUSED
    if run is None and is_chat and len(state) == 1:
        # Scored as it is, the state would offer the question as the answer.
        return AgentRun(None, error="The graph ended with no AI message in its state.")
    return run


def _from_messages(given: object, made_up_tools: set[str] | None = None) -> AgentRun | None:
    if not isinstance(given, list) or not given or not is_message(_unwrapped(given[0])):
        return None
    messages = [_unwrapped(message) for message in given]
    if not all(map(is_message, messages)):
        return None
    kinds = [tag(message, "type") for message in messages]
    if len(kinds) > 1 and set(kinds) == {"AIMessageChunk"}:
        raise UnreadableResult(how_to_unwrap(iter(messages), "the chunks of a stream"))
    # Replies before the question that no model wrote are the history that the case came with.
    asked = max((at for at, kind in enumerate(kinds) if kind == "human"), default=0)
    own = [
        message
        for at, message in enumerate(messages)
        if at >= asked or _came_from_a_model(message) or not _is_reply(message)
    ]
    if not any(map(_is_reply, own)):
        return None
    run = _follow(own, made_up_tools or output_tools({"messages": own}))
    run.messages = _texts(messages)
    return run


def _texts(messages: list[object]) -> list[Message]:
    """What the user and the assistant said. A reply that only calls tools says nothing."""
    texts: list[Message] = []
    for message in messages:
        blocks = blocks_of(field(message, "content"))
        if tag(message, "type") == "human":
            texts.append({"role": "user", "content": text_of(blocks)})
        elif _is_reply(message) and (text := spoken_text(blocks)):
            texts.append({"role": "assistant", "content": text})
    return texts


def _follow(messages: list[object], made_up_tools: set[str]) -> AgentRun:
    trace, error = Trace(FRAMEWORK), None
    turn, turns = 0, sum(tag(message, "type") == "human" for message in messages)
    for message in messages:
        turn += tag(message, "type") == "human"
        if _is_reply(message):
            steps_before = len(trace.steps)
            error = add_turn(trace, message)
            trace.number_steps(steps_before, turn, turns)
        elif tag(message, "type") == "tool":
            failed = tag(message, "status") == "error"
            trace.result(field(message, "tool_call_id"), field(message, "content"), failed=failed)
    trace.steps = [step for step in trace.steps if step.get("name") not in made_up_tools]
    replies = filter(_came_from_a_model, messages)
    usage = total_usage(field(reply, "usage_metadata") for reply in replies)
    if tag(messages[-1], "type") == "tool":  # A tool may return directly.
        return trace.run(text_of(field(messages[-1], "content")), usage, error)
    return trace.run(trace.answer, usage, error)


def _unwrapped(value: object) -> object:
    """The fields of a message that `message_to_dict` or `dumpd` has wrapped; else the value."""
    if not isinstance(value, dict):
        return value
    if value.keys() == {"type", "data"} and is_message(value["data"]):
        return value["data"]
    fields = value.get("kwargs")
    if "lc" in value and "messages" in listed(value, "id") and isinstance(fields, dict):
        return {"response_metadata": {}} | fields
    return value


def _is_reply(value: object) -> bool:
    return is_message(value) and tag(value, "type") in ("ai", "AIMessageChunk")


def _came_from_a_model(message: object) -> bool:
    signs = (field(message, "response_metadata"), field(message, "usage_metadata"))
    return _is_reply(message) and any(signs)
