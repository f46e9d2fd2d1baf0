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


def how_to_yield_text(piece: object) -> str:
    """The error's message for a piece of a stream that cannot be read."""
    text = "piece.decode()" if isinstance(piece, bytes) else "piece.text"
    if isinstance(piece, dict):
        text = 'piece["text"]'
    return (
        f"Cannot read a piece of type {type(piece).__name__} in this stream. A stream must hold "
        "only text, or only the events of OpenAI or Anthropic. If the pieces are themselves the "
        "answer, return them as a list. Otherwise write a function like this one:\n\n"
        f"    def target(question):\n        for piece in ask(question):\n            yield {text}"
    )
