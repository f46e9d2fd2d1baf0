"""Observers see what a framework does during a case, which its result may not show.

A result leaves out the work of sub-agents and guardrails, and a chain's text does not say that it
was cut off. So each recording has an observer for every framework that runs inside it.
"""

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from importlib import import_module
from typing import Any

from pytest_evals.agents.merging import merge_steps
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.steps import count_turns, tool_names

# A module that is loaded wherever a framework is in use, and the file that observes the framework.
_OBSERVER_FILES = {
    "langchain_core.runnables.base": "langchain_observer",
    "agents.run_context": "openai_agents_observer",
    "pydantic_ai.agent": "pydantic_ai_observer",
}
_installed: set[str] = set()
_installing = threading.Lock()


class Observer(ABC):
    """Follows one framework through one call of a target."""

    # The value of `AgentRun.framework` on the results that this observer completes.
    framework: str
    # Whether the target is the framework's own agent. Then every model call is seen, and the
    # observer completes whatever is returned, and supplies the steps of a call that fails.
    sees_everything = False

    @abstractmethod
    def so_far(self) -> AgentRun:
        """The steps and tokens seen."""

    def corrected(self, run: AgentRun) -> AgentRun:
        """The returned run, with the answer and the error that follow from what was seen."""
        return run

    def yields_to_recorded_tokens(self, run: AgentRun) -> bool:
        """Whether tokens that the user recorded are taken for those that this result lacks."""
        return run.framework == self.framework

    def complete(self, run: AgentRun, *, are_tokens_recorded: bool) -> AgentRun:
        if not self.sees_everything and run.framework != self.framework:
            return run
        seen = self.so_far()
        if are_tokens_recorded and self.yields_to_recorded_tokens(run):
            # The user has recorded what the result lacks, and it must not count twice.
            seen.steps = [step for step in seen.steps if step["type"] == "tool"]
        return with_observed(self.corrected(run), seen)


def install_observers() -> None:
    """Attach to the frameworks that are loaded. Outside a case, what is attached does nothing."""
    for module, file in _OBSERVER_FILES.items():
        if module in sys.modules and module not in _installed:
            # A case that starts meanwhile must wait, or its first calls would go unseen.
            with _installing:
                if module not in _installed:
                    _install(file)
                    _installed.add(module)


def _install(file: str) -> None:
    # A release that lacks these parts, or a user's own package named `agents`, goes unobserved.
    with suppress(ImportError):
        import_module(f"pytest_evals.agents.sdks.{file}").install()


def wrap(owner: object, name: str, wrapper: Callable[[Any], Any]) -> None:
    """Replace a method of a framework's with `wrapper(method)`, if this release has it."""
    if (method := getattr(owner, name, None)) is not None:
        setattr(owner, name, wraps(method)(wrapper(method)))


def with_observed(run: AgentRun, seen: AgentRun) -> AgentRun:
    """What was seen covers every model turn, so its tokens replace those of the result."""
    if not seen.steps:
        return run
    steps = merge_steps(seen.steps, run.steps)
    usage = seen.usage if count_turns(seen.steps) else run.usage
    return AgentRun.exactly(run.output, tool_names(steps), steps, usage, run.error)
