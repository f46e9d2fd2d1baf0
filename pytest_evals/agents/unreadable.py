"""The error for a result whose answer cannot be found, with the function to write."""

from pytest_evals.agents.shapes import has
from pytest_evals.errors import EvalsError


class UnreadableResult(EvalsError):
    """A target returned something whose answer cannot be found. Its repr is never scored."""


def how_to_unwrap(value: object, kind: str | None = None) -> str:
    """The error's message. `kind` says what the value is, where its type does not."""
    name = type(value).__name__
    if isinstance(value, BaseException):
        return f"The target returned an exception instead of raising it: {name}: {value}"
    if has(value, "__aiter__"):
        code = (
            'async def target(question):\n        return "".join([p async for p in ask(question)])'
        )
    elif has(value, "__next__"):
        code = 'def target(question):\n        return "".join(ask(question))'
    elif isinstance(value, dict):
        code = 'def target(question):\n        return ask(question)["text"]'
    else:
        code = "def target(question):\n        return ask(question).text"
    return (
        f"Cannot find the answer in {kind or f'a result of type {name}'}. Write a function like "
        f"this one, which returns text, plain data or an AgentRun:\n\n    {code}"
    )
