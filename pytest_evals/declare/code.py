"""A hash of users' code, to notice a change that git cannot: in a notebook, or in an argument."""

import ast
import functools
import inspect
import linecache
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from hashlib import blake2b
from types import CodeType, FunctionType
from typing import Any, TypeGuard

_PLAIN = (str, int, float, bool)
_is_setting = re.compile(
    r"_?(model|model_name|temperature)|[A-Z_]*(MODEL(_NAME)?|TEMPERATURE)"
).fullmatch
_CODE_OPTIONS = frozenset({"target", "variants", "scorers"})


def code_digest(cls: type, parts: Iterable[Any]) -> str:
    """Covers how an eval declares its parts, and each one's own source, constants and model.

    What a part calls in turn is left to git.
    """
    texts = [*_declarations(cls), *(text for part in parts for text in _texts(part))]
    return blake2b(ascii(texts).encode(), digest_size=8).hexdigest()


def _texts(part: Any) -> Iterator[object]:
    while isinstance(part, functools.partial):
        arguments = (*enumerate(part.args), *sorted(part.keywords.items()))
        yield [(name, value) for name, value in arguments if type(value) in _PLAIN]
        part = part.func
    yield _settings(getattr(part, "__dict__", {}))
    owner = part if isinstance(part, type) else type(part)
    for member in (part, *(getattr(owner, name, None) for name in ("__call__", "run", "predict"))):
        function = member.__func__ if inspect.ismethod(member) else member
        function = inspect.unwrap(function) if inspect.isfunction(function) else None
        if inspect.isfunction(function) and not str(function.__module__).startswith("pytest_evals"):
            yield _source(function.__code__)
            yield _settings(_variables(function))
            with suppress(SyntaxError):  # A notebook cell with magics.
                yield from _constants(function)


def _settings(values: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """What chooses the model, by value, as it may come from the environment or another cell."""
    return [
        (name, value)
        for name, value in values.items()
        if type(value) in _PLAIN and _is_setting(str(name))
    ]


def _variables(function: FunctionType) -> dict[str, Any]:
    read = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    return read | closure_of(function)


def closure_of(function: Any) -> dict[str, Any]:
    cells = getattr(function, "__closure__", None)
    if not isinstance(cells, tuple):
        return {}
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
        with suppress(ValueError):  # The cell is still empty.
            variables[name] = cell.cell_contents
    return variables


def _source(code: CodeType) -> object:
    # inspect.getsource() would tokenize the file, which a short run would notice.
    last = max((end for _, end, _, _ in code.co_positions() if end), default=code.co_firstlineno)
    return linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last] or code.co_code


def _constants(function: FunctionType) -> Iterator[str]:
    """How the plain globals that it reads, such as MODEL, are assigned. Values may be counters."""
    code, values = function.__code__, function.__globals__
    names = {name for name in code.co_names if type(values.get(name)) in _PLAIN}
    if names:
        yield from map(ast.unparse, _assignments(_statements(code.co_filename), names))


def _declarations(cls: type) -> Iterator[str]:
    """Lines such as `target = Bot("large")`, and those that assign the globals in them."""
    for owner in cls.__mro__:
        if "Meta" not in vars(owner) or not (file := getattr(owner, "_file", None)):
            continue
        with suppress(SyntaxError):
            scope = top = _statements(str(file))
            for name in (*owner.__qualname__.replace(".<locals>", "").split("."), "Meta"):
                bodies = [node.body for node in scope if _defines(node, name)]
                scope = bodies[-1] if bodies else []
            declared = _assignments(scope, _CODE_OPTIONS)
            used = {name for statement in declared for name in _names(statement)}
            yield from map(ast.unparse, declared + _assignments(top, used))


def _defines(node: ast.stmt, name: str) -> TypeGuard[ast.ClassDef | ast.FunctionDef]:
    return isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name


def _statements(file: str) -> list[ast.stmt]:
    return _parsed("".join(linecache.getlines(file)))


@functools.lru_cache(maxsize=4)
def _parsed(source: str) -> list[ast.stmt]:
    return ast.parse(source).body


def _assignments(statements: list[ast.stmt], names: Set[str]) -> list[ast.stmt]:
    return [
        statement
        for statement in statements
        if isinstance(statement, ast.Assign | ast.AnnAssign)
        and names & _names(statement, ast.Store)
    ]


def _names(statement: ast.stmt, use: type[ast.expr_context] = ast.Load) -> set[str]:
    nodes = ast.walk(statement)
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use)}
