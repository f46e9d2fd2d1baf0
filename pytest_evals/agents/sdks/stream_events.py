"""Read a stream of providers' events as one run."""

from pytest_evals.agents.reasoning import without_reasoning
from pytest_evals.agents.run import AgentRun, CutOff, ReportedError
from pytest_evals.agents.sdks.anthropic_streams import StreamedMessage
from pytest_evals.agents.sdks.openai_streams import StreamedCompletion, StreamedResponse
from pytest_evals.agents.sdks.stops import cut_off
from pytest_evals.agents.sdks.streamed_reply import StreamedReply
from pytest_evals.agents.shapes import field, tag
from pytest_evals.agents.steps import last_reply, tool_names
from pytest_evals.agents.unreadable import UnreadableResult, how_to_yield_text
from pytest_evals.agents.usage import total_usage

_FORMS: tuple[type[StreamedReply], ...] = (StreamedCompletion, StreamedResponse, StreamedMessage)
_HEARTBEATS = ("ping", "keepalive")
_ENDED_EARLY = "the stream ended before its final event"


class EventReader:
    """Hands each event to the reply that it belongs to.

    A client's stream holds one reply. A generator that passes on the events of a tool loop holds
    several: the last gives the answer and must have finished, and all give tools and tokens.
    """

    def __init__(self) -> None:
        self._replies: list[StreamedReply] = []
        self._error: ReportedError | None = None

    def add(self, event: object) -> bool:
        """Take an event in, and say whether it had content."""
        if error := _reported_error(event):
            self._error = error
            return False
        kind = tag(event, "type")
        if kind in _HEARTBEATS:
            return False
        form = next((form for form in _FORMS if form.can_begin_with(event)), None)
        reply = self._replies[-1] if self._replies else None
        if form and not (isinstance(reply, form) and reply.goes_on_with(event)):
            self._replies.append(reply := form())
            self._error = None
        elif reply is None or not (form or kind):
            raise UnreadableResult(how_to_yield_text(event))
        return reply.add(event)

    def run(self) -> AgentRun:
        replies = self._replies.copy()
        if not replies:
            return AgentRun.exactly("", None, [], error=self._error or _ended_early(""))
        runs = [reply.run() for reply in replies]
        run = runs[-1]
        if self._error:
            run.error = self._error
        elif not replies[-1].has_ended:
            run.error = _ended_early(last_reply(run.steps) or "")
        run.steps = [step for own in runs for step in own.steps]
        run.tools_used = tool_names(run.steps) or None
        run.usage = total_usage(own.usage for own in runs)
        return without_reasoning(run)


def _ended_early(text: str) -> CutOff:
    return cut_off(_ENDED_EARLY, text)


def _reported_error(event: object) -> ReportedError | None:
    """The error in an event that the client did not raise. Its code tells whether to try again."""
    error = event.get("error") if isinstance(event, dict) else None
    if tag(event, "type") == "error":
        error = field(event, "error") or event
    elif tag(error, "message") is None:
        return None
    message = tag(error, "message") or (error if isinstance(error, str) else "The stream failed.")
    return ReportedError(message, field(error, "code") or field(error, "type"))
