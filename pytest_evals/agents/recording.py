"""`record_step`, and the recording that carries steps to the right case."""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from copy import copy, deepcopy
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

from pytest_evals.agents import merging
from pytest_evals.agents.frameworks import loaded_frameworks, observe
from pytest_evals.agents.observers import Observers, current_observers
from pytest_evals.agents.recorded_calls import RecordedCalls
from pytest_evals.agents.replies import error_behind
from pytest_evals.agents.results import read_response, read_result
from pytest_evals.agents.run import AgentRun, ContainerRun, Conversation, error_text
from pytest_evals.agents.steps import as_step, count_turns, tool_name, tool_names, tools_shown
from pytest_evals.errors import DeclarationError, EvalsError
from pytest_evals.store.records import Step, Usage

if TYPE_CHECKING:
    from pytest_evals.agents.spans.account import SpanAccount
    from pytest_evals.agents.spans.collecting import SpanCollector

_current: ContextVar["Recording | None"] = ContextVar("evals_recording", default=None)
# The recordings that are open in any thread. While there is one, a step with no case is an error.
_open: set["Recording"] = set()

_IMPORTED_LATE = (
    "The tools and tokens are unknown, because {0} was first imported during this case, too late "
    "for its sub-agents to be seen. Put `import {0}` at the top of the file."
)
_NO_CONTEXT = """\
{0}() was called from a thread that does not know which case it works for. \
Start the work in a copy of the case's context:

    pool.submit(contextvars.copy_context().run, work, argument)"""


