"""The streams of OpenAI's chat completions and Responses."""

from collections import defaultdict

from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.sdks.openai import read_completion, read_responses_api
from pytest_evals.agents.sdks.streamed_reply import StreamedReply
from pytest_evals.agents.shapes import field, listed, tag

_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class _ToolCall:
    """A tool call whose arguments arrive in pieces."""

    def __init__(self, call_id: str | None) -> None:
        self.id = call_id
        self._name = ""
        self._arguments: list[str] = []

    def add(self, tool: object) -> None:
        # Some servers send the name again with every piece.
        if (name := tag(tool, "name")) and name != self._name:
            self._name += name
        self._arguments.append(tag(tool, "arguments") or tag(tool, "input") or "")

    def whole(self) -> dict[str, object]:
        function = {"name": self._name, "arguments": "".join(self._arguments)}
        return {"id": self.id, "function": function}


class StreamedCompletion(StreamedReply):
    """The chunks of a chat completion. As in a whole one, only the first choice is read."""

    def __init__(self) -> None:
        self._id: str | None = None
        self._content: list[object] = []
        self._refusal: list[str] = []
        self._transcript: list[str] = []
        self._calls: list[_ToolCall] = []
        self._latest_call_at: dict[object, _ToolCall] = {}
        # What `.stream(response_format=...)` made of each choice, by the choice's text.
        self._parsed: dict[str | None, object] = {}
        self._reason: str | None = None
        self._error: object = None
        self._usage: object = None

    @staticmethod
    def can_begin_with(event: object) -> bool:
        chunk = _chunk_in(event)
        if tag(chunk, "object") in ("chat.completion.chunk", "text_completion"):
            return True
        # Azure's first chunk has no `object` and no choice, and some servers never send `object`.
        choices = field(chunk, "choices")
        return isinstance(choices, list) and all(map(_is_part_of_a_choice, choices))

    def goes_on_with(self, event: object) -> bool:
        # The tokens come after the finish reason, and some servers give each chunk a new id.
        chunk = _chunk_in(event)
        if not self.has_ended or tag(chunk, "id") == self._id:
            return True
        delta = field(_first_choice(chunk), "delta")
        return not any(field(delta, name) for name in ("role", "content", "tool_calls"))

    def add(self, event: object) -> bool:
        if tag(event, "type") == "content.done":
            self._parsed[tag(event, "content")] = field(event, "parsed")
        chunk = _chunk_in(event)
        self._usage = field(chunk, "usage") or self._usage
        if (choice := _first_choice(chunk)) is None:
            return False
        self._id = tag(chunk, "id") or self._id
        self._error = field(choice, "error") or self._error
        self._reason = tag(choice, "finish_reason") or self._reason
        self.has_ended = bool(self._reason or self._error)
        return self._add_delta(field(choice, "delta") or {"content": tag(choice, "text")})

    def _add_delta(self, delta: object) -> bool:
        if content := field(delta, "content"):
            self._content.append(content)
        if refusal := tag(delta, "refusal"):
            self._refusal.append(refusal)
        if transcript := tag(field(delta, "audio"), "transcript"):
            self._transcript.append(transcript)
        calls = listed(delta, "tool_calls")
        if older_form := field(delta, "function_call"):
            calls.append({"function": older_form})
        for call in calls:
            self._call_of(call).add(field(call, "function") or field(call, "custom"))
        reasoning = tag(delta, "reasoning_content") or tag(delta, "reasoning")
        return bool(content or refusal or transcript or calls or reasoning)

    def _call_of(self, piece: object) -> _ToolCall:
        """Some servers give every call the same index, or none, and tell them apart by id."""
        index, call_id = field(piece, "index"), tag(piece, "id")
        call = self._latest_call_at.get(index)
        is_named = tag(field(piece, "function"), "name")
        if call is None or (is_named and call_id and call.id and call_id != call.id):
            call = self._latest_call_at[index] = _ToolCall(call_id)
            self._calls.append(call)
        return call

    def run(self) -> AgentRun:
        pieces = self._content.copy()
        text = "".join(piece for piece in pieces if isinstance(piece, str))
        message = {
            # Mistral sends lists of blocks among the text.
            "content": text if all(isinstance(piece, str) for piece in pieces) else pieces,
            "refusal": "".join(self._refusal) or None,
            "audio": {"transcript": "".join(self._transcript)},
            "tool_calls": [call.whole() for call in self._calls.copy()],
            "parsed": self._parsed.get(text),
        }
        choice = {"message": message, "finish_reason": self._reason, "error": self._error}
        # A server may send a running count, which is not the total until the end.
        usage = self._usage if self.has_ended else None
        return read_completion({"choices": [choice], "usage": usage})


def _chunk_in(event: object) -> object:
    """`.stream()` wraps each chunk in an event, and follows it with events that repeat it."""
    return field(event, "chunk") if tag(event, "type") == "chunk" else event


def _is_part_of_a_choice(choice: object) -> bool:
    return any(field(choice, name) is not None for name in ("delta", "content_filter_results"))


def _first_choice(chunk: object) -> object:
    return next((one for one in listed(chunk, "choices") if not field(one, "index")), None)


class StreamedResponse(StreamedReply):
    """The events of a Response. The final one holds all of it, and the rest only stand in."""

    def __init__(self) -> None:
        self._final: object = None
        self._status: str | None = None
        # By their place in the output: the finished items, and the text of every message.
        self._items: dict[int, object] = {}
        self._texts: dict[int, list[str]] = defaultdict(list)

    @staticmethod
    def can_begin_with(event: object) -> bool:
        return (tag(event, "type") or "").startswith("response.")

    def goes_on_with(self, event: object) -> bool:
        return tag(event, "type") != "response.created"

    def add(self, event: object) -> bool:
        kind, place = tag(event, "type") or "", field(event, "output_index") or 0
        if kind in _FINAL_EVENTS:
            self._final, self._status = field(event, "response"), kind.removeprefix("response.")
            self.has_ended = True
            return bool(listed(self._final, "output"))
        if kind == "response.output_item.done":
            self._items[place] = field(event, "item")
        elif kind == "response.output_text.delta":
            self._texts[place].append(tag(event, "delta") or "")
        elif kind == "response.output_item.added":
            return (tag(field(event, "item"), "type") or "").endswith("_call")
        return kind.endswith(".delta") and bool(field(event, "delta"))

    def run(self) -> AgentRun:
        items: dict[int, object] = {at: "".join(text) for at, text in self._texts.copy().items()}
        items |= self._items
        response = {
            name: field(self._final, name) for name in ("usage", "error", "incomplete_details")
        }
        response["status"] = tag(self._final, "status") or self._status
        # Some servers leave the output out of the final event.
        response["output"] = listed(self._final, "output") or [items[at] for at in sorted(items)]
        return read_responses_api(response)
