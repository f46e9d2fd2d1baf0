"""Follow every run of pydantic-ai within a case, since a result leaves out its delegates' work.

The SDK has no hook for all runs but OpenTelemetry, so `install` wraps `Agent.iter`, which every
way of running an agent goes through. This file is loaded only once the SDK is.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

from pydantic_ai import Agent

from pytest_evals.agents.observers import Observer, wrap
from pytest_evals.agents.recording import current_observer
from pytest_evals.agents.replies import Reply
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.sdks.pydantic_ai import FRAMEWORK, follow, replies_in
from pytest_evals.agents.steps import tool_names
from pytest_evals.agents.usage import total_usage
from pytest_evals.store.records import Step

_current_run: ContextVar["_Run | None"] = ContextVar("pytest_evals_agent_run", default=None)


class _Run:
    """One run of an agent, and the runs that its tools started."""

    def __init__(self, sdk_run: Any) -> None:
        self.sdk_run = sdk_run
        # Each delegate, with the number of steps that this run had when it started.
        self.delegates: list[tuple[int, _Run]] = []

    def own_steps(self) -> list[Step]:
        return follow(self.sdk_run.new_messages()).steps

    def steps(self) -> list[Step]:
        """A delegate adds its tool calls, but its turns are not this agent's."""
        steps = self.own_steps()
        for position, delegate in reversed(self.delegates):
            steps[position:position] = [s for s in delegate.steps() if s["type"] == "tool"]
        return steps

    def responses(self) -> list[Any]:
        """The delegates' responses, and then this run's own."""
        own = [one for one in self.sdk_run.new_messages() if one.kind == "response"]
        return [one for _, delegate in self.delegates for one in delegate.responses()] + own


class PydanticAIObserver(Observer):
    framework = FRAMEWORK

    def __init__(self) -> None:
        self.runs: list[_Run] = []

    def so_far(self) -> AgentRun:
        steps = [step for run in self.runs for step in run.steps()]
        # Each response counts by itself, as a run's total may be shared with its delegates.
        usage = total_usage(one.usage for run in self.runs for one in run.responses())
        return AgentRun.exactly(None, tool_names(steps), steps, usage)

    def replies(self) -> list[Reply]:
        return replies_in([one for run in self.runs for one in run.responses()])

    def counts_tokens(self, *, has_result: bool, are_tokens_recorded: bool) -> bool:
        is_lone_run = len(self.runs) == 1 and not self.runs[0].delegates
        # The result of a lone run has all its tokens, also those that a tool has added to it.
        return not are_tokens_recorded and not (is_lone_run and has_result)


def install() -> None:
    """Wrap the SDK, once in a process. Outside a case, the wrapper only passes its call on."""
    wrap(Agent, "iter", _followed)


def _followed(start: Any) -> Any:
    def followed(*arguments: Any, **options: Any) -> Any:
        manager, observer = start(*arguments, **options), current_observer(PydanticAIObserver)
        return manager if observer is None else _following(manager, observer)

    return followed


@asynccontextmanager
async def _following(manager: Any, observer: PydanticAIObserver) -> AsyncIterator[Any]:
    parent = _current_run.get()
    run = _Run(None)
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
