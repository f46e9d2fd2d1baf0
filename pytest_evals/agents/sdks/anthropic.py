"""Anthropic's messages, as objects or as their JSON."""

from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.sdks.conversation import is_whole_response, read_message
from pytest_evals.agents.shapes import field, tag

MODULES = ("anthropic",)


def read(value: object) -> AgentRun | None:
    if not is_whole_response(value) or tag(value, "stop_reason") is None:
        return None
    reason, usage = field(value, "stop_reason"), field(value, "usage")
    return read_message(value, reason, usage, field(value, "parsed_output"))
