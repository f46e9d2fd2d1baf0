"""Attach observers to the frameworks that the user has imported, once in a process."""

import sys
import threading
from contextlib import suppress

# For each framework, a module that is loaded wherever it is in use.
_LANGCHAIN = "langchain_core.runnables.base"
_OPENAI_AGENTS = "agents.run_context"
_PYDANTIC_AI = "pydantic_ai.agent"

_installed: set[str] = set()
_installing = threading.Lock()


def loaded_frameworks() -> list[str]:
    return [name for name in (_LANGCHAIN, _OPENAI_AGENTS, _PYDANTIC_AI) if name in sys.modules]


def observe(framework: str) -> None:
    """Attach to a framework that is loaded. Outside a case, what is attached does nothing."""
    # A case that starts meanwhile must wait, or its first calls would go unseen.
    # A release that lacks the parts that are needed fails to import, and goes unobserved.
    with _installing, suppress(ImportError):
        if framework in _installed:
            return
        _installed.add(framework)
        if framework == _LANGCHAIN:
            from pytest_evals.agents.sdks.langchain_observer import install
        elif framework == _OPENAI_AGENTS:
            from pytest_evals.agents.sdks.openai_agents_hooks import install
        else:
            from pytest_evals.agents.sdks.pydantic_ai import install
        install()
