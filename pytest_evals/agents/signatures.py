"""What a callable takes and returns. `inspect` is slow to import, so functions avoid it."""

from functools import partial
from types import FunctionType, MethodType
from typing import Any

_VARARGS, _GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x04, 0x20, 0x80, 0x200


def is_async(function: object) -> bool:
    return bool(_flags(function) & _COROUTINE)


def is_generator(function: object) -> bool:
    return bool(_flags(function) & (_GENERATOR | _ASYNC_GENERATOR))


def mismatch(function: Any, count: int) -> str | None:
    """Why a call with this many positional arguments would fail, if it would."""
    if isinstance(function, MethodType):
        return mismatch(function.__func__, count + 1)
    is_function = isinstance(function, FunctionType)
    passes_on = (
        is_function and hasattr(function, "__wrapped__") and not function.__code__.co_argcount
    )
    if is_function and not passes_on and _plainly_takes(function, count):
        return None
    import inspect

    try:
        signature = inspect.signature(function, follow_wrapped=passes_on)
        # A decorator may supply arguments of its own.
        (signature.bind_partial if passes_on else signature.bind)(*[None] * count)
    except ValueError:  # Some built-ins have no signature.
        return None
    except TypeError as error:
        return str(error)
    return None


def _plainly_takes(function: FunctionType, count: int) -> bool:
    code = function.__code__
    return (
        code.co_argcount - len(function.__defaults__ or ()) <= count
        and (count <= code.co_argcount or bool(code.co_flags & _VARARGS))
        and code.co_kwonlyargcount == len(function.__kwdefaults__ or ())
    )


def _flags(function: Any) -> int:
    if isinstance(function, partial):
        return _flags(function.func)
    flags = getattr(getattr(function, "__code__", None), "co_flags", None)
    if not isinstance(flags, int) and callable(function):
        flags = getattr(getattr(type(function).__call__, "__code__", None), "co_flags", None)
    return flags if isinstance(flags, int) else 0
