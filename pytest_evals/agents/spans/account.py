"""All that a case's spans tell: the steps, the model calls, and what they cannot show."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter
from typing import TYPE_CHECKING

from pytest_evals.agents.merging import is_answered, same_call
from pytest_evals.agents.replies import Reply, reply_of
from pytest_evals.agents.spans.duplicates import SpanTree
from pytest_evals.agents.spans.operation import WORK, Operation, ToolCall
from pytest_evals.agents.spans.reading import read_span
from pytest_evals.store.records import Step

if TYPE_CHECKING:
    from pytest_evals.agents.spans.collecting import SpanCollector

_UNSAMPLED = "A sampler dropped spans of this case. Set OTEL_TRACES_SAMPLER=always_on for evals."
_STRAY = (
    "The span {0!r} started in a thread or task that does not know its case, and may be this "
    "case's. Send `traceparent` with each request, and have the server continue that trace. In a "
    "pool, submit `contextvars.copy_context().run, work, argument`."
)
_STILL_OPEN = "The span {0!r} was still open after the target had returned. Wait for that work."
_BACKDATED = (
    "The span {0!r} was made only after its call had ended, so others may be yet to come. Use an "
    "instrumentation that wraps the call, or give each response to record_step()."
)
_LOST_KIND = "The span {0!r} dropped attributes. Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT."
_UNSEEN_AGENT = "The agent's span {0!r} has tokens, but no span shows its model calls."
_NO_CONTENT = (
    "The span {0!r} does not show which tools the model asked for. Have the instrumentation record "
    "messages, as with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only."
)
_ASKS_FOR_TOOLS = ("tool_call", "tool_calls", "tool_use", "function_call")
_START = attrgetter("start")


class SpanAccount:
    """One reading of a case's spans.

    `has_returned` is false for a target that raised or is out of time. Its account is of the work
    so far, so a call that never had its reply is no gap in it.

    Attributes:
        calls: Each model call that was answered, those of sub-agents included.
        gap: Why whole spans may be missing, with the fix; None if nothing says so.
    """

    def __init__(self, collector: "SpanCollector", *, has_returned: bool) -> None:
        self.has_returned = has_returned
        read = [read_span(span, collector.began, made) for span, made in collector.spans.copy()]
        self.gap = next(_gaps(collector, read, has_returned), None)
        self._tree = SpanTree(read)
        self._operations = self._tree.operations
        for one in self._operations:
            is_unanswered = one.usage is None and one.text is None and one.stop_reason is None
            has_failed = one.failure is not None and one.usage is None
            if one.kind == "model" and (has_failed or (is_unanswered and not has_returned)):
                one.kind = "other"
        self.calls = [one for one in self._operations if one.kind == "model"]
        self._tool_runs = [one for one in self._operations if one.kind == "tool"]
        self.gap = self.gap or self._unseen_agent()

    @property
    def has_work(self) -> bool:
        return bool(self.calls or self._tool_runs)

    def replies(self) -> list[Reply]:
        return [reply_of(call.text, error=call.cut_off) for call in self.calls]

    def why_tools_are_unknown(self) -> str | None:
        """A span without the model's reply leaves it to the tools' own spans, if there are any."""
        for call in self.calls:
            if call.calls is not None:
                continue
            if call.stop_reason in _ASKS_FOR_TOOLS:
                if not self._is_followed_by_a_tool(call):
                    return _NO_CONTENT.format(call.name)
                continue
            # A provider may give "stop" for a reply with tool calls, so that alone shows nothing.
            is_in_agent = any(one.kind == "agent" for one in self._tree.ancestors(call))
            if not (is_in_agent or self._tool_runs):
                return _NO_CONTENT.format(call.name)
        return None

    def _is_followed_by_a_tool(self, call: Operation) -> bool:
        """Whether a tool's span starts before the next model call under the same parent."""
        at = bisect_left(self._tool_runs, call.start, key=_START)
        if at == len(self._tool_runs):
            return False
        first = bisect_left(self.calls, call.end, key=_START)
        last = bisect_left(self.calls, self._tool_runs[at].start, key=_START)
        return all(one is call or one.parent != call.parent for one in self.calls[first:last])

    def steps(self, real_tools: set[str] | None = None) -> list[Step]:
        """The trace. A tool call follows the turn that asked for it, as it does in any trace.

        If `real_tools` is given, a call of any other name that never ran is left out.
        """
        shown = self._shown()
        steps: list[Step] = []
        # The calls that were asked for and have no span yet, and those that have no result yet.
        not_run: list[ToolCall] = []
        waiting: list[ToolCall] = []
        for one in filter(shown.__contains__, self._operations):
            if one.kind == "tool":
                run = _tool_step(one) | self._placing(one)
                if (asked := _take(not_run, one.id, run)) is None:
                    steps.append(run)
                else:
                    asked.update(run | {key: asked[key] for key in asked.keys() & {"arguments"}})
                continue
            steps.append(self._step(one) | self._placing(one))
            if one.kind == "model":
                waiting = _answer(waiting, one.results or [])
                not_run = [call for call in not_run if not is_answered(call.step)]
                calls = [ToolCall(call.id, dict(call.step)) for call in one.calls or ()]
                steps += [call.step for call in calls]
                not_run += calls
                waiting += calls
        if real_tools is None:
            return steps
        return [s for s in steps if "span" in s or s["name"] in real_tools]

    def _shown(self) -> set[Operation]:
        """A span in neither vocabulary is shown only if it encloses one that is."""
        known = [one for one in self._operations if one.kind != "plain"]
        return {*known, *(outer for one in known for outer in self._tree.ancestors(one))}

    def _step(self, one: Operation) -> Step:
        fields: Step = {"type": "span", "name": one.name}
        if one.kind == "retrieval":
            fields = {"type": "retrieval", "query": one.query, "documents": one.documents}
        # A sub-agent's turns are not the agent's.
        elif one.kind == "model" and all(o.kind != "tool" for o in self._tree.ancestors(one)):
            fields = {"type": "model", "content": one.text}
        return _known(fields | {"error": one.failure})

    def _placing(self, one: Operation) -> Step:
        parent = self._tree.parent(one)
        duration = None if one.end == math.inf else round(one.end - one.start, 6)
        times = {"start": round(max(one.start, 0.0), 6), "duration": duration}
        return _known(times | {"span": one.span, "parent": parent and parent.span})

    def _unseen_agent(self) -> str | None:
        for one in self._operations:
            is_spender = one.kind == "agent" and one.usage is not None
            if is_spender and not any(one.start <= call.start <= one.end for call in self.calls):
                return _UNSEEN_AGENT.format(one.name)
        return None


