"""Turn whatever `Meta.target` or a judge may be into one way of calling it."""

import inspect
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from pytest_evals.agents.chat import Chat
from pytest_evals.agents.loading import LoadedModel
from pytest_evals.agents.shapes import has
from pytest_evals.agents.target import Target as Target
from pytest_evals.agents.target import cannot_run, is_async, takes_env
from pytest_evals.errors import DeclarationError

_FUNCTIONS = (FunctionType, MethodType, BuiltinFunctionType, partial)
_ENTRY_POINTS = ("run", "predict", "__call__")


def resolve_target(obj: object, has_env: bool = False) -> Target:
    """Check that `obj` can be run with one input. Nothing is called, loaded or instantiated.

    With `has_env`, a parameter named `env` is given the trial's environment.
    """
    if isinstance(obj, _FUNCTIONS) or (isinstance(obj, type) and obj.__module__ == "builtins"):
        return _function_target(obj, name_of(obj), has_env)
    from pytest_evals.agents import sdks

    if (target := sdks.target(obj)) is not None:
        return target
    if isinstance(obj, type):
        return _class_target(obj, has_env)
    entry = _entry_point(obj)
    function = obj if entry == "__call__" else getattr(obj, entry)
    return _function_target(function, name_of(obj), has_env)


def _function_target(function: Any, name: str, has_env: bool) -> Target:
    gets_env = has_env and takes_env(function)
    _check_call(function, name, 1, gets_env)
    if gets_env:
        return Target(function, is_async(function), name, lambda one, env: function(one, env=env))
    return Target(function, is_async(function), name)


def _class_target(cls: type, has_env: bool) -> Target:
    name, entry = name_of(cls), _entry_point(cls)
    method = getattr(cls, entry)
    method_gets_env = has_env and takes_env(method)
    _check_call(method, f"{name}.{entry}", 1 + _takes_self(cls, entry), method_gets_env)
    load, loads_an_instance = getattr(cls, "load", None), _takes_self(cls, "load")
    init_gets_env = has_env and load is None and takes_env(cls)
    if load is None or loads_an_instance:
        _check_no_arguments(cls, 0, name, f"{name}(...).{entry}(question)", init_gets_env)
    if load is None:
        new_chat = partial(_Instance, cls, entry, init_gets_env, method_gets_env)

        def call(input: Any, env: Any = None) -> object:
            return new_chat(env).send(input)

        return Target(call, is_async(method), name, call, new_chat)
    _check_no_arguments(load, loads_an_instance, f"{name}.load", f"loaded_model.{entry}(question)")
    model = LoadedModel(cls, cls if loads_an_instance else lambda: cls, entry)
    run = model.call_async if is_async(method) or is_async(load) else model.call
    if method_gets_env:
        return Target(run, is_async(method), name, lambda input, env: run(input, env=env))
    return Target(run, is_async(method), name)


class _Instance(Chat):
    """One trial's instance of a class, which remembers a conversation by itself."""

    can_repeat_turn = False

    def __init__(
        self, cls: type, entry: str, init_gets_env: bool, method_gets_env: bool, env: object
    ) -> None:
        self._cls = cls
        self._entry = entry
        self._init_keywords = {"env": env} if init_gets_env else {}
        self._method_keywords = {"env": env} if method_gets_env else {}
        self._method: Any = None

    def send(self, text: str) -> object:
        # The instance is made here, so that it is made on the thread that runs it.
        if self._method is None:
            self._method = getattr(self._cls(**self._init_keywords), self._entry)
        return self._method(text, **self._method_keywords)

    def keep(self, result: Any, reply: str) -> None:
        """The instance has kept what it needs."""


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


def _check_call(function: object, name: str, count: int, gets_env: bool) -> None:
    if why := _mismatch(function, count, gets_env):
        _refuse_unfilled_env(function, name, count)
        raise cannot_run(
            f"{name} cannot be called with one input ({why})", f"{name}(question, ...)"
        )


def _check_no_arguments(
    function: object, count: int, name: str, body: str, gets_env: bool = False
) -> None:
    if why := _mismatch(function, count, gets_env):
        _refuse_unfilled_env(function, name, count)
        raise cannot_run(
            f"{name}() needs arguments ({why}), so pass an instance that is ready", body
        )


def _refuse_unfilled_env(function: object, name: str, count: int) -> None:
    if takes_env(function) and not _mismatch(function, count, gets_env=True):
        raise DeclarationError(
            f"{name} asks for `env`, and there is none to give it. Only a target, a user function "
            "or a scorer gets one, and only if Meta.environment is set."
        )


def _mismatch(function: Any, count: int, gets_env: bool) -> str | None:
    """Why a call with this many positional arguments would fail, if it would."""
    if isinstance(function, MethodType):
        return _mismatch(function.__func__, count + 1, gets_env)
    arguments, keywords = [None] * count, {"env": None} if gets_env else {}
    is_wrapper = isinstance(function, FunctionType) and hasattr(function, "__wrapped__")
    try:
        if is_wrapper and not function.__code__.co_argcount:
            # The decorator passes on what it is given, and may supply arguments of its own.
            inspect.signature(function).bind_partial(*arguments, **keywords)
        else:
            inspect.signature(function, follow_wrapped=False).bind(*arguments, **keywords)
    except ValueError:  # Some built-ins have no signature.
        return None
    except TypeError as error:
        return str(error)
    return None


def name_of(obj: object) -> str:
    if isinstance(obj, partial):
        return name_of(obj.func)
    name = getattr(obj, "__qualname__", None)
    return (name if isinstance(name, str) else type(obj).__qualname__).rpartition("<locals>.")[2]
