"""The responses of Ollama's `chat` and `generate`, as objects or as their JSON."""

from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.sdks.conversation import read_message
from pytest_evals.agents.shapes import declares, field, has, packages, tag
from pytest_evals.agents.target import cannot_run

MODULES = ("ollama",)
# A user's own record may have `done` and `response`, but not one of these as well.
_OWN_FIELDS = ("done_reason", "eval_count", "total_duration")


def target(obj: object) -> None:
    if has(obj, "chat", "generate") and "ollama" in packages(obj):
        raise cannot_run(
            "An Ollama client names no model, so it cannot be run",
            'client.chat(model="...", messages=[{"role": "user", "content": question}])',
        )


def read(value: object) -> AgentRun | None:
    if not declares(value, "done"):
        return None
    is_marked = any(declares(value, name) for name in _OWN_FIELDS)
    message = field(value, "message")
    if is_marked and declares(value, "response"):
        message = {"content": tag(value, "response")}
    elif tag(message, "role") != "assistant" or not (is_marked or tag(value, "model")):
        return None
    reason = "not done" if field(value, "done") is False else field(value, "done_reason")
    return read_message(message, reason, usage=value)
