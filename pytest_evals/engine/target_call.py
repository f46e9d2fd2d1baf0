"""One call of a target or a user, and reading what it gave."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pytest_evals.agents.containers import PLAIN_TYPES
from pytest_evals.agents.failures import cause_of
from pytest_evals.agents.recording import Recording
from pytest_evals.agents.results import UnreadableResult, plain_run, read_result
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.streams import stream_reader
from pytest_evals.engine.callers import Caller
from pytest_evals.errors import EvalsError


async def call_recorded(
    function: Callable[[], Any], is_async: bool, caller: Caller, recording: Recording
) -> Any:
    """What the function gives. If that is a stream, it is read to its end."""
    with recording:
        call = function if is_async else partial(_call_and_read, function)
        result = await caller.call(call, is_async)
        if type(result) not in PLAIN_TYPES and (reader := stream_reader(result)):
            result = await caller.call(partial(reader.call, result), reader.is_async)
    return result


def _call_and_read(function: Callable[[], Any]) -> Any:
    """A sync stream may rest on its maker's thread or context variables, so it is read there."""
    result = function()
    if type(result) in PLAIN_TYPES or (reader := stream_reader(result)) is None:
        return result
    return reader.call(result)


def read_call(
    result: Any, recording: Recording, *, may_be_unreadable: bool = False
) -> tuple[Any, AgentRun, bool]:
    """Make one run of what a call returned and recorded.

    Return what an overridden `score()` is to get, that run, and whether the run is more than a
    holder for a plain answer.
    """
    try:
        read = read_result(result)
    except UnreadableResult:
        if not may_be_unreadable:
            raise
        read = None
    returned = read or plain_run(result)
    run = recording.merged(returned, result)
    if isinstance(result, str):
        result = run.output  # Any reasoning block has gone to the trace.
    elif isinstance(result, AgentRun):
        result = returned
    return result, run, read is not None or run is not returned


def raise_reported_error(run: AgentRun, who: str = "agent") -> None:
    if run.error:
        raise EvalsError(f"The {who} reported an error: {run.error}") from cause_of(run.error)
