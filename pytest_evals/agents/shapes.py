"""Look at other libraries' objects by their shape, so that none of them is imported."""

from typing import Any


def field(value: object, name: str) -> Any:
    """A key of a dict or an attribute of anything else, as SDKs mix the two; None if absent."""
    return value.get(name) if isinstance(value, dict) else getattr(value, name, None)


def tag(value: object, name: str) -> str | None:
    """A field that holds text. Anything else under that name, such as an array, is not a tag."""
    found = field(value, name)
    return found if isinstance(found, str) else None


def listed(value: object, name: str) -> list[Any]:
    """A field that holds a list; empty if it holds anything else."""
    found = field(value, name)
    return list(found) if isinstance(found, list | tuple) else []


def has(value: object, *names: str) -> bool:
    """Whether all these attributes are declared. It runs no property and no `__getattr__`."""
    kind = value if isinstance(value, type) else type(value)
    own = getattr(value, "__dict__", ())
    return all(name in own or hasattr(kind, name) for name in names)


def declares(value: object, name: str) -> bool:
    """Whether a dict has this key, or anything else this attribute, even if it holds None."""
    return name in value if isinstance(value, dict) else has(value, name)


def packages(value: object) -> set[str]:
    """The top-level packages that define a value's class and its bases."""
    kind = value if isinstance(value, type) else type(value)
    return {str(base.__module__).partition(".")[0] for base in kind.__mro__}


def response_id(response: object) -> str | None:
    """The id that a provider gave to a call, if any."""
    request = field(response, "ResponseMetadata")
    return tag(response, "id") or tag(response, "response_id") or tag(request, "RequestId")
