"""The responses of Ollama's `chat` and `generate`, as objects or as their JSON."""

from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.sdks.conversation import read_message
from pytest_evals.agents.shapes import declares, field, tag

MODULES = ("ollama",)
# Ollama sends these in every response and in every chunk of a stream.
_ALWAYS_SENT = ("model", "created_at", "done")


def read(value: object) -> AgentRun | None:
    if not all(declares(value, name) for name in _ALWAYS_SENT):
        return None
    message = field(value, "message")
    if declares(value, "response"):
        message = {"content": tag(value, "response")}
    elif tag(message, "role") != "assistant":
        return None
    reason = "not done" if field(value, "done") is False else field(value, "done_reason")
    return read_message(message, reason, usage=value)
