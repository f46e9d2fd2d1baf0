"""Turn whatever `Meta.target` or a judge may be into one way of calling it."""

import inspect
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from pytest_evals.agents.loading import LoadedModel
from pytest_evals.agents.shapes import has
from pytest_evals.agents.target import Target as Target
from pytest_evals.agents.target import cannot_run, function_behind, is_async

_FUNCTIONS = (FunctionType, MethodType, BuiltinFunctionType, partial)
_ENTRY_POINTS = ("run", "predict", "__call__")


def resolve_target(obj: object) -> Target:
    """Check that `obj` can be run with one input. Nothing is called, loaded or instantiated."""
    if isinstance(obj, _FUNCTIONS) or (isinstance(obj, type) and obj.__module__ == "builtins"):
        return _function_target(obj, _name_of(obj))
    from pytest_evals.agents import sdks

    if (target := sdks.target(obj)) is not None:
        return target
    if isinstance(obj, type):
        return _class_target(obj)
    entry = _entry_point(obj)
    return _function_target(obj if entry == "__call__" else getattr(obj, entry), _name_of(obj))


def _function_target(function: Any, name: str) -> Target:
    _check_call(function, name, 1)
    return Target(function, is_async(function), name)


def _class_target(cls: type) -> Target:
    name, entry = _name_of(cls), _entry_point(cls)
    method = getattr(cls, entry)
    _check_call(method, f"{name}.{entry}", 1 + _takes_self(cls, entry))
    load, loads_an_instance = getattr(cls, "load", None), _takes_self(cls, "load")
    if load is None or loads_an_instance:
        _check_no_arguments(cls, 0, name, f"{name}(...).{entry}(question)")
    if load is None:
        return Target(lambda input: getattr(cls(), entry)(input), is_async(method), name)
    _check_no_arguments(load, loads_an_instance, f"{name}.load", f"loaded_model.{entry}(question)")
    model = LoadedModel(cls, cls if loads_an_instance else lambda: cls, entry)
    if is_async(method) or is_async(load):
        return Target(model.call_async, is_async(method), name)
    return Target(model.call, False, name)


def _entry_point(obj: object) -> str:
    """The name of the method that takes the input."""
    if isinstance(obj, type):
        what = f"The class {obj.__name__}"
        # The `__call__` of a metaclass makes instances, so only the class's own bases count.
        names = [name for name in _ENTRY_POINTS if any(name in vars(base) for base in obj.__mro__)]
    else:
        what = f"An object of type {type(obj).__name__}"
        # Declared methods come first. A proxy shows its methods only when it is asked for them.
        names = sorted(_ENTRY_POINTS, key=lambda name: not has(obj, name))
    for name in names:
        if callable(getattr(obj, name, None)):
            return name
    raise cannot_run(
        f"{what} cannot be run: it has no run(), predict() or __call__()", "my_agent.ask(question)"
    )


def _takes_self(cls: type, method: str) -> bool:
    declared = next((vars(base)[method] for base in cls.__mro__ if method in vars(base)), None)
    return hasattr(declared, "__get__") and not isinstance(declared, staticmethod | classmethod)


def _check_call(function: object, name: str, count: int) -> None:
    behind = function_behind(function)
    if inspect.isgeneratorfunction(behind) or inspect.isasyncgenfunction(behind):
        raise cannot_run(f"{name} yields its answer in pieces", f'"".join({name}(question))')
    if why := _mismatch(function, count):
        raise cannot_run(
            f"{name} cannot be called with one input ({why})", f"{name}(question, ...)"
        )


def _check_no_arguments(function: object, count: int, name: str, body: str) -> None:
    if why := _mismatch(function, count):
        raise cannot_run(
            f"{name}() needs arguments ({why}), so pass an instance that is ready", body
        )


def _mismatch(function: Any, count: int) -> str | None:
    """Why a call with this many positional arguments would fail, if it would."""
    if isinstance(function, MethodType):
        return _mismatch(function.__func__, count + 1)
    is_wrapper = isinstance(function, FunctionType) and hasattr(function, "__wrapped__")
    try:
        if is_wrapper and not function.__code__.co_argcount:
            # The decorator passes on what it is given, and may supply arguments of its own.
            inspect.signature(function).bind_partial(*[None] * count)
        else:
            inspect.signature(function, follow_wrapped=False).bind(*[None] * count)
    except ValueError:  # Some built-ins have no signature.
        return None
    except TypeError as error:
        return str(error)
    return None


def _name_of(obj: object) -> str:
    if isinstance(obj, partial):
        return _name_of(obj.func)
    name = getattr(obj, "__qualname__", None)
    return (name if isinstance(name, str) else type(obj).__qualname__).rpartition("<locals>.")[2]
