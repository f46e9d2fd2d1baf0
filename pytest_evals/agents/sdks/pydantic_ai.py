"""pydantic-ai agents, their results, and an observer for the delegates that a result leaves out.

The SDK has no hook for all runs but OpenTelemetry, so `install` wraps `Agent.iter`, which every
way of running an agent goes through. A response says when its request was sent and how long that
took. A tool's result says only when it ended, so the running of tools is wrapped too.
"""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial
from time import perf_counter, time
from typing import Any

from pytest_evals.agents.chat import Chat
from pytest_evals.agents.observers import Method, Observer, current_observer, watching, wrap
from pytest_evals.agents.replies import Reply, reply_of
from pytest_evals.agents.run import AgentRun, CutOff
from pytest_evals.agents.sdks.blocks import add_reply
from pytest_evals.agents.sdks.stops import cut_off, stop_error
from pytest_evals.agents.shapes import field, has, packages, tag
from pytest_evals.agents.steps import tool_names
from pytest_evals.agents.target import Target, labelled, require_prompt
from pytest_evals.agents.timing import Timer, inside, seconds
from pytest_evals.agents.trace import Trace
from pytest_evals.agents.usage import read_usage, total_usage
from pytest_evals.store.records import Step

FRAMEWORK = "pydantic-ai"
MODULES = ("pydantic_ai",)
_FINE = (None, "success")
_current_run: ContextVar["_Run | None"] = ContextVar("evals_agent_run", default=None)


def target(agent: Any) -> Target | None:
    if isinstance(agent, type) or "pydantic_ai" not in packages(agent) or not has(agent, "run"):
        return None

    def call(input: object, env: object = None) -> object:
        return _AgentChat(agent, env).send(input)

    model = tag(agent, "model") or field(agent.model, "model_name")
    name = labelled("pydantic-ai agent", agent.name, model)
    return Target(call, True, name, call, partial(_AgentChat, agent))


class _AgentChat(Chat):
    """Runs an agent on its own earlier messages, with the environment as its `deps`."""

    says_its_model_steps = True

    def __init__(self, agent: Any, env: object) -> None:
        self._agent = agent
        self._options: dict[str, object] = {} if env is None else {"deps": env}
        self._captured: list[Any] = []

    async def send(self, text: object) -> object:
        from pydantic_ai import UnexpectedModelBehavior, capture_run_messages

        require_prompt(text)
        with capture_run_messages() as self._captured, watching(lambda: _so_far(self._new())):
            try:
                # Left to itself, it names the agent after a variable of ours.
                return await self._agent.run(text, infer_name=False, **self._options)
            except UnexpectedModelBehavior:
                if (run := _refused_or_cut_off(self._new())) is None:
                    raise
                return run

    def keep(self, result: Any, reply: str) -> None:
        is_refusal = isinstance(result, AgentRun)
        self._options["message_history"] = self._captured if is_refusal else result.all_messages()

    def _new(self) -> list[Any]:
        """The captured messages of this turn. The agent may have shortened those before them."""
        history: Any = self._options.get("message_history", ())
        earlier_runs = {message.run_id for message in history}
        return [one for one in self._captured if field(one, "run_id") not in earlier_runs]


def read(result: Any) -> AgentRun | None:
    if not has(result, "output", "all_messages", "new_messages"):
        return None
    messages = result.new_messages()
    trace, output = _follow(messages), result.output
    # A method in earlier releases.
    usage = read_usage(result.usage if hasattr(result.usage, "input_tokens") else result.usage())
    if type(output).__name__ == "DeferredToolRequests":
        return trace.run("", usage, "The agent stopped to wait for a deferred tool.")
    if not (responses := _responses(messages)):
        return trace.run(output, usage)
    if error := _stop_error(responses[-1], trace.answer):
        return trace.run(trace.answer, usage, error)
    if isinstance(output, str) and _is_text_with_commentary(output, responses[-1]):
        output = trace.answer
    return trace.run(output, usage)


def _reply(response: object) -> Reply:
    trace = _follow([response])
    error = None if _refusal(response) else _stop_error(response, trace.answer)
    return reply_of(trace.steps[0]["content"], trace.answer, error=error)


def _so_far(messages: list[Any]) -> AgentRun:
    return _follow(messages).run(None, total_usage(one.usage for one in _responses(messages)))


def _refused_or_cut_off(messages: list[Any]) -> AgentRun | None:
    """The run of an agent that raised over its last reply; None if that reply was in order."""
    if not messages or messages[-1].kind != "response":
        return None
    run = _so_far(messages)
    if refusal := _refusal(messages[-1]):
        run.output, run.is_read = refusal, False
        return run
    run.output = _follow(messages).answer
    run.error = _stop_error(messages[-1], run.output)
    return run if run.error else None


def _refusal(response: object) -> str | None:
    """A refusal that comes with a finish reason holds the provider's words, and not the model's."""
    details = field(response, "provider_details")
    return None if tag(details, "finish_reason") else tag(details, "refusal")


def _responses(messages: list[Any]) -> list[Any]:
    return [message for message in messages if message.kind == "response"]


def _stop_error(response: object, text: str) -> CutOff | None:
    if (state := tag(response, "state")) not in (None, "complete"):
        return cut_off(str(state), text)
    # The provider's own reason is the more exact, and the only one if pydantic-ai does not know it.
    reason = tag(field(response, "provider_details"), "finish_reason")
    if reason == "refusal":
        return stop_error(reason, text)
    return stop_error(reason, text) or stop_error(tag(response, "finish_reason"), text)


def _is_text_with_commentary(output: str, response: object) -> bool:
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


