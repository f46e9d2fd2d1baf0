"""pydantic-ai agents and their results."""

from typing import Any

from pytest_evals.agents.recording import watching
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.shapes import field, has, packages, tag
from pytest_evals.agents.target import Target, labelled, require_prompt
from pytest_evals.agents.trace import Trace
from pytest_evals.agents.usage import read_usage, total_usage

MODULES = ("pydantic_ai",)
_FINE = (None, "success")


def target(agent: Any) -> Target | None:
    if isinstance(agent, type) or "pydantic_ai" not in packages(agent) or not has(agent, "run"):
        return None

    async def call(input: Any) -> Any:
        from pydantic_ai import capture_run_messages

        require_prompt(input)
        with capture_run_messages() as messages, watching(lambda: _so_far(messages)):
            # Left to itself, it names the agent after a variable of ours.
            return await agent.run(input, infer_name=False)

    model = tag(agent, "model") or field(agent.model, "model_name")
    return Target(call, True, labelled("pydantic-ai agent", agent.name, model))


def read(result: Any) -> AgentRun | None:
    if not has(result, "output", "all_messages", "new_messages"):
        return None
    trace = _follow(result.new_messages())
    # A method in earlier releases.
    usage = result.usage if hasattr(result.usage, "input_tokens") else result.usage()
    if type(result.output).__name__ == "DeferredToolRequests":
        return trace.run("", read_usage(usage), "The agent stopped to wait for a deferred tool.")
    return trace.run(result.output, read_usage(usage))


def _so_far(messages: list[Any]) -> AgentRun:
    turns = [message.usage for message in messages if message.kind == "response"]
    return _follow(messages).run(None, total_usage(turns))


def _follow(messages: list[Any]) -> Trace:
    trace = Trace()
    for message in messages:
        if message.kind == "response":
            trace.model("".join(p.content for p in message.parts if p.part_kind == "text"))
        for part in message.parts:
            if part.part_kind.endswith("tool-call") and not _carries_the_output(part):
                trace.call(part.tool_call_id, part.tool_name, part.args or {})
            elif part.part_kind.endswith(("tool-return", "retry-prompt")):
                failed = part.part_kind == "retry-prompt" or tag(part, "outcome") not in _FINE
                trace.result(part.tool_call_id, part.content, failed=failed)
    return trace


def _carries_the_output(call: Any) -> bool:
    """Structured output arrives as a call of a tool that the user never wrote."""
    return bool(tag(call, "tool_kind") == "output" or call.tool_name.startswith("final_result"))
