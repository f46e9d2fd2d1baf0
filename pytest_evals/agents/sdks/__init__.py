"""One file for each SDK. None imports its SDK to recognise an object.

A file may define `target(obj) -> Target | None`, `read(value) -> AgentRun | None` and `MODULES`,
the modules whose other classes are never an answer.
"""

from enum import Enum
from types import ModuleType

from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.sdks import (
    anthropic,
    bedrock,
    clients,
    conversation,
    google_genai,
    langchain,
    langchain_messages,
    mlango,
    ollama,
    openai,
    openai_agents,
    pydantic_ai,
    scikit_learn,
    unknown,
)
from pytest_evals.agents.target import Target

# The first file that recognises an object has it, so the most general readers come last.
_SDKS: tuple[ModuleType, ...] = (
    clients,
    openai,
    anthropic,
    google_genai,
    ollama,
    bedrock,
    pydantic_ai,
    openai_agents,
    langchain,
    langchain_messages,
    mlango,
    scikit_learn,
    conversation,
    unknown,
)
_RESOLVERS = [sdk.target for sdk in _SDKS if hasattr(sdk, "target")]
_READERS = [sdk.read for sdk in _SDKS if hasattr(sdk, "read")]
_MODULES = tuple(f"{name}." for sdk in _SDKS for name in getattr(sdk, "MODULES", ()))


def target(obj: object) -> Target | None:
    return next((found for resolve in _RESOLVERS if (found := resolve(obj)) is not None), None)


def read(value: object) -> AgentRun | None:
    return next((found for reader in _READERS if (found := reader(value)) is not None), None)


def is_internal(value: object) -> bool:
    """Whether this is a piece of an SDK, which may well be a dataclass or a pydantic model."""
    if isinstance(value, Enum | str):
        return False  # A finish reason, say, is a value like any other.
    return f"{type(value).__module__}.".startswith(_MODULES) or openai_agents.is_own(value)
