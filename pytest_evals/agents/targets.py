"""Turn whatever `Meta.target` or a judge may be into one way of calling it."""

from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from pytest_evals.agents import signatures
from pytest_evals.agents.shapes import has
from pytest_evals.agents.target import Target as Target
from pytest_evals.agents.target import cannot_run

_FUNCTIONS = (FunctionType, MethodType, BuiltinFunctionType, partial)
_ENTRY_POINTS = ("run", "predict", "__call__")


def resolve_target(obj: Any) -> Target:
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
    return Target(function, signatures.is_async(function), name)


def _class_target(cls: type) -> Target:
    from pytest_evals.agents.loading import loaded_once

    name, entry = _name_of(cls), _entry_point(cls)
    method = getattr(cls, entry)
    _check_call(method, f"{name}.{entry}", 1 + _takes_self(cls, entry))

    def run(instance: object, input: Any) -> Any:
        return getattr(instance, entry)(input)

    load = getattr(cls, "load", None)
    if load is None or _takes_self(cls, "load"):
        _check_no_arguments(cls, 0, name, f"{name}(...).{entry}(question)")
    if load is None:
        return Target(lambda input: run(cls(), input), signatures.is_async(method), name)
    body = f"loaded_model.{entry}(question)"
    _check_no_arguments(load, _takes_self(cls, "load"), f"{name}.load", body)
    owner = cls if _takes_self(cls, "load") else lambda: cls
    return loaded_once(cls, owner, run, signatures.is_async(method), name)


def _entry_point(obj: Any) -> str:
    bases = obj.__mro__ if isinstance(obj, type) else ()
    for entry in _ENTRY_POINTS:
        declared = any(entry in vars(base) for base in bases) if bases else has(obj, entry)
        if declared and callable(getattr(obj, entry, None)):
            return entry
    # A proxy shows its methods only when it is asked for them.
    for entry in () if bases else _ENTRY_POINTS:
        if callable(getattr(obj, entry, None)):
            return entry
    what = f"The class {obj.__name__}" if bases else f"An object of type {type(obj).__name__}"
    raise cannot_run(
        f"{what} cannot be run: it has no run(), predict() or __call__()", "my_agent.ask(question)"
    )


def _takes_self(cls: type, method: str) -> bool:
    declared = next((vars(base)[method] for base in cls.__mro__ if method in vars(base)), None)
    return hasattr(declared, "__get__") and not isinstance(declared, staticmethod | classmethod)


def _check_call(function: Any, name: str, count: int) -> None:
    if signatures.is_generator(function):
        raise cannot_run(f"{name} yields its answer in pieces", f'"".join({name}(question))')
    if why := signatures.mismatch(function, count):
        raise cannot_run(
            f"{name} cannot be called with one input ({why})", f"{name}(question, ...)"
        )


def _check_no_arguments(function: Any, count: int, name: str, body: str) -> None:
    if why := signatures.mismatch(function, count):
        raise cannot_run(
            f"{name}() needs arguments ({why}), so pass an instance that is ready", body
        )


def _name_of(obj: Any) -> str:
    if isinstance(obj, partial):
        return _name_of(obj.func)
    name = getattr(obj, "__qualname__", None)
    return (name if isinstance(name, str) else type(obj).__qualname__).rpartition("<locals>.")[2]
