"""Tell an agent's result from a plain answer, and from something that is neither."""

from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from copy import copy
from numbers import Number

from pytest_evals.agents.containers import PLAIN_TYPES, may_be_result, read_container
from pytest_evals.agents.reasoning import may_hold_reasoning, without_reasoning
from pytest_evals.agents.run import AgentRun, ContainerRun, Conversation
from pytest_evals.agents.shapes import field, has, packages
from pytest_evals.agents.unreadable import UnreadableResult as UnreadableResult
from pytest_evals.agents.unreadable import how_to_unwrap
from pytest_evals.values.fields import is_record

_VALUE_PACKAGES = frozenset({"datetime", "enum", "ipaddress", "pathlib", "uuid"})
# Arrays, and objects that act like pydantic's models, such as those of its first version.
_VALUE_SIGNS = ("__array__", "__fields__", "model_dump")


def read_result(value: object) -> AgentRun | None:
    """The run that a target's return value describes; None if the value is itself the answer."""
    if isinstance(value, str):
        return _read_text(value)
    if type(value) in PLAIN_TYPES:
        return None
    if (run := read_response(value)) is not None:
        return run
    if isinstance(value, dict | list | tuple):
        if (run := read_container(value, read_response)) is None:
            _require_value(value)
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
        steps = field(value, "steps")
        if not isinstance(steps, list | tuple):  # A user's own class often keeps a count there.
            steps = ()
        usage, error = field(value, "usage"), field(value, "error")
        return _with_answer_read(AgentRun(value.output, value.tools_used, steps, usage, error))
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
    if not may_hold_reasoning(text):
        return None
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
    if run.tools_used is not None:
        whole.tools_used = run.tools_used
    whole.steps, whole.usage = run.steps or inner.steps, run.usage or inner.usage
    whole.error, whole.accept_cut_off = run.error or inner.error, run.accept_cut_off
    whole.declared, whole.is_read, whole.messages = run, True, inner.messages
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
    """Refuse what cannot be an answer, such as a stream or a piece of an SDK's response."""
    if _is_plain_container(value):
        return
    from pytest_evals.agents import sdks

    if not _is_value(value):
        raise UnreadableResult(how_to_unwrap(value))
    if isinstance(value, list | tuple) and value:
        value = value[0]
    if sdks.is_internal(value):
        raise UnreadableResult(how_to_unwrap(value))


def _is_value(value: object) -> bool:
    if isinstance(value, BaseException | type) or has(value, "__next__") or has(value, "__anext__"):
        return False
    return (
        isinstance(value, Number | Sequence | Mapping | Set)
        or is_record(value)
        or any(hasattr(type(value), sign) for sign in _VALUE_SIGNS)
        or not _VALUE_PACKAGES.isdisjoint(packages(value))
    )