class Recording:
    """What happens during one call of a target, or of a case's scorers.

    Inside `with Recording():`, context variables lead `record_step` and the frameworks' observers
    to this object, also from tasks and from threads that were given a copy of the context. When
    the call returns, `merged` joins three accounts of it, counting each step and token once: the
    returned result, what the observers saw, and what the user recorded. When it raises or times
    out, `steps` and `usage` give the last two.

    With `reads_spans`, the application's OpenTelemetry spans are a fourth account. Await
    `wait_for_spans` before `merged` then. No span that starts inside another recording counts.
    """

    #: The spans of the call, if they are to be read.
    spans: "SpanCollector | None" = None
    #: Whether work that outlives the call is expected, as after a time-out or in an environment.
    #: Otherwise such work, as of a shared worker that the call started, may be any case's.
    expects_late_work = False
    # In an environment's recording, that of the target's latest call.
    _target: "Recording | None" = None

    def __init__(self, reads_spans: bool = False, environment: "Recording | None" = None) -> None:
        """While this is open, it also takes the work of tasks that `environment` has started."""
        if environment is not None:
            environment._target = self
        #: When the call began, by `perf_counter`. A step's "start" counts from here.
        self.began = perf_counter()
        #: The values that `record_metric` was given, by name.
        self.metrics: dict[str, list[float]] = {}
        #: The scorer that recorded each of those names, or "" if it was no declared scorer.
        self.metric_owners: dict[str, str] = {}
        #: The grade of each document that retrieval scorers took for relevant, by id.
        self.relevant: dict[str, float] = {}
        #: The tokens of each call of a built-in judge.
        self.judged: list[Usage | None] = []
        #: The Score that each of those calls gave, even if a scorer then made another of it.
        self.verdicts: list[Any] = []
        self._steps: list[Step] = []
        self._calls = RecordedCalls()
        # Tool calls that a recorded response asked for, whose results may be recorded next.
        self._asked: list[Step] = []
        self._observers = Observers()
        self._frameworks = loaded_frameworks()
        for framework in self._frameworks:
            observe(framework)
        if reads_spans:
            self.spans = _new_collector()
            # Spans have a clock of their own, and the two must start together.
            self.began = perf_counter()

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        self._observers_token = current_observers.set(self._observers)
        _open.add(self)
        if self.spans is not None:
            self.spans.open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and (issubclass(kind, TimeoutError) or not issubclass(kind, Exception)):
            self.expects_late_work = True
        _open.discard(self)
        if self.spans is not None:
            self.spans.close()
        current_observers.reset(self._observers_token)
        _current.reset(self._token)

    async def wait_for_spans(self, sleep: Callable[[float], Awaitable[None]]) -> None:
        """Once the target has returned, give its open spans a short time to end."""
        if self.spans is not None:
            await self.spans.wait(sleep)

    @property
    def is_open(self) -> bool:
        """False once the call has ended or timed out, though its thread may still be running."""
        return self in _open

    @property
    def steps(self) -> list[Step]:
        """The steps so far, with those of an SDK's agent that raised or is still running."""
        if self._steps or self._observers.are_active or self._has_spans:
            return self._merged(AgentRun(None), None, has_returned=False).steps
        return []

    @property
    def usage(self) -> Usage | None:
        if self._calls.usages or self._observers.are_active or self._has_spans:
            return self._merged(AgentRun(None), None, has_returned=False).usage
        return None

    @property
    def _has_spans(self) -> bool:
        return self.spans is not None and bool(self.spans.spans)

    def merged(self, run: AgentRun, result: object = None) -> AgentRun:
        """The run, read from `result`, with what was recorded; the same object if nothing was."""
        has_recorded = self._steps or self._calls.usages or self.spans
        if not (has_recorded or self._observers.are_active or run.framework):
            return run
        whole = self._merged(run, result, has_returned=True)
        if run.messages is not None:
            whole.messages = run.messages
        return whole

    def _merged(self, run: AgentRun, result: object, *, has_returned: bool) -> AgentRun:
        for observer in self._observers.primary(run):
            run = observer.corrected(run)
        returned, responses = run, [result]
        replies = self._observers.replies() + self._calls.replies
        account = None
        if self.spans is not None:
            from pytest_evals.agents.spans.account import SpanAccount
            from pytest_evals.agents.spans.matching import without_history

            account = SpanAccount(self.spans, has_returned=has_returned)
            # The last reply with the answer's text decides, and spans know the least of a reply.
            replies = account.replies() + replies
        error = run.error or error_behind(run, replies)
        if account is not None and isinstance(run, Conversation):
            run = without_history(account.steps(), run)
        if isinstance(run, ContainerRun) and self._calls.usages:
            run = self._calls.without_recorded(run)
            responses = [response for response, _ in run.responses]
        run = self._observers.completed(run, are_tokens_recorded=bool(self._calls.usages))
        if self._steps or self._calls.usages:
            run = self._with_recorded(run, responses)
        if account is not None:
            run = self._with_spans(run, account, returned, result)
        if error != run.error:
            run = copy(run)
            run.error = error
        late = [name for name in loaded_frameworks() if name not in self._frameworks]
        if late and (returned.framework or self._observers.primary(returned)):
            return _unobserved(run, returned.declared or AgentRun(None), late[0])
        return run

    def _with_recorded(self, run: AgentRun, responses: list[object]) -> AgentRun:
        recorded = self._steps.copy()
        if isinstance(run, Conversation):
            run = merging.without_history(recorded, run)
        steps = merging.merge_steps(recorded, run.steps)
        tools = run.tools_used
        if tools is not None or tools_shown(recorded) is not None:
            tools = merging.merge_tools(steps, tools or [])
        has_further_turns = 0 < count_turns(recorded) < count_turns(steps)
        usage = self._calls.total(run.usage, responses, has_further_turns=has_further_turns)
        return AgentRun.exactly(run.output, tools, steps, usage)

    def _with_spans(
        self, run: AgentRun, account: "SpanAccount", returned: AgentRun, result: object
    ) -> AgentRun:
        from pytest_evals.agents.spans.joining import with_spans

        observed = [step for one in self._observers.every_observer() for step in one.so_far().steps]
        is_observed = bool(self._calls.usages or self._observers.primary(returned))
        is_users = isinstance(result, AgentRun) and not result.is_response
        return with_spans(
            run,
            account,
            self._calls.one_by_one(returned, result),
            self._observers.replies(),
            set(tool_names(observed)),
            is_last_response=returned.is_response and not is_observed,
            stated=(returned.declared or returned).usage if is_users else None,
        )

    def add_step(self, step: Step) -> None:
        if step["type"] == "tool":
            for index, asked in enumerate(self._asked):
                if asked["name"] == step["name"] and merging.same_call(asked, step):
                    self._asked.pop(index).update(step)
                    return
        self._steps.append(step)

    def _add_run(self, run: AgentRun) -> None:
        for step in map(dict, run.steps):
            self._steps.append(step)
            if step["type"] == "tool" and not merging.is_answered(step):
                self._asked.append(step)


