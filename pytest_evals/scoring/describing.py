"""Descriptions of scorers. They are stored, so they hold no address and no repr of an object."""

from functools import partial
from hashlib import blake2b
from typing import Any

from pytest_evals.values.secrets import shortened

_LONGEST = 100


def describe(name: str, /, *arguments: object, **options: object) -> str:
    """A call with these plain values. Options that are None are left out."""
    parts = [_brief(argument) for argument in arguments]
    parts += [f"{key}={_brief(value)}" for key, value in options.items() if value is not None]
    return f"{name}({', '.join(parts)})"


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST else f"{shortened(text, 60)}#{digest(text)}"


def digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def describe_function(function: object) -> str:
    """A user's callable by name, with the numbers it was made with. Text could be a secret."""
    arguments: list[object] = []
    options: dict[str, object] = {}
    while isinstance(function, partial):
        arguments = [*function.args, *arguments]
        options = function.keywords | options
        function = function.func
    options = _constants_in_closure(function) | options
    arguments = [value for value in arguments if is_plain_number(value)]
    options = {key: value for key, value in options.items() if is_plain_number(value)}
    name = name_of(function)
    return describe(name, *arguments, **options) if arguments or options else name


def name_of(function: object) -> str:
    # No module: one file is imported under different names by pytest and by a script.
    names = (getattr(function, key, None) for key in ("__qualname__", "__name__"))
    return next((name for name in names if isinstance(name, str)), type(function).__qualname__)


def is_plain_number(value: object) -> bool:
    return type(value) in (bool, int, float)


def closure_of(function: Any) -> dict[str, Any]:
    cells = getattr(function, "__closure__", None)
    if not isinstance(cells, tuple):
        return {}
    from contextlib import suppress

    variables = {}
    for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
        with suppress(ValueError):  # The cell is still empty.
            variables[name] = cell.cell_contents
    return variables


def _constants_in_closure(function: Any) -> dict[str, Any]:
    if not (variables := closure_of(function)):
        return {}
    from dis import get_instructions

    # A variable that the function assigns, such as a counter, is state and not an argument.
    steps = get_instructions(function.__code__)
    assigned = {step.argval for step in steps if step.opname == "STORE_DEREF"}
    return {name: value for name, value in variables.items() if name not in assigned}
