"""Read one of the SDK's spans as an `Operation`."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict

from pytest_evals.agents.spans import genai, openinference
from pytest_evals.agents.spans.documents import merge_documents
from pytest_evals.agents.spans.operation import Operation

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

# LangChain gives these to a reply that came with no id, so the client's span cannot have them.
_MADE_UP_IDS = ("lc_run-", "run-")
_CACHED_TOKENS = (
    *(f"gen_ai.usage.cache_{use}.input_tokens" for use in ("read", "write", "creation")),
    *(f"llm.token_count.prompt_details.cache_{use}" for use in ("read", "write")),
)


def read_span(span: "ReadableSpan", began: int = 0, made: int = 0) -> Operation:
    """`began` is when the target was called, and `made` when the span was, in nanoseconds."""
    # This comes first, as a span that ends meanwhile must not pass for whole.
    end = span.end_time
    operation = _from_attributes(span)
    operation.name = operation.name or span.name
    cached = [(span.attributes or {}).get(name) for name in _CACHED_TOKENS]
    operation.cached_tokens = sum(count for count in cached if isinstance(count, int)) or None
    operation.span = f"{span.context.span_id:016x}"
    operation.parent = f"{span.parent.span_id:016x}" if span.parent else None
    operation.scopes = frozenset([getattr(span.instrumentation_scope, "name", "")])
    operation.start = ((span.start_time or began) - began) / 1e9
    operation.end = math.inf if end is None else (end - began) / 1e9
    operation.is_backdated = _is_backdated(span.start_time, end, made)
    operation.has_dropped = span.dropped_attributes > 0
    if not span.status.is_ok:
        operation.failure = _failure(span)
    if not isinstance(operation.id, str) or operation.id.startswith(_MADE_UP_IDS):
        operation.id = None
    if operation.documents and not any(operation.documents):
        operation.documents = None
    return operation


def fill_in(operation: Operation, other: Operation) -> None:
    """Add to an operation what only another account of the same work tells."""
    operation.documents = merge_documents(operation.documents, other.documents)
    for name, value in asdict(other).items():
        if name not in ("parent", "failure") and getattr(operation, name) is None:
            setattr(operation, name, value)


def _from_attributes(span: "ReadableSpan") -> Operation:
    given = span.attributes or {}
    attributes = {name: _thawed(given.get(name)) for name in given}
    # A text as long as the limit was cut, and its start must not be compared as if it were whole.
    limit = getattr(getattr(span, "_limits", None), "max_span_attribute_length", None)
    if limit is not None:
        attributes = {
            name: value
            for name, value in attributes.items()
            if not (isinstance(value, str) and len(value) == limit)
        }
    operation = genai.read(attributes)
    other = openinference.read(attributes, has_dropped=span.dropped_attributes > 0)
    if operation is None or other is None:
        return operation or other or Operation("plain")
    # Some instrumentations write both vocabularies, of which only OpenInference states each kind.
    if operation.kind != other.kind:
        return other
    fill_in(operation, other)
    return operation


def _is_backdated(start: int | None, end: int | None, made: int) -> bool:
    return start is not None and end is not None and start < end < made


def _thawed(value: object) -> Any:
    """The SDK keeps lists as tuples, and may keep dicts as mappings of its own."""
    if isinstance(value, Mapping):
        return {key: _thawed(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_thawed(part) for part in value]
    return value


def _failure(span: "ReadableSpan") -> str:
    for event in reversed(span.events):
        if event.name == "exception" and (fields := event.attributes):
            kind = str(fields.get("exception.type", "Exception")).rpartition(".")[2]
            return f"{kind}: {fields.get('exception.message', '')!s}"
    return span.status.description or str((span.attributes or {}).get("error.type", "It failed."))
