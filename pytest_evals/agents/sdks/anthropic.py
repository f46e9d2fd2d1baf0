"""Anthropic's messages, as objects or as their JSON."""

from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.sdks.conversation import is_whole_response, read_message
from pytest_evals.agents.shapes import field, has, packages, tag
from pytest_evals.agents.target import cannot_run

MODULES = ("anthropic",)


def target(obj: object) -> None:
    if has(obj, "messages") and "anthropic" in packages(obj):
        raise cannot_run(
            "An Anthropic client names no model, so it cannot be run",
            'client.messages.create(model="...", max_tokens=1024, '
            'messages=[{"role": "user", "content": question}])',
        )


def read(value: object) -> AgentRun | None:
    if not is_whole_response(value) or tag(value, "stop_reason") is None:
        return None
    reason, usage = field(value, "stop_reason"), field(value, "usage")
    return read_message(value, reason, usage, field(value, "parsed_output"))
