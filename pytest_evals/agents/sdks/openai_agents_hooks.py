"""Follow every run of openai-agents within a case, guardrails' and sub-agents' runs included.

The SDK has no hook for all runs but its tracing, which may be off, so `install` wraps its runner.
This file imports the SDK, so it is loaded only once the SDK is.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from agents import OpenAIChatCompletionsModel, RunHooks
from agents.lifecycle import RunHooksBase
from agents.run import AgentRunner
from agents.tracing.processors import default_processor

from pytest_evals.agents.observers import Method, current_observer, current_observers, wrap
from pytest_evals.agents.replies import reply_of
from pytest_evals.agents.sdks import openai
from pytest_evals.agents.sdks.blocks import add_turn
from pytest_evals.agents.sdks.openai_agents import AgentsObserver, add_output
from pytest_evals.agents.shapes import field
from pytest_evals.agents.steps import decoded
from pytest_evals.agents.timing import Timer, inside
from pytest_evals.agents.trace import Trace

_current_run: ContextVar["_RunFollower | None"] = ContextVar("evals_agents_run", default=None)


class _RunFollower(RunHooks[Any]):
    """The hooks of one run. They report to the observer, and pass each event to the user's."""

    def __init__(self, observer: AgentsObserver, users_hooks: object) -> None:
        self._observer = observer
        self._is_nested = _current_run.get() is not None
        self._trace = Trace()
        # The error of the chat completion that the next response is made from.
        self.completion_error: str | None = None
        # The timer of the model call that is under way. A run makes one at a time.
        self._model_timer = Timer()
        # The timer of each tool that is running, by the identity of its call's context.
        self.tool_timers: dict[int, Timer] = {}
        for name in dir(RunHooksBase):
            if users_hooks is not None and name.startswith("on_"):
                hooks = [getattr(self, name), getattr(users_hooks, name)]
                # In this order, the time that the user's hooks take is no part of a step's.
                if name.endswith("_start"):
                    hooks.reverse()
                setattr(self, name, _in_sequence(*hooks))

    async def on_llm_start(self, *_: object, **__: object) -> None:
        self._model_timer = Timer()
        self._model_timer.start({}, self._observer.began)

    async def on_llm_end(self, context: Any, agent: object, response: Any) -> None:
        timer, self._model_timer = self._model_timer, Timer()
        timer.stop()
        observer, start = self._observer, len(self._trace.steps)
        shown_error = add_turn(self._trace, response.output)
        error = self.completion_error or shown_error
        turn, *calls = self._trace.steps[start:]
        turn.update(timer.step or {})
        observer.usages.append(response.usage)
        observer.seen_replies.append(reply_of(turn["content"], self._trace.answer, error=error))
        if not self._is_nested:
            observer.steps.append(turn)
            observer.totals[id(context.usage)] = context.usage
        observer.steps += calls
        self.completion_error = None

    async def on_tool_start(self, context: object, agent: object, tool: object) -> None:
        # The SDK does not say which call a shell or a computer is running, so those get no times.
        if (call_id := field(context, "tool_call_id")) is None:
            return
        calls = [step for step in self._trace.waiting(call_id) if "start" not in step]
        arguments = decoded(field(context, "tool_arguments") or {})
        started = (field(context, "tool_name"), arguments)
        if len(calls) > 1:  # Some servers give every call the same id.
            calls = [step for step in calls if (step["name"], step.get("arguments")) == started]
        if calls:
            timer = self.tool_timers[id(context)] = Timer()
            timer.start(calls[0], self._observer.began)

    async def on_tool_end(
        self, context: object, agent: object, tool: object, result: object
    ) -> None:
        if (timer := self.tool_timers.pop(id(context), None)) is not None:
            timer.stop()
        add_output(self._trace, field(context, "tool_call_id"), result)


def install() -> None:
    """Wrap the SDK, once in a process. Outside a case, each wrapper only passes its call on."""
    wrap(AgentRunner, "run", _followed)
    wrap(AgentRunner, "run_streamed", _followed_stream)
    wrap(OpenAIChatCompletionsModel, "_fetch_response", _noting_finish_reason)
    tool_execution = sys.modules.get("agents.run_internal.tool_execution")
    wrap(tool_execution, "_invoke_function_tool_with_metadata", _inside_its_timer)
    for event in ("on_trace_start", "on_span_end"):
        wrap(default_processor(), event, _not_during_a_case)


def _followed(run: Method) -> Method:
    async def followed(*arguments: object, **options: object) -> object:
        with _following(options):
            return await run(*arguments, **options)

    return followed


def _followed_stream(run_streamed: Method) -> Method:
    def followed(*arguments: object, **options: object) -> object:
        # The call starts a task, which keeps a copy of the context as it is in this block.
        with _following(options):
            return run_streamed(*arguments, **options)

    return followed


@contextmanager
def _following(options: dict[str, object]) -> Iterator[None]:
    """Put our hooks in a run's options. Hooks of a wrong type are left for the SDK to refuse."""
    observer, hooks = current_observer(AgentsObserver), options.get("hooks")
    if observer is None or not (hooks is None or isinstance(hooks, RunHooksBase)):
        yield
        return
    options["hooks"] = follower = _RunFollower(observer, hooks)
    token = _current_run.set(follower)
    try:
        yield
    finally:
        _current_run.reset(token)


def _inside_its_timer(invoke: Method) -> Method:
    """Each hook runs in a task of its own, so none can tell a tool's code which step it is in."""

    async def invoke_inside(*arguments: object, **options: object) -> object:
        follower = _current_run.get()
        timer = follower.tool_timers.pop(id(options.get("context")), None) if follower else None
        if timer is None:
            return await invoke(*arguments, **options)
        with inside(timer):
            return await invoke(*arguments, **options)

    return invoke_inside


def _noting_finish_reason(fetch: Method) -> Method:
    """The SDK drops a chat completion's finish reason, and takes a part for the whole answer."""

    async def noting(*arguments: object, **options: object) -> object:
        completion = await fetch(*arguments, **options)
        if (follower := _current_run.get()) is not None and (run := openai.read(completion)):
            follower.completion_error = run.error
        return completion

    return noting


def _not_during_a_case(upload: Method) -> Method:
    """By default the SDK sends each prompt and reply to OpenAI, whoever serves the model."""

    def upload_if_wanted(item: object) -> None:
        is_wanted = os.environ.get("OPENAI_AGENTS_DISABLE_TRACING", "").lower() in ("0", "false")
        if is_wanted or current_observers.get() is None:
            upload(item)

    return upload_if_wanted


def _in_sequence(*hooks: Method) -> Method:
    async def call_each(*arguments: object, **options: object) -> None:
        for hook in hooks:
            await hook(*arguments, **options)

    return call_each
