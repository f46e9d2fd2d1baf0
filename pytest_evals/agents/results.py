"""Tell an agent's result from a plain answer, and from something that is neither."""

from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from copy import copy
from numbers import Number
from typing import Any

from pytest_evals.agents.containers import (
    PLAIN_TYPES,
    ContainerRun,
    is_record,
    may_be_result,
    read_container,
)
from pytest_evals.agents.reasoning import may_hold_reasoning, without_reasoning
from pytest_evals.agents.run import AgentRun, Conversation
from pytest_evals.agents.shapes import field, has, packages
from pytest_evals.agents.unreadable import UnreadableResult as UnreadableResult
from pytest_evals.agents.unreadable import how_to_unwrap

_VALUE_PACKAGES = frozenset({"datetime", "enum", "ipaddress", "pathlib", "uuid"})
_RECORD_SIGNS = (
    "__dataclass_fields__",
    "__struct_fields__",
    "__attrs_attrs__",
    "model_dump",
    "__fields__",
    "__array__",
)


def read_result(value: object) -> AgentRun | None:
    """The run that a target's return value describes; None if the value is itself the answer."""
    if isinstance(value, str):
        return _read_text(value) if may_hold_reasoning(value) else None
    if type(value) in PLAIN_TYPES:
        return None
    if (run := read_response(value)) is not None:
        return run
    if isinstance(value, dict | list | tuple) and (run := read_container(value, read_response)):
        return run
    _require_value(value)
    return read_container(value, read_response) if is_record(value) else None


def read_response(value: object) -> AgentRun | None:
    """The run of a value that is itself a response or an agent's result, and not one's holder."""
    if isinstance(value, AgentRun):
        return value if value.is_read else _with_answer_read(value)
    if _is_plain_container(value):
        return None
    from pytest_evals.agents import sdks

    if (run := sdks.read(value)) is not None:
        return without_reasoning(run)
    if not isinstance(value, dict) and hasattr(value, "output") and hasattr(value, "tools_used"):
        parts = [field(value, name) for name in ("output", "tools_used", "steps", "usage", "error")]
        if not isinstance(parts[2], list | tuple):  # Often a count.
            parts[2] = ()
        parts[4] = parts[4] or None  # In a class of the user's own, False is only "no error".
        return _with_answer_read(AgentRun(*parts))
    return None


def plain_run(value: object) -> AgentRun:
    """The run of a value that is itself the answer.

    In `{"answer": message}`, the message's ids and metadata are no part of that answer.
    """
    if isinstance(value, dict):
        # An eval with a score() of its own may return what cannot be read.
        with suppress(UnreadableResult):
            return read_container(value, read_response) or AgentRun(value)
    return AgentRun(value)


def _read_text(text: str) -> AgentRun | None:
    whole = AgentRun(text)
    run = without_reasoning(whole)
    return None if run is whole else run


def _with_answer_read(run: AgentRun) -> AgentRun:
    """`AgentRun(response, tools_used=...)` means that response's answer."""
    if isinstance(run.output, str):
        return without_reasoning(run)
    inner = read_result(run.output)
    if inner is None:
        return run
    whole = copy(inner)
    if run.usage is not None and isinstance(inner, ContainerRun):
        whole = AgentRun.exactly(inner.output, inner.tools_used, inner.steps)
        whole.framework = inner.framework
    elif run.steps and isinstance(inner, Conversation):
        whole = AgentRun.exactly(inner.output, inner.tools_used, inner.steps)
    whole.tools_used = inner.tools_used if run.tools_used is None else run.tools_used
    whole.steps, whole.usage = run.steps or inner.steps, run.usage or inner.usage
    whole.error, whole.accept_cut_off = run.error or inner.error, run.accept_cut_off
    whole.declared, whole.is_read = run, True
    return whole


def _is_plain_container(value: object) -> bool:
    """Whether it can be told at a glance, with no SDK's file loaded, that this is no response."""
    if isinstance(value, dict):
        return not may_be_result(value)
    # By exact type, as a named tuple may be a run.
    if type(value) is list or type(value) is tuple:
        return not value or type(value[0]) in PLAIN_TYPES
    return False


def _require_value(value: object) -> None:
    if _is_plain_container(value):
        return
    from pytest_evals.agents import sdks

    sample = value[0] if isinstance(value, list | tuple) and value else value
    if sdks.is_internal(sample) or not _is_value(value):
        raise UnreadableResult(how_to_unwrap(sample if _is_value(value) else value))


def _is_value(value: Any) -> bool:
    if isinstance(value, BaseException | type) or has(value, "__next__") or has(value, "__anext__"):
        return False
    return (
        isinstance(value, Number | Sequence | Mapping | Set)
        or any(hasattr(type(value), sign) for sign in _RECORD_SIGNS)
        or not _VALUE_PACKAGES.isdisjoint(packages(value))
    )