def follow_spans() -> None:
    """Start to follow spans. Call it before any case starts, in the context that cases copy."""
    try:
        from pytest_evals.agents.spans import collecting
    except ImportError as error:
        raise DeclarationError(
            f"Meta.opentelemetry needs the OpenTelemetry SDK ({error}): "
            "pip install opentelemetry-sdk"
        ) from None
    collecting.install(_current_place)


def _current_place() -> "tuple[SpanCollector | None, bool] | None":
    if (recording := _in_force()) is None:
        return None
    return recording.spans, recording in _open or recording.expects_late_work


def _in_force() -> Recording | None:
    recording = _current.get()
    if recording is not None and recording._target in _open:
        return recording._target
    return recording


def _new_collector() -> "SpanCollector":
    from pytest_evals.agents.spans.collecting import SpanCollector

    return SpanCollector()


def current_recording(caller: str) -> Recording | None:
    """The running case's recording, or None outside an eval. `caller` is named in the error."""
    recording = _in_force()
    if recording is None and _open:
        raise EvalsError(_NO_CONTEXT.format(caller))
    return recording


def record_relevant(grades: Mapping[str, float]) -> None:
    """Keep what a retrieval scorer took for relevant, so that reports can mark it."""
    if (recording := _current.get()) is not None:
        recording.relevant.update(grades)


def record_step(step: object = None, /, *, usage: object = None, **fields: object) -> None:
    """Add a step to the trace of the case that is running. Outside an eval it does nothing.

        record_step("find", arguments={"query": query}, result=pages)   # a tool call
        record_step(reply="Let me look.", usage=response.usage)         # a model turn
        record_step(note="cache miss")
        record_step(response)       # an SDK's response: its turn, tool calls and tokens

    A dict is taken as a step, and further keywords are kept. Values are copied as they are now.
    In a thread of your own, call it within a copy of the case's context.
    """
    if (recording := current_recording("record_step")) is None:
        return
    if not fields and (run := _as_run(step)) is not None:
        recording._add_run(run)
        recording._calls.add_response(step, run)
    elif fields or step is not None:
        recording.add_step(_described(step, fields))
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


def _unobserved(run: AgentRun, declared: AgentRun, framework: str) -> AgentRun:
    """The run with only the tools and tokens that the user declared, and a note that says why."""
    note = {"type": "note", "content": _IMPORTED_LATE.format(framework.partition(".")[0])}
    steps = [*run.steps, note]
    return AgentRun.exactly(run.output, declared.tools_used, steps, declared.usage, run.error)


def _as_run(step: object) -> AgentRun | None:
    if step is None or callable(step) or isinstance(step, str):
        return None
    if isinstance(step, dict):
        # A dict that only holds a response, as a tool's result, is a step.
        return read_response(step)
    return read_result(step)


def _described(step: object, fields: dict[str, object]) -> Step:
    """The step that the arguments of `record_step` describe."""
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


def _snapshot(value: object) -> object:
    if isinstance(value, dict):
        return {key: _copy(part) for key, part in value.items()}
    return _copy(value)


def _copy(value: object) -> object:
    try:
        return deepcopy(value)
    except Exception:  # It holds a lock, a socket or the like.
        return value
