"""OpenTelemetry's own vocabulary, whose attributes start with `gen_ai.`."""

from typing import Any

from pytest_evals.agents.sdks.stops import stop_error
from pytest_evals.agents.shapes import field, listed, tag
from pytest_evals.agents.spans.operation import (
    Attributes,
    Kind,
    Operation,
    ToolCall,
    document,
    structured,
    tool_call,
)
from pytest_evals.agents.steps import decoded
from pytest_evals.agents.usage import read_usage
from pytest_evals.store.records import Usage

_KINDS: dict[str, Kind] = {
    "chat": "model",
    "text_completion": "model",
    "generate_content": "model",
    "execute_tool": "tool",
    "retrieval": "retrieval",
    "vector_db_retrieve": "retrieval",
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
    "embeddings": "other",
}


def read(attributes: Attributes) -> Operation | None:
    name, usage = attributes.get("gen_ai.operation.name"), _usage(attributes)
    kind = _KINDS.get(str(name))
    # Older instrumentations name no operation, or have a word of their own for a model call.
    if kind == "model" or (kind is None and usage is not None):
        return _model_call(attributes, usage)
    if kind == "tool":
        return _tool_run(attributes)
    if kind == "retrieval":
        return _retrieval(attributes)
    if name is None:
        return None
    return Operation(kind or "other", usage=usage if kind == "agent" else None)


def _usage(attributes: Attributes) -> Usage | None:
    def count(name: str, older_name: str) -> object:
        return attributes.get(f"gen_ai.usage.{name}", attributes.get(f"gen_ai.usage.{older_name}"))

    # Cached tokens are part of the input already.
    read = count("input_tokens", "prompt_tokens")
    return read_usage((read, count("output_tokens", "completion_tokens")))


def _model_call(attributes: Attributes, usage: Usage | None) -> Operation:
    call = Operation("model", id=attributes.get("gen_ai.response.id"), usage=usage)
    call.results = _latest_results(_list(attributes, "gen_ai.input.messages"))
    reasons = attributes.get("gen_ai.response.finish_reasons") or []
    if isinstance(reasons, str):
        reasons = structured(reasons) or [reasons]
    reasons = [attributes.get("anthropic.message.stop_reason"), *reasons]
    # Further messages are other samples of the same prompt.
    if replies := _list(attributes, "gen_ai.output.messages"):
        parts = listed(replies[0], "parts")
        texts = [tag(part, "content") for part in parts if tag(part, "type") in ("text", "refusal")]
        # With its content switched off, pydantic-ai still lists the parts.
        call.text = None if None in texts else "".join(filter(None, texts))
        call.calls = _tool_calls(parts, _output_tools(attributes))
        reasons.append(tag(replies[0], "finish_reason"))
    call.stop_reason = next(filter(None, reasons), None)
    call.cut_off = stop_error(call.stop_reason, call.text or "")
    return call


def _tool_calls(parts: list[Any], output_tools: set[str | None]) -> list[ToolCall]:
    calls = []
    for part in parts:
        kind, name = tag(part, "type"), tag(part, "name")
        if kind in ("tool_call", "server_tool_call") and name not in output_tools:
            calls.append(tool_call(tag(part, "id"), name, field(part, "arguments")))
    return calls


def _output_tools(attributes: Attributes) -> set[str | None]:
    """pydantic-ai names the tools that only carry structured output, and are not the user's."""
    parameters = structured(attributes.get("model_request_parameters"))
    return {tag(tool, "name") for tool in listed(parameters, "output_tools")}


def _latest_results(messages: list[Any]) -> list[tuple[str | None, object]] | None:
    results: list[tuple[str | None, object]] = []
    for message in messages:
        if tag(message, "role") == "assistant":
            results = []
        for part in listed(message, "parts"):
            if tag(part, "type") == "tool_call_response":
                results.append((tag(part, "id"), part.get("response", part.get("result"))))
    return results or None


def _tool_run(attributes: Attributes) -> Operation:
    arguments = decoded(attributes.get("gen_ai.tool.call.arguments"))
    result = attributes.get("gen_ai.tool.call.result")
    # Traceloop puts both in envelopes, with all else that LangChain's callbacks are given.
    if isinstance(arguments, dict) and arguments.keys() >= {"input_str", "inputs", "kwargs"}:
        arguments = arguments["inputs"] or decoded(arguments["input_str"])
        result = field(structured(result), "output")
        if field(result, "lc"):
            result = field(field(result, "kwargs"), "content")
    name, call_id = attributes.get("gen_ai.tool.name", ""), attributes.get("gen_ai.tool.call.id")
    return Operation("tool", str(name), id=call_id, arguments=arguments, result=result)


def _retrieval(attributes: Attributes) -> Operation:
    retrieval = Operation("retrieval", query=attributes.get("gen_ai.retrieval.query.text"))
    found = structured(attributes.get("gen_ai.retrieval.documents"))
    if isinstance(found, list):
        retrieval.documents = [
            document(field(one, "id"), tag(one, "content") or tag(one, "text")) for one in found
        ]
    return retrieval


def _list(attributes: Attributes, name: str) -> list[Any]:
    found = structured(attributes.get(name))
    return found if isinstance(found, list) else []
