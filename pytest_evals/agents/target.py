"""A thing that can be called with one input."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from pytest_evals.errors import DeclarationError, EvalsError


class Target(NamedTuple):
    """A user's function, class or agent, in the one form that the engine calls."""

    #: Takes the input, and returns the result or an awaitable of it.
    call: Callable[[Any], Any]
    #: Whether `call` is known to return an awaitable without blocking.
    is_async: bool
    #: The same in every run. It is never a repr, which may hold a key.
    name: str


def is_async(function: object) -> bool:
    """Whether it is declared with `async def`, also behind a partial or as a `__call__`."""
    return inspect.iscoroutinefunction(function_behind(function))


def function_behind(function: object) -> object:
    """The function that a partial or a callable object runs."""
    while isinstance(function, partial):
        function = function.func
    if callable(function) and not hasattr(function, "__code__"):
        return type(function).__call__
    return function


def labelled(kind: str, *details: object) -> str:
    """`Agent(support, gpt-4o)`: a kind and those of its details that are known."""
    known = [detail for detail in details if isinstance(detail, str) and detail]
    return f"{kind}({', '.join(known)})" if known else kind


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
