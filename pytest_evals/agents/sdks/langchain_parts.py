"""Finding a runnable's parts that have no async form, before a call has paid for anything."""

import gc
from collections.abc import Iterator
from types import CellType, FunctionType, MethodType

from pytest_evals.agents.shapes import packages

_HOOKS = ("wrap_model_call", "wrap_tool_call")
_PACKAGES = frozenset({"langchain", "langchain_core", "langgraph"})
_HOLDERS = (CellType, MethodType, dict, list, tuple)
_MOST_PARTS = 50_000


def needs_sync_call(runnable: object) -> bool:
    """An async-only part means that its author calls it async, and wraps the sync-only ones."""
    parts = list(_parts(runnable))
    return any(map(_is_sync_only, parts)) and not any(map(_is_async_only, parts))


def _is_async_only(part: object) -> bool:
    own = getattr(part, "__dict__", {})
    return own.get("func") is None and any(own.get(name) for name in ("afunc", "coroutine"))


def _is_sync_only(part: object) -> bool:
    kind = type(part)
    if any(_is_own(kind, hook) and not _is_own(kind, f"a{hook}") for hook in _HOOKS):
        return True
    # A tool written from LangChain's old template.
    code = getattr(getattr(kind, "_arun", None), "__code__", None)
    return code is not None and code.co_names == ("NotImplementedError",)


def _is_own(kind: type, hook: str) -> bool:
    owner = next((base for base in kind.__mro__ if hook in vars(base)), None)
    return owner is not None and owner.__name__ != "AgentMiddleware"


def _parts(runnable: object) -> Iterator[object]:
    """LangChain's objects within reach. A compiled agent keeps its middleware only in closures."""
    todo, seen = [runnable], {id(runnable)}
    for part in todo:
        inner: list[object] = []
        if type(part) is FunctionType:
            inner += part.__closure__ or ()
        elif type(part) in _HOLDERS:
            inner += gc.get_referents(part)
        elif not isinstance(part, type) and not _PACKAGES.isdisjoint(packages(part)):
            yield part
            inner += gc.get_referents(part)
        for one in inner:
            if id(one) not in seen and len(todo) < _MOST_PARTS:
                seen.add(id(one))
                todo.append(one)
