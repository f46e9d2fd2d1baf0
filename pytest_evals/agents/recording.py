"""`record_step`, and the recording that carries steps to the right case."""

import gc
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy, deepcopy
from typing import Any, Self, TypeVar
from weakref import WeakSet

from pytest_evals.agents.containers import ContainerRun
from pytest_evals.agents.merging import (
    is_answered,
    merge_steps,
    merge_tools,
    same_call,
    without_history,
)
from pytest_evals.agents.observations import Observations
from pytest_evals.agents.observers import Observer, install_observers
from pytest_evals.agents.recorded_calls import RecordedCalls
from pytest_evals.agents.replies import error_behind
from pytest_evals.agents.results import read_response, read_result
from pytest_evals.agents.run import AgentRun, Conversation, error_text
from pytest_evals.agents.steps import as_step, count_turns, tool_name, tools_shown
from pytest_evals.errors import EvalsError
from pytest_evals.store.records import Step, Usage

_Observer = TypeVar("_Observer", bound=Observer)

_current: ContextVar["Recording | None"] = ContextVar("pytest_evals_recording", default=None)
# These serve only threads that were started without the case's context.
_opening = threading.Lock()
_open: set["Recording"] = set()
# A call that was given up on holds its recording, through its context, for as long as it runs.
_abandoned: WeakSet["Recording"] = WeakSet()

_NO_CONTEXT = """\
record_step() was called from a thread that does not know which case it works for. \
Start the work in a copy of the case's context:

    pool.submit(contextvars.copy_context().run, work, argument)"""


class Recording:
    """The steps and tokens recorded during one call. Use it once, as `with Recording():`."""

    # The threads that were there before, if this began as the only recording and still is.
    _older_threads: list[threading.Thread] | None = None
    # Reads what an SDK's agent has been seen to do.
    _progress: Callable[[], AgentRun] | None

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forget a try that was refused."""
        self._progress = None
        self._steps: list[Step] = []
        self._calls = RecordedCalls()
        self._seen = Observations()
        # The tokens of each call of a built-in judge.
        self.judged: list[Usage | None] = []
        # The Score that each of those calls gave, even if a scorer then made another of it.
        self.verdicts: list[Any] = []
        # Calls that a recorded response asked for, whose results may be recorded next.
        self._asked: list[Step] = []

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        with _opening:
            if not _open:
                self._older_threads = threading.enumerate()
            elif len(_open) == 1:
                for recording in tuple(_open):
                    recording._older_threads = None
            _open.add(self)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and _may_leave_work_running(kind):
            _abandoned.add(self)
        _open.discard(self)
        _current.reset(self._token)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Take what is recorded in this block, inside a case's own recording."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @property
    def steps(self) -> list[Step]:
        """The steps so far, with those of an SDK's agent that raised or is still running."""
        return self.merged(AgentRun(None)).steps if self._steps or self._is_watched else []

    @property
    def usage(self) -> Usage | None:
        return self.merged(AgentRun(None)).usage if self._calls.usages or self._is_watched else None

    @property
    def _is_watched(self) -> bool:
        return self._progress is not None or bool(self._seen.observers)

    def merged(self, run: AgentRun, result: object = None) -> AgentRun:
        """The run, read from `result`, with what was recorded; the same object if nothing was."""
        if not (self._steps or self._calls.usages or self._is_watched or run.framework):
            return run
        responses = [result]
        returned = run = self._seen.corrected(run)
        error = run.error or error_behind(run, self._seen.replies() + self._calls.replies)
        if isinstance(run, ContainerRun) and self._calls.usages:
            run = self._calls.without_recorded(run)
            responses = [response for response, _ in run.responses]
        if (progress := self._progress) is not None and (so_far := progress()).steps:
            run = AgentRun.exactly(run.output, so_far.tools_used, so_far.steps, so_far.usage)
        run = self._seen.completed(run, are_tokens_recorded=bool(self._calls.usages))
        if self._steps or self._calls.usages:
            run = self._with_recorded(run, responses)
        if error != run.error:
            run = copy(run)
            run.error = error
        return self._seen.without_guesses(run, returned)

    def _with_recorded(self, run: AgentRun, responses: list[object]) -> AgentRun:
        recorded = self._steps.copy()
        if isinstance(run, Conversation):
            run = without_history(recorded, run)
        steps = merge_steps(recorded, run.steps)
        tools = run.tools_used
        if tools is not None or tools_shown(recorded) is not None:
            tools = merge_tools(steps, tools or [])
        has_further_turns = 0 < count_turns(recorded) < count_turns(steps)
        usage = self._calls.total(run.usage, responses, has_further_turns=has_further_turns)
        return AgentRun.exactly(run.output, tools, steps, usage)

    def _add(self, step: Step) -> None:
        if step["type"] == "tool":
            for index, asked in enumerate(self._asked):
                if asked["name"] == step["name"] and same_call(asked, step):
                    self._asked.pop(index).update(step)
                    return
        self._steps.append(step)

    def _add_run(self, run: AgentRun) -> None:
        steps = [dict(step) for step in run.steps]
        self._steps += steps
        self._asked += [step for step in steps if step["type"] == "tool" and not is_answered(step)]