def _gaps(collector: "SpanCollector", read: list[Operation], has_returned: bool) -> Iterator[str]:
    if collector.has_unsampled:
        yield _UNSAMPLED
    for stray in map(read_span, collector.strays.copy()):
        if stray.kind in WORK:
            yield _STRAY.format(stray.name)
    for one in read:
        if has_returned and one.end == math.inf:
            yield _STILL_OPEN.format(one.name)
        elif one.kind == "model" and one.is_backdated:
            yield _BACKDATED.format(one.name)
        elif one.kind == "plain" and one.has_dropped:
            yield _LOST_KIND.format(one.name)


def _tool_step(run: Operation) -> Step:
    outcome = {"result": run.result} if run.failure is None else {"error": run.failure}
    return _known({"type": "tool", "name": run.name, "arguments": run.arguments} | outcome)


def _take(asked: list[ToolCall], call_id: str | None, run: Step) -> Step | None:
    """Remove and return the asked call that a tool's span shows."""
    named = [at for at, call in enumerate(asked) if call.step["name"] == run["name"]]
    with_id = [at for at in named if call_id is not None and asked[at].id == call_id]
    alike = [at for at in with_id or named if same_call(asked[at].step, run)]
    found = alike or with_id or named
    return asked.pop(found[0]).step if found else None


def _answer(waiting: list[ToolCall], results: list[tuple[str | None, object]]) -> list[ToolCall]:
    """Give results to their calls, where no span has done so. Return the calls that still wait."""
    for call_id, result in results:
        at = next((at for at, call in enumerate(waiting) if call.id == call_id), None)
        if at is not None and not is_answered(step := waiting.pop(at).step) and result is not None:
            step["result"] = result
    return waiting


def _known(fields: Step) -> Step:
    return {key: value for key, value in fields.items() if value is not None}
