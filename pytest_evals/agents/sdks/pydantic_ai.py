"""pydantic-ai agents and their results."""

import sys
from typing import Any

from pytest_evals.agents.recording import watching
from pytest_evals.agents.replies import Reply, reply_of
from pytest_evals.agents.run import AgentRun, CutOff
from pytest_evals.agents.sdks.blocks import add_reply
from pytest_evals.agents.sdks.stops import cut_off, stop_error
from pytest_evals.agents.shapes import field, has, packages, tag
from pytest_evals.agents.target import Target, labelled, require_prompt
from pytest_evals.agents.trace import Trace
from pytest_evals.agents.usage import read_usage, total_usage

FRAMEWORK = "pydantic-ai"
MODULES = ("pydantic_ai",)
_FINE = (None, "success")


def target(agent: Any) -> Target | None:
    if isinstance(agent, type) or "pydantic_ai" not in packages(agent) or not has(agent, "run"):
        return None

    async def call(input: Any) -> Any:
        from pydantic_ai import UnexpectedModelBehavior, capture_run_messages

        require_prompt(input)
        with capture_run_messages() as messages, watching(lambda: _so_far(messages)):
            try:
                # Left to itself, it names the agent after a variable of ours.
                return await agent.run(input, infer_name=False)
            except UnexpectedModelBehavior:
                if (run := _refused_or_cut_off(messages)) is None:
                    raise
                run.framework = FRAMEWORK
                return run

    model = tag(agent, "model") or field(agent.model, "model_name")
    return Target(call, True, labelled("pydantic-ai agent", agent.name, model))


def read(result: Any) -> AgentRun | None:
    if not has(result, "output", "all_messages", "new_messages"):
        return None
    run = _from_result(result)
    run.framework = FRAMEWORK
    return run


def _from_result(result: Any) -> AgentRun:
    messages = result.new_messages()
    trace, output = follow(messages), result.output
    # A method in earlier releases.
    usage = read_usage(result.usage if hasattr(result.usage, "input_tokens") else result.usage())
    if type(output).__name__ == "DeferredToolRequests":
        return trace.run("", usage, "The agent stopped to wait for a deferred tool.")
    if (response := _last_response(messages)) is None:
        return trace.run(output, usage)
    if error := _stop_error(response, trace.answer):
        return trace.run(trace.answer, usage, error)
    if isinstance(output, str) and _is_text_with_commentary(output, response):
        output = trace.answer
    return trace.run(output, usage)


def replies_in(messages: list[Any]) -> list[Reply]:
    replies = []
    for response in (message for message in messages if message.kind == "response"):
        trace = follow([response])
        error = None if _refusal(response) else _stop_error(response, trace.answer)
        replies.append(reply_of(trace.steps[0]["content"], trace.answer, error=error))
    return replies


def _so_far(messages: list[Any]) -> AgentRun:
    turns = [message.usage for message in messages if message.kind == "response"]
    return follow(messages).run(None, total_usage(turns))


def _refused_or_cut_off(messages: list[Any]) -> AgentRun | None:
    """The run of an agent that raised over its last reply; None if that reply was in order."""
    if not messages or messages[-1].kind != "response":
        return None
    run = _so_far(messages)
    if refusal := _refusal(messages[-1]):
        run.output, run.is_read = refusal, False
        return run
    run.output = follow(messages).answer
    run.error = _stop_error(messages[-1], run.output)
    return run if run.error else None


def _refusal(response: Any) -> str | None:
    """A refusal that comes with a finish reason holds the provider's words, and not the model's."""
    details = field(response, "provider_details")
    return None if tag(details, "finish_reason") else tag(details, "refusal")


def _last_response(messages: list[Any]) -> Any:
    return next((message for message in reversed(messages) if message.kind == "response"), None)


def _stop_error(response: Any, text: str) -> CutOff | None:
    if (state := tag(response, "state")) not in (None, "complete"):
        return cut_off(str(state), text)
    # The provider's own reason is the more exact, and the only one if pydantic-ai does not know it.
    reason = tag(field(response, "provider_details"), "finish_reason")
    if reason == "refusal":
        return stop_error(reason, text)
    return stop_error(reason, text) or stop_error(tag(response, "finish_reason"), text)


def _is_text_with_commentary(output: str, response: Any) -> bool:
    """pydantic-ai joins the texts that follow the last hosted tool, whatever their phase."""
    texts = [block for block in _blocks(response) if block["type"] == "text"]
    return any(
        block["phase"] == "commentary" and output == "".join(one["text"] for one in texts[start:])
        for at, block in enumerate(texts)
        for start in range(at + 1)
    )


def _blocks(response: Any) -> list[dict[str, Any]]:
    blocks = []
    for part in response.parts:
        if part.part_kind == "text":
            phase = tag(field(part, "provider_details"), "phase")
            blocks.append({"type": "text", "text": part.content, "phase": phase})
        elif part.part_kind == "builtin-tool-call":
            blocks.append({"type": "server_tool_use"})
    return blocks


def follow(messages: list[Any]) -> Trace:
    trace = Trace()
    for message in messages:
        if message.kind == "response":
            add_reply(trace, _blocks(message))
        for part in message.parts:
            if part.part_kind.endswith("tool-call") and not _carries_the_output(part):
                trace.call(part.tool_call_id, part.tool_name, part.args or {})
            elif part.part_kind.endswith(("tool-return", "retry-prompt")):
                failed = part.part_kind == "retry-prompt" or tag(part, "outcome") not in _FINE
                trace.result(part.tool_call_id, part.content, failed=failed)
    return trace


def _carries_the_output(call: Any) -> bool:
    """Structured output arrives as a call of a tool that the user never wrote."""
    if hasattr(sys.modules.get("pydantic_ai.output"), "is_output_tool_part"):
        return tag(call, "tool_kind") == "output"
    # Earlier releases do not mark it, so its default name has to do.
    return bool(call.tool_name.startswith("final_result"))
