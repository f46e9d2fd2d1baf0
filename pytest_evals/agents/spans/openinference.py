"""OpenInference's vocabulary, which spreads each list over numbered attributes."""

from contextlib import suppress
from typing import Any

from pytest_evals.agents.results import UnreadableResult, read_response
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.sdks.stops import stop_error
from pytest_evals.agents.shapes import field, listed, response_id, tag
from pytest_evals.agents.spans.operation import (
    Attributes,
    Operation,
    ToolCall,
    document,
    structured,
    tool_call,
)
from pytest_evals.agents.steps import decoded, last_reply
from pytest_evals.agents.usage import read_usage

_HIDDEN = "__REDACTED__"


def read(attributes: Attributes, has_dropped: bool) -> Operation | None:
    """`has_dropped` says that the span was over its limit, so that any list may lack a part."""
    if (kind := attributes.get("openinference.span.kind")) is None:
        return None
    shown = {name: value for name, value in attributes.items() if value != _HIDDEN}
    if kind == "LLM":
        return _model_call(shown, has_dropped)
    if kind == "TOOL":
        return _tool_run(shown)
    if kind == "RETRIEVER":
        return _retrieval(shown, has_dropped)
    return Operation("agent" if kind in ("AGENT", "CHAIN") else "other")


def _model_call(attributes: Attributes, has_dropped: bool) -> Operation:
    counts = tuple(attributes.get(f"llm.token_count.{name}") for name in ("prompt", "completion"))
    call = Operation("model", usage=read_usage(counts))
    replies = _items(attributes, "llm.output_messages")
    asked = [one for reply in replies for one in _tool_calls(reply)]
    if not has_dropped:
        call.results = _latest_results(_items(attributes, "llm.input_messages"))
    if replies and not has_dropped:
        call.text, call.calls = "".join(map(_text, replies)), asked
    call.stop_reason = attributes.get("llm.finish_reason")
    call.cut_off = stop_error(call.stop_reason, call.text or "")
    # The provider's own response is one attribute, so it is whole where the lists are not.
    response, call.id = _response(structured(attributes.get("output.value")))
    if (run := _run_of(response)) is not None:
        call.usage, call.cut_off = call.usage or run.usage, run.error or call.cut_off
        call.text, call.calls = last_reply(run.steps), _with_ids(run, asked)
    return call


def _response(output: object) -> tuple[object, str | None]:
    """The response and its id. LangChain's is a message, inside a list of lists."""
    match listed(output, "generations"):
        case [[{"message": message}, *_], *_]:
            fields = field(message, "kwargs")
            return message, tag(field(fields, "response_metadata"), "id") or tag(fields, "id")
    return output, response_id(output)


def _run_of(response: object) -> AgentRun | None:
    with suppress(UnreadableResult):
        if (run := read_response(response)) is not None and run.is_response:
            return run
    return None


def _with_ids(run: AgentRun, asked: list[ToolCall]) -> list[ToolCall]:
    ids: dict[str, list[str | None]] = {}
    for call in reversed(asked):
        ids.setdefault(call.step["name"], []).append(call.id)
    steps = [step for step in run.steps if step["type"] == "tool"]
    return [ToolCall((ids.get(step["name"]) or [None]).pop(), step) for step in steps]


def _tool_calls(message: Attributes) -> list[ToolCall]:
    return [
        tool_call(
            call.get("tool_call.id"),
            call.get("tool_call.function.name"),
            call.get("tool_call.function.arguments"),
        )
        for call in _items(message, "message.tool_calls")
    ]


def _text(message: Attributes) -> str:
    parts = _items(message, "message.contents")
    texts = [
        str(part.get("message_content.text", ""))
        for part in parts
        if part.get("message_content.type", "text") == "text"
    ]
    return str(message.get("message.content") or "".join(texts))


def _latest_results(messages: list[dict[str, Any]]) -> list[tuple[str | None, object]] | None:
    results: list[tuple[str | None, object]] = []
    for message in messages:
        if message.get("message.role") == "assistant":
            results = []
        elif "message.tool_call_id" in message:
            results.append((message["message.tool_call_id"], _text(message) or None))
    return results or None


def _tool_run(attributes: Attributes) -> Operation:
    run = Operation("tool", str(attributes.get("tool.name", "")), id=attributes.get("tool.id"))
    run.arguments = decoded(attributes.get("input.value"))
    run.result = attributes.get("output.value")
    match structured(run.result):
        case {"type": "tool", "data": {"content": content} as message}:  # It is LangChain's.
            run.id, run.result = message.get("tool_call_id"), content
            if message.get("status") == "error":
                run.failure = str(content)
    return run


def _retrieval(attributes: Attributes, has_dropped: bool) -> Operation:
    retrieval = Operation("retrieval", query=attributes.get("input.value"))
    items = _items(attributes, "retrieval.documents")
    whole = field(structured(attributes.get("output.value")), "documents")
    if items and not has_dropped:
        whole = [
            {name.removeprefix("document."): value for name, value in one.items()} for one in items
        ]
    if isinstance(whole, list):
        retrieval.documents = list(map(_document, whole))
    return retrieval


def _document(fields: object) -> dict[str, str]:
    # Vector stores make up ids, so one in the metadata is the one that a reference can name.
    own_id = field(structured(field(fields, "metadata")), "id")
    text = tag(fields, "content") or tag(fields, "page_content")
    return document(field(fields, "id") if own_id is None else own_id, text)


def _items(attributes: Attributes, name: str) -> list[dict[str, Any]]:
    """The list whose attributes are `name.0.key`, `name.1.key` and so on."""
    items: dict[int, dict[str, Any]] = {}
    prefix = f"{name}."
    for full_name, value in attributes.items():
        if full_name.startswith(prefix):
            number, _, key = full_name.removeprefix(prefix).partition(".")
            if number.isdecimal():
                items.setdefault(int(number), {})[key] = value
    return [items[number] for number in sorted(items)]
