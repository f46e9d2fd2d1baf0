"""openai-agents agents and their results."""

from functools import cache
from typing import Any

from pytest_evals.agents.recording import watching
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.sdks.openai import add_turn
from pytest_evals.agents.shapes import field, has, tag
from pytest_evals.agents.target import Target, labelled, require_prompt
from pytest_evals.agents.trace import Trace
from pytest_evals.agents.usage import read_usage, total_usage

# The SDK swallows a tool's exception and tells the model this.
_TOOL_FAILED = "An error occurred while running the tool"


def target(agent: Any) -> Target | None:
    if isinstance(agent, type) or has(agent, "run"):
        return None
    if not has(agent, "handoffs", "instructions", "tools"):
        return None

    async def call(input: Any) -> Any:
        from agents import Runner

        require_prompt(input)
        hooks = _hooks_class()()
        with watching(hooks.so_far):
            return await Runner.run(agent, input, hooks=hooks)

    model = tag(agent, "model") or tag(field(agent, "model"), "model")
    return Target(call, True, labelled("openai-agents agent", field(agent, "name"), model))


def read(result: Any) -> AgentRun | None:
    if not has(result, "final_output", "new_items", "raw_responses"):
        return None
    outputs = [
        (field(item.raw_item, "call_id"), getattr(item, "output", field(item.raw_item, "output")))
        for item in result.new_items
        if item.type in ("tool_call_output_item", "handoff_output_item")
    ]
    error = None
    if field(result, "interruptions"):
        error = "The agent stopped to wait for the approval of a tool."
    elif field(result, "is_complete") is False:
        error = "The streamed run has not finished: read stream_events() to its end first."
    usage = read_usage(result.context_wrapper.usage)
    return _follow(result.raw_responses, outputs).run(result.final_output, usage, error)


def _follow(responses: list[Any], outputs: list[tuple[object, object]]) -> Trace:
    trace = Trace()
    for response in responses:
        add_turn(trace, response.output)
    for call_id, output in outputs:
        failed = isinstance(output, str) and output.startswith(_TOOL_FAILED)
        trace.result(call_id, output, failed=failed)
    return trace


@cache
def _hooks_class() -> Any:
    from agents import RunHooks

    class Progress(RunHooks[Any]):
        def __init__(self) -> None:
            self.responses: list[Any] = []
            self.outputs: list[tuple[object, object]] = []

        async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
            self.responses.append(response)

        async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
            self.outputs.append((field(context, "tool_call_id"), result))

        def so_far(self) -> AgentRun:
            usage = total_usage(response.usage for response in self.responses)
            return _follow(self.responses, self.outputs).run(None, usage)

    return Progress
