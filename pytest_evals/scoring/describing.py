"""Descriptions of scorers. They are stored, so they hold no address and no repr of an object."""

from functools import partial
from hashlib import blake2b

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
    """A user's callable by name, with a partial's numbers. Its text could be a secret."""
    if not isinstance(function, partial):
        return name_of(function)
    arguments = [value for value in function.args if is_plain_number(value)]
    options = {key: value for key, value in function.keywords.items() if is_plain_number(value)}
    name = describe_function(function.func)
    return describe(name, *arguments, **options) if arguments or options else name


def name_of(function: object) -> str:
    # No module: one file is imported under different names by pytest and by a script.
    names = (getattr(function, key, None) for key in ("__qualname__", "__name__"))
    return next((name for name in names if isinstance(name, str)), type(function).__qualname__)


def is_plain_number(value: object) -> bool:
    return type(value) in (bool, int, float)
