"""Envelopes that come from an SDK but that no reader knows. Scored as data, they would mislead."""

from pytest_evals.agents.sdks.conversation import is_whole_response
from pytest_evals.agents.shapes import declares, field, listed, tag
from pytest_evals.agents.unreadable import UnreadableResult, how_to_unwrap

# A completion of theirs that has OpenAI's form is read before this is asked.
MODULES = (
    "azure.ai.inference",
    "claude_agent_sdk",
    "cohere",
    "google.ai.generativelanguage",
    "google.generativeai",
    "groq",
    "litellm",
    "mistralai",
    "strands",
    "together",
    "vertexai",
)


def read(value: object) -> None:
    if isinstance(value, dict) and (kind := _kind_of_envelope(value)):
        raise UnreadableResult(how_to_unwrap(value, kind))


def _kind_of_envelope(value: dict[object, object]) -> str | None:
    if declares(value.get("ResponseMetadata"), "HTTPStatusCode"):
        return "a response of boto3 other than that of converse()"
    if tag(value, "object") == "chat.completion.chunk":
        return "one chunk of a stream"
    if declares(value, "finish_reason") or declares(value, "finishReason"):
        is_choice = tag(value.get("message"), "role") == "assistant" and "index" in value
        if is_choice or tag(value.get("content"), "role") == "model":
            return "one choice of a response"
    if is_whole_response(value):
        return "a message that has not ended"
    if tag(value, "kind") == "response" and any(
        field(part, "part_kind") for part in listed(value, "parts")
    ):
        return "a message of pydantic-ai"
    return None
