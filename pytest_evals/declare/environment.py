"""`Meta.environment`, checked."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from pytest_evals.agents.target import is_async
from pytest_evals.agents.targets import name_of
from pytest_evals.errors import DeclarationError


class EnvironmentFactory(NamedTuple):
    """The function that makes a trial's environment."""

    #: Takes the case. Gives a generator, a context manager or the environment itself.
    call: Callable[[Any], Any]
    #: Whether it is declared with `async def`.
    is_async: bool
    name: str
    takes_case: bool = True


def resolve_environment(given: Any) -> EnvironmentFactory:
    if hasattr(given, "_fixture_function_marker") or hasattr(given, "_pytestfixturefunction"):
        raise DeclarationError(
            "Meta.environment is a pytest fixture. Remove its decorator: the same function works "
            "as an environment, and may take `case`."
        )
    if not callable(given) or _is_open_to_one_use(given):
        raise DeclarationError(
            f"Meta.environment is an object of type {type(given).__name__}, which all trials would "
            "share. Give a function that yields or returns a new one."
        )
    name = name_of(given)
    try:
        signature = inspect.signature(given)
    except (TypeError, ValueError):  # Some built-ins, such as dict, have no signature.
        return EnvironmentFactory(lambda case: given(), False, name, takes_case=False)
    if "case" in signature.parameters and _accepts(signature, case=None):
        return EnvironmentFactory(lambda case: given(case=case), is_async(given), name)
    # An optional parameter by another name, as in TemporaryDirectory(suffix=None), is no case.
    if _accepts(signature):
        return EnvironmentFactory(lambda case: given(), is_async(given), name, takes_case=False)
    if _accepts(signature, None):
        return EnvironmentFactory(given, is_async(given), name)
    raise DeclarationError(
        f"Meta.environment is {name}({', '.join(signature.parameters)}), but may take only the "
        "case. It cannot ask for fixtures."
    )


def _is_open_to_one_use(given: object) -> bool:
    """What a function decorated with `contextmanager` returns is callable too."""
    is_manager = hasattr(given, "__enter__") or hasattr(given, "__aenter__")
    return is_manager and not isinstance(given, type)


def _accepts(signature: inspect.Signature, *arguments: object, **keywords: object) -> bool:
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True