def _follow(messages: list[Any], run: "_Run | None" = None) -> Trace:
    """The trace of these messages, with the times that `run` knows."""
    trace = Trace(FRAMEWORK)
    tool_times = {key: iter(times) for key, times in run.tool_times.copy().items()} if run else {}
    for message in messages:
        if message.kind == "response":
            add_reply(trace, _blocks(message))
            if run is not None:
                trace.steps[-1].update(run.times_of(message))
        for part in message.parts:
            if part.part_kind.endswith("tool-call") and not _carries_the_output(part):
                trace.call(part.tool_call_id, part.tool_name, part.args or {})
                if tool_times and (times := tool_times.get(_call_key(part))):
                    trace.steps[-1].update(next(times, {}))
            elif part.part_kind.endswith(("tool-return", "retry-prompt")):
                failed = part.part_kind == "retry-prompt" or tag(part, "outcome") not in _FINE
                trace.result(part.tool_call_id, part.content, failed=failed)
    return trace


def _call_key(call: Any) -> tuple[str, str, str]:
    """Some servers give every call the same id."""
    return call.tool_call_id, call.tool_name, repr(call.args)


def _carries_the_output(call: Any) -> bool:
    """Structured output arrives as a call of a tool that the user never wrote."""
    if hasattr(sys.modules.get("pydantic_ai.output"), "is_output_tool_part"):
        return tag(call, "tool_kind") == "output"
    # Earlier releases do not mark it, so its default name has to do.
    return bool(call.tool_name.startswith("final_result"))


class _Run:
    """One run of an agent, and the runs that its tools started."""

    def __init__(self, origin: float) -> None:
        # The reading of `perf_counter` from which steps count.
        self.origin = origin
        # When the run began, both in those terms and by the wall clock, which the SDK reads.
        self._start, self._wall_start = perf_counter() - origin, time()
        # The times of each tool call that has started, by `_call_key`.
        self.tool_times: dict[tuple[str, str, str], list[Step]] = {}
        # The "parent" of its turns, if it runs inside a tool.
        self._place = Timer().place()
        # None until the SDK has started the run.
        self.sdk_run: Any = None
        # Each delegate, with the number of steps that this run had when it started.
        self.delegates: list[tuple[int, _Run]] = []

    def own_steps(self) -> list[Step]:
        return _follow(self.sdk_run.new_messages(), self).steps

    def times_of(self, response: object) -> Step:
        """Earlier releases note no times, and a replayed response has those of another run."""
        sent, took = field(response, "request_timestamp"), field(response, "duration")
        if sent is None or took is None or sent.timestamp() < self._wall_start:
            return {}
        start = self._start + sent.timestamp() - self._wall_start
        return {"start": seconds(start), "duration": seconds(took.total_seconds())} | self._place

    def steps(self) -> list[Step]:
        """A delegate adds its tool calls, but its turns are not this agent's."""
        steps = self.own_steps()
        for position, delegate in reversed(self.delegates):
            steps[position:position] = [s for s in delegate.steps() if s["type"] == "tool"]
        return steps

    def responses(self) -> list[Any]:
        """The delegates' responses, and then this run's own."""
        own = _responses(self.sdk_run.new_messages())
        return [one for _, delegate in self.delegates for one in delegate.responses()] + own


class PydanticAIObserver(Observer):
    """Keeps the outermost runs of a case, and reads their messages only when it is asked."""

    framework = FRAMEWORK

    def __init__(self) -> None:
        self.runs: list[_Run] = []

    def so_far(self) -> AgentRun:
        steps = [step for run in self.runs for step in run.steps()]
        # Each response counts by itself, as a run's total may be shared with its delegates.
        usage = total_usage(one.usage for run in self.runs for one in run.responses())
        return AgentRun.exactly(None, tool_names(steps), steps, usage)

    def replies(self) -> list[Reply]:
        return [_reply(response) for run in self.runs for response in run.responses()]

    def counts_tokens(self, *, has_result: bool, are_tokens_recorded: bool) -> bool:
        is_lone_run = len(self.runs) == 1 and not self.runs[0].delegates
        # The result of a lone run has all its tokens, also those that a tool has added to it.
        return not are_tokens_recorded and not (is_lone_run and has_result)


def install() -> None:
    """Wrap the SDK, once in a process. Outside a case, the wrapper only passes its call on."""
    from pydantic_ai import Agent

    wrap(Agent, "iter", _followed)
    manager = getattr(sys.modules.get("pydantic_ai.tool_manager"), "ToolManager", None)
    wrap(manager, "execute_tool_call", _timed)


def _timed(execute: Method) -> Method:
    async def timed(manager: object, validated: Any, *rest: object, **options: object) -> object:
        timer = Timer()
        if (run := _current_run.get()) is not None:
            times: Step = {}
            timer.start(times, run.origin)
            run.tool_times.setdefault(_call_key(validated.call), []).append(times)
        with inside(timer):
            return await execute(manager, validated, *rest, **options)

    return timed


def _followed(start: Method) -> Method:
    def followed(*arguments: object, **options: object) -> object:
        manager = start(*arguments, **options)
        if (observer := current_observer(PydanticAIObserver)) is None:
            return manager
        return _following(manager, observer)

    return followed


@asynccontextmanager
async def _following(manager: Any, observer: PydanticAIObserver) -> AsyncIterator[object]:
    parent = _current_run.get()
    run = _Run(observer.began)
    # The SDK starts its tasks on entry, and they keep the context as it is by then.
    _current_run.set(run)
    try:
        async with manager as run.sdk_run:
            if parent is None or parent.sdk_run is None:
                observer.runs.append(run)
            else:
                parent.delegates.append((len(parent.own_steps()), run))
            yield run.sdk_run
    finally:
        # A stream may be closed in another context than it was opened in, where reset() raises.
        _current_run.set(parent)