def record_step(step: Any = None, /, *, usage: Any = None, **fields: Any) -> None:
    """Add a step to the trace of the case that is running. Outside an eval it does nothing.

        record_step("find", arguments={"query": query}, result=pages)   # a tool call
        record_step(reply="Let me look.", usage=response.usage)         # a model turn
        record_step(note="cache miss")
        record_step(response)       # an SDK's response: its turn, tool calls and tokens

    A dict is taken as a step, and further keywords are kept. Values are copied as they are now.
    """
    recording = _current.get() or _only_possible_recording()
    if recording is None:
        return
    if not fields and (run := _as_run(step)) is not None:
        recording._add_run(run)
        recording._calls.add_response(step, run)
    elif fields or step is not None:
        recording._add(_described(step, fields))
    if usage is not None:
        recording._calls.add_usage(usage)


def record_judgement(usage: Usage | None) -> bool:
    """Count a judge's call, whatever becomes of its score. False outside a case."""
    if (recording := _current.get()) is not None:
        recording.judged.append(usage)
    return recording is not None


def record_verdict(score: float) -> None:
    if (recording := _current.get()) is not None:
        recording.verdicts.append(score)


def is_recording() -> bool:
    """Whether this code runs for a case's target or judge."""
    return _current.get() is not None


def current_observer(kind: type[_Observer]) -> _Observer | None:
    """The running case's observer of this kind, made at its first use. None outside a case."""
    if (recording := _current.get()) is None:
        return None
    observer: _Observer = recording._seen.observer(kind)
    return observer


def observer_of_target(kind: type[_Observer]) -> _Observer:
    """The observer for a framework's own agent that is about to be run as the target."""
    install_observers()
    observer = current_observer(kind) or kind()
    observer.sees_everything = True
    return observer


@contextmanager
def watching(progress: Callable[[], AgentRun]) -> Iterator[None]:
    """Let the case read an agent's steps so far, should the block raise or never end."""
    recording = _current.get() or Recording()
    recording._progress = progress
    yield
    recording._progress = None


def _may_leave_work_running(error: type[BaseException]) -> bool:
    """A cancellation or a time limit."""
    return issubclass(error, TimeoutError) or error.__name__ == "CancelledError"


def _only_possible_recording() -> Recording | None:
    """The case of a thread without context: certain only if no other can have started it."""
    running = tuple(_open)
    if not running:
        return None
    if _abandoned:
        gc.collect()  # A call that has ended may be held only by its own traceback.
    older = running[0]._older_threads
    if len(running) > 1 or _abandoned or older is None or threading.current_thread() in older:
        raise EvalsError(_NO_CONTEXT)
    return running[0]


def _as_run(step: object) -> AgentRun | None:
    if step is None or callable(step) or isinstance(step, str):
        return None
    # A dict that only holds a response, as a tool's result, is a step.
    return read_response(step) if isinstance(step, dict) else read_result(step)


def _described(step: object, fields: dict[str, Any]) -> Step:
    if isinstance(step, str) or callable(step):
        fields = {"type": "tool", "name": tool_name(step)} | fields
    elif isinstance(step, Mapping):
        fields = {**step, **fields}
    elif step is not None:
        fields = as_step(step) | fields
    elif "reply" in fields:
        fields = {"type": "model", "content": fields.pop("reply")} | fields
    elif "note" in fields and not fields.keys() & {"type", "name", "tool"}:
        fields = {"type": "note", "content": fields.pop("note")} | fields
    if isinstance(fields.get("error"), BaseException):
        fields["error"] = error_text(fields["error"])
    return as_step({key: _snapshot(value) for key, value in fields.items()})


def _snapshot(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(part) for key, part in value.items()}
    return _copy(value)


def _copy(value: Any) -> Any:
    try:
        return deepcopy(value)
    except Exception:  # It holds a lock, a socket or the like.
        return value
