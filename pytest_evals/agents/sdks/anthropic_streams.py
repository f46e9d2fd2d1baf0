"""The stream of an Anthropic message."""

from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.sdks.conversation import read_message
from pytest_evals.agents.sdks.streamed_reply import StreamedReply
from pytest_evals.agents.shapes import field, tag

_COUNTS = (
    *("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
    *("output_tokens", "iterations"),
)


class _Block:
    """A block of content as it began, with the pieces of its text or of its tool's input."""

    def __init__(self, start: object) -> None:
        self._start = start
        self.pieces: list[str] = []

    def whole(self) -> object:
        if not (added := "".join(self.pieces)):
            return self._start
        if tag(self._start, "type") == "text":
            return {"type": "text", "text": (tag(self._start, "text") or "") + added}
        call = {name: field(self._start, name) for name in ("type", "id", "name")}
        return call | {"input": added}


class StreamedMessage(StreamedReply):
    """The events of a message. Those that `.stream()` adds repeat them, and are passed over."""

    def __init__(self) -> None:
        self._blocks: dict[object, _Block] = {}
        self._usage: dict[str, object] = {}
        self._reason: str | None = None
        self._parsed: object = None

    @staticmethod
    def can_begin_with(event: object) -> bool:
        return tag(event, "type") == "message_start"

    def goes_on_with(self, event: object) -> bool:
        return False

    def add(self, event: object) -> bool:
        index, delta = field(event, "index"), field(event, "delta")
        match tag(event, "type"):
            case "message_start":
                self._add_counts(field(field(event, "message"), "usage"))
                # This one counts only the first tokens.
                self._usage.pop("output_tokens", None)
            case "content_block_start":
                start = field(event, "content_block")
                self._blocks[index] = _Block(start)
                return bool(tag(start, "text") or tag(start, "name"))
            case "content_block_delta":
                if piece := tag(delta, "text") or tag(delta, "partial_json"):
                    self._blocks.setdefault(index, _Block({"type": "text"})).pieces.append(piece)
                return bool(piece or tag(delta, "thinking"))
            case "content_block_stop" if field(event, "incomplete"):
                self._blocks.pop(index, None)  # A whole message leaves it out of its content too.
            case "message_delta":
                self._reason = tag(delta, "stop_reason") or self._reason
                self._add_counts(field(event, "usage"))
            case "message_stop":
                self.has_ended = self._reason is not None
                self._parsed = field(field(event, "message"), "parsed_output")
        return False

    def _add_counts(self, usage: object) -> None:
        """Each count is a total so far, and replaces the one before."""
        counts = {name: field(usage, name) for name in _COUNTS}
        self._usage |= {name: count for name, count in counts.items() if count is not None}

    def run(self) -> AgentRun:
        content = [block.whole() for block in list(self._blocks.values())]
        usage = self._usage if self._reason else None
        return read_message({"content": content}, self._reason, usage, self._parsed)
