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

from pytest_evals.agents.replies import Reply
from pytest_evals.agents.run import AgentRun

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

    @abstractmethod
    def replies(self) -> list[Reply]:
        """The model calls seen, those of sub-agents and guardrails included."""

    def corrected(self, run: AgentRun) -> AgentRun:
        """The returned run, with the answer and the error that follow from what was seen."""
        return run

    def counts_tokens(self, *, has_result: bool, are_tokens_recorded: bool) -> bool:
        """Whether the tokens seen count, in place of those of the framework's own results.

        Tokens that the user recorded are taken for those that the results lack.
        """
        return not are_tokens_recorded or (self.sees_everything and not has_result)


def install_observers() -> list[str]:
    """Attach to the frameworks that are loaded, and return their modules.

    Outside a case, what is attached does nothing.
    """
    if sys.modules.keys().isdisjoint(_OBSERVER_FILES):
        return []
    loaded = loaded_frameworks()
    for module in loaded:
        if module not in _installed:
            # A case that starts meanwhile must wait, or its first calls would go unseen.
            with _installing:
                if module not in _installed:
                    _install(_OBSERVER_FILES[module])
                    _installed.add(module)
    return loaded


def loaded_frameworks() -> list[str]:
    return [module for module in _OBSERVER_FILES if module in sys.modules]


def _install(file: str) -> None:
    # A release that lacks these parts, or a user's own package named `agents`, goes unobserved.
    with suppress(ImportError):
        import_module(f"pytest_evals.agents.sdks.{file}").install()


def wrap(owner: object, name: str, wrapper: Callable[[Any], Any]) -> None:
    """Replace a method of a framework's with `wrapper(method)`, if this release has it."""
    if (method := getattr(owner, name, None)) is not None:
        setattr(owner, name, wraps(method)(wrapper(method)))
