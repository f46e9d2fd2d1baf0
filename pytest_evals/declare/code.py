"""A hash of users' code, to notice a change that git cannot: in a notebook, or in an argument."""

import ast
import functools
import inspect
import linecache
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from types import CodeType, FunctionType
from typing import Any

_PLAIN = (str, int, float, bool)


def code_digest(parts: Iterable[Any]) -> str:
    """Covers each part's own source, its constants and a partial's plain arguments.

    What it calls in turn, and an instance's attributes, are left to git.
    """
    texts = [text for part in parts for text in _texts(part)]
    return blake2b(ascii(texts).encode(), digest_size=8).hexdigest()


def _texts(part: Any) -> Iterator[object]:
    while isinstance(part, functools.partial):
        arguments = (*enumerate(part.args), *sorted(part.keywords.items()))
        yield [(name, value) for name, value in arguments if type(value) in _PLAIN]
        part = part.func
    owner = part if isinstance(part, type) else type(part)
    for member in (part, *(getattr(owner, name, None) for name in ("__call__", "run", "predict"))):
        function = member.__func__ if inspect.ismethod(member) else member
        function = inspect.unwrap(function) if inspect.isfunction(function) else None
        if inspect.isfunction(function) and not str(function.__module__).startswith("pytest_evals"):
            yield _source(function.__code__)
            with suppress(SyntaxError):  # A notebook cell with magics.
                yield from _constants(function)


def _source(code: CodeType) -> object:
    # inspect.getsource() would tokenize the file, which a short run would notice.
    last = max((end for _, end, _, _ in code.co_positions() if end), default=code.co_firstlineno)
    return linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last] or code.co_code


def _constants(function: FunctionType) -> Iterator[str]:
    """How the plain globals that it reads, such as MODEL, are assigned. Values may be counters."""
    code, values = function.__code__, function.__globals__
    names = {name for name in code.co_names if type(values.get(name)) in _PLAIN}
    source = "".join(linecache.getlines(code.co_filename)) if names else ""
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            assigned = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
            if names & assigned:
                yield ast.dump(statement)
