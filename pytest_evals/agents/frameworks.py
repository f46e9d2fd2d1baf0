"""Attach observers to the frameworks that the user has imported, once in a process."""

import sys
import threading
from contextlib import suppress
from importlib import import_module

# For each framework, a module that is loaded wherever it is in use, and the file in `sdks` whose
# `install()` attaches to it.
_INSTALLERS = {
    "langchain_core.runnables.base": "langchain_observer",
    "agents.run_context": "openai_agents_hooks",
    "pydantic_ai.agent": "pydantic_ai",
}
_installed: set[str] = set()
_installing = threading.Lock()


def loaded_frameworks() -> list[str]:
    return [name for name in _INSTALLERS if name in sys.modules]


def observe(framework: str) -> None:
    """Attach to a framework that is loaded. Outside a case, what is attached does nothing."""
    # A case that starts meanwhile must wait, or its first calls would go unseen.
    # A release that lacks the parts that are needed fails to import, and goes unobserved.
    with _installing, suppress(ImportError):
        if framework not in _installed:
            _installed.add(framework)
            import_module(f".sdks.{_INSTALLERS[framework]}", __package__).install()
