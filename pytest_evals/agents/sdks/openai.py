"""OpenAI's chat completions and Responses, as objects or as their JSON."""

from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.sdks.conversation import add_item, follow, last_turn, text_of
from pytest_evals.agents.shapes import field, has, listed, tag
from pytest_evals.agents.target import cannot_run
from pytest_evals.agents.trace import Trace

MODULES = ("openai",)


def target(obj: object) -> None:
    if has(obj, "chat", "responses", "embeddings"):
        raise cannot_run(
            "An OpenAI client names no model, so it cannot be run",
            'client.responses.create(model="...", input=question)',
        )


def read(value: object) -> AgentRun | None:
    kind = tag(value, "object")
    if kind == "chat.completion":
        if not (choices := listed(value, "choices")):
            why = field(field(value, "error"), "message") or "The completion has no choices."
            return AgentRun("", usage=field(value, "usage"), error=why)
        return _from_message(field(choices[0], "message"), field(value, "usage"))
    if kind == "response" and isinstance(field(value, "output"), list):
        return _from_response(value)
    if has(value, "role", "content", "tool_calls") and tag(value, "role") == "assistant":
        return _from_message(value, None)
    return None


def add_turn(trace: Trace, items: list[object]) -> None:
    """One model turn, from the output items of a response."""
    said = [field(item, "content") for item in items if tag(item, "type") == "message"]
    trace.model(text_of(said))
    for item in items:
        add_item(trace, item)


def _from_message(message: object, usage: object) -> AgentRun:
    parts = ("content", "refusal", "tool_calls", "function_call")
    turn = {"role": "assistant"} | {name: field(message, name) for name in parts}
    return last_turn(follow([turn]), usage, field(message, "parsed"))


def _from_response(response: object) -> AgentRun:
    trace = Trace()
    add_turn(trace, field(response, "output"))
    error = tag(field(response, "error"), "message")
    if not error and (status := tag(response, "status")) not in (None, "completed", "incomplete"):
        error = f"The response has the status {status!r}."
    return last_turn(trace, field(response, "usage"), field(response, "output_parsed"), error)
