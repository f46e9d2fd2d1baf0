"""A thing that can be called with one input."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from pytest_evals.agents.chat import Chat
from pytest_evals.errors import DeclarationError, EvalsError


class Target(NamedTuple):
    """A user's function, class or agent, in the one form that the engine calls."""

    #: Takes the input, and returns the result or an awaitable of it.
    call: Callable[[Any], Any]
    #: Whether `call` is known to return an awaitable without blocking.
    is_async: bool
    #: The same in every run. It is never a repr, which may hold a key.
    name: str
    #: Takes the input and the trial's environment. It is None if the target has no use for one.
    call_with_env: Callable[[Any, Any], Any] | None = None
    #: Given the trial's environment, starts a conversation. It is None if the target keeps no
    #: history of its own, and so is to be called with all the messages so far.
    new_chat: Callable[[Any], Chat] | None = None

    def call_in(self, env: Any, input: Any) -> Any:
        """Call it within a trial, whose environment is None if it has none."""
        if self.call_with_env is None:
            return self.call(input)
        return self.call_with_env(input, env)


def is_async(function: object) -> bool:
    """Whether it is declared with `async def`, also behind a partial or as a `__call__`."""
    behind = function_behind(function)
    return inspect.iscoroutinefunction(behind) or inspect.isasyncgenfunction(behind)


def takes_env(function: Any) -> bool:
    """Whether it has a parameter named `env` that is still open."""
    if isinstance(function, partial) and "env" in function.keywords:
        return False
    try:
        return "env" in inspect.signature(function).parameters
    except (TypeError, ValueError):  # Some built-ins have no signature.
        return False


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
