"""Tell an agent's result from a plain answer, and from something that is neither."""

from collections.abc import Mapping, Sequence, Set
from numbers import Number
from operator import is_
from typing import Any

from pytest_evals.agents.reasoning import may_hold_reasoning, without_reasoning
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.shapes import field, has, packages
from pytest_evals.errors import EvalsError

_PLAIN = frozenset({str, int, float, bool, type(None), bytes})
_VALUE_PACKAGES = frozenset({"datetime", "enum", "ipaddress", "pathlib", "uuid"})
_RECORD_SIGNS = (
    "__dataclass_fields__",
    "__struct_fields__",
    "__attrs_attrs__",
    "model_dump",
    "__fields__",
    "__array__",
)
# A dict with none of these keys is no SDK's result.
_RESULT_KEYS = ("messages", "object", "role", "__interrupt__")
_SEARCHED_LEVELS = 4


class UnreadableResult(EvalsError):
    """A target returned something whose answer cannot be found. Its repr is never scored."""


def read_result(value: object) -> AgentRun | None:
    """The run that a target's return value describes; None if the value is itself the answer."""
    if isinstance(value, str):
        return _read_text(value) if may_hold_reasoning(value) else None
    if type(value) in _PLAIN:
        return None
    if isinstance(value, AgentRun):
        return value if value.is_read else _with_answer_read(value)
    if isinstance(value, dict) and value.keys().isdisjoint(_RESULT_KEYS):
        return None
    # By exact type, as a named tuple may be a run.
    if (type(value) is list or type(value) is tuple) and (not value or type(value[0]) in _PLAIN):
        return None
    from pytest_evals.agents import sdks

    if (run := sdks.read(value)) is not None:
        return without_reasoning(run)
    if not isinstance(value, dict) and hasattr(value, "output") and hasattr(value, "tools_used"):
        parts = [field(value, name) for name in ("output", "tools_used", "steps", "usage", "error")]
        if not isinstance(parts[2], list | tuple):  # Often a count.
            parts[2] = ()
        return _with_answer_read(AgentRun(*parts))
    sample = value[0] if isinstance(value, list | tuple) and value else value
    if sdks.is_internal(sample) or not _is_value(value):
        raise UnreadableResult(_how_to_unwrap(sample if _is_value(value) else value))
    return None


def plain_run(value: object) -> AgentRun:
    """The run of a value that is itself the answer.

    In `{"answer": message}`, the message's ids and metadata are no part of that answer.
    """
    return AgentRun(_answers(value, _SEARCHED_LEVELS) if isinstance(value, dict) else value)


def _read_text(text: str) -> AgentRun | None:
    whole = AgentRun(text)
    run = without_reasoning(whole)
    return None if run is whole else run


def _answers(value: Any, levels: int) -> Any:
    """The value with each SDK message or result as its answer; the same object if it has none."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, dict) or type(value) is list:
        parts = value.values() if isinstance(value, dict) else value
        if not levels or _PLAIN.issuperset(map(type, parts)):
            return value
        answers = [_answers(part, levels - 1) for part in parts]
        if all(map(is_, answers, parts)):
            return value
        return dict(zip(value, answers, strict=True)) if isinstance(value, dict) else answers
    from pytest_evals.agents import sdks

    if not sdks.is_internal(value):
        return value
    if (run := sdks.read(value)) is not None and run.error is None:
        return without_reasoning(run).output
    return value.content if has(value, "content") else value


def _with_answer_read(run: AgentRun) -> AgentRun:
    """`AgentRun(response, tools_used=...)` means that response's answer."""
    if isinstance(run.output, str):
        return without_reasoning(run)
    inner = read_result(run.output)
    if inner is None:
        return run
    return AgentRun.exactly(
        inner.output,
        inner.tools_used if run.tools_used is None else run.tools_used,
        run.steps or inner.steps,
        run.usage or inner.usage,
        run.error or inner.error,
    )


def _is_value(value: Any) -> bool:
    if isinstance(value, BaseException | type) or has(value, "__next__") or has(value, "__anext__"):
        return False
    return (
        isinstance(value, Number | Sequence | Mapping | Set)
        or any(hasattr(type(value), sign) for sign in _RECORD_SIGNS)
        or not _VALUE_PACKAGES.isdisjoint(packages(value))
    )


def _how_to_unwrap(value: object) -> str:
    name = type(value).__name__
    if isinstance(value, BaseException):
        return f"The target returned an exception instead of raising it: {name}: {value}"
    if has(value, "__aiter__"):
        code = (
            'async def target(question):\n        return "".join([p async for p in ask(question)])'
        )
    elif has(value, "__next__"):
        code = 'def target(question):\n        return "".join(ask(question))'
    else:
        code = "def target(question):\n        return ask(question).text"
    return (
        f"Cannot find the answer in a result of type {name}. Write a function like this one, "
        f"which returns text, plain data or an AgentRun:\n\n    {code}"
    )
