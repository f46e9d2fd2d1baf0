"""What a span tells, in the same form for both vocabularies."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec

from pytest_evals.agents.steps import decoded
from pytest_evals.store.records import Step, Usage

Attributes: TypeAlias = Mapping[str, Any]
# "agent" runs models and tools. "other" is any further kind in a vocabulary, such as an embedding.
# "plain" is a span in neither vocabulary, such as a server's.
Kind: TypeAlias = Literal["model", "tool", "retrieval", "agent", "other", "plain"]
WORK: tuple[Kind, ...] = ("model", "tool", "retrieval")


class ToolCall(NamedTuple):
    id: str | None
    step: Step


class Operation(msgspec.Struct, eq=False):
    """One span, or several that show the same work. None stands for what they do not tell."""

    kind: Kind
    #: The name of the span or, for a tool, of the tool.
    name: str = ""
    span: str = ""
    parent: str | None = None
    #: The instrumentations that reported it.
    scopes: frozenset[str] = frozenset()
    #: In seconds from the start of the target's call. An open span ends at infinity.
    start: float = 0.0
    end: float = 0.0
    #: Whether the span was made only after the work had ended.
    is_backdated: bool = False
    #: Whether the span was over its limit of attributes, and dropped some.
    has_dropped: bool = False
    #: Why it raised.
    failure: str | None = None
    #: The id of a model's response, or of a tool call.
    id: str | None = None

    usage: Usage | None = None
    #: How many of the input tokens were read from a cache or written to one.
    cached_tokens: int | None = None
    text: str | None = None
    #: The tool calls that the model asked for.
    calls: list[ToolCall] | None = None
    #: The results that the model was given since its last turn, each with the id of its call.
    results: list[tuple[str | None, object]] | None = None
    stop_reason: str | None = None
    #: The error of a reply that did not finish.
    cut_off: str | None = None

    arguments: object = None
    result: object = None

    query: str | None = None
    documents: list[dict[str, str]] | None = None


def tool_call(call_id: str | None, name: object, arguments: object) -> ToolCall:
    step: Step = {"type": "tool", "name": str(name or "unnamed")}
    if arguments is not None:
        step["arguments"] = decoded(arguments or {})
    return ToolCall(call_id, step)


def document(document_id: object, text: object) -> dict[str, str]:
    fields = {"id": document_id, "text": text}
    return {key: str(value) for key, value in fields.items() if value is not None}


def structured(value: object) -> Any:
    """An attribute's data, which may be written as JSON. None if a length limit has cut that."""
    if not isinstance(value, str):
        return value
    try:
        return msgspec.json.decode(value)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
