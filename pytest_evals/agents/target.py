"""A thing that can be called with one input."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pytest_evals.errors import DeclarationError, EvalsError


class Target(NamedTuple):
    # Takes the input; returns the result or an awaitable of it.
    call: Callable[[Any], Any]
    # `call` is known to return an awaitable without blocking.
    is_async: bool
    # The same in every run; never a repr, which may hold a key.
    name: str


def labelled(*parts: object) -> str:
    """`Agent(support, gpt-4o)`: a kind and those of its details that are known."""
    details = [part for part in parts[1:] if isinstance(part, str) and part]
    return f"{parts[0]}({', '.join(details)})" if details else str(parts[0])


def cannot_run(why: str, body: str) -> DeclarationError:
    return DeclarationError(
        f"{why}. Use a function like this one instead:\n\n"
        f"    def target(question):\n        return {body}"
    )


def require_prompt(input: object) -> None:
    """Some SDKs would take a mapping's keys for the prompt, and the model would answer those."""
    if not isinstance(input, str | list | tuple):
        raise EvalsError(
            f"The agent takes text, but this case's input is of type {type(input).__name__}. "
            "Set Meta.input_field to a text field, or build the prompt in predict()."
        )
