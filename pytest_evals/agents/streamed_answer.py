"""Put the pieces of a stream together as the answer that a whole response would have given."""

from contextlib import AbstractContextManager
from time import perf_counter
from typing import TYPE_CHECKING

from pytest_evals.agents.observers import watching
from pytest_evals.agents.recording import Recording, current_recording
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.shapes import packages
from pytest_evals.agents.unreadable import UnreadableResult, how_to_yield_text
from pytest_evals.analysis.recorded import FIRST_TOKEN

if TYPE_CHECKING:
    from pytest_evals.agents.sdks.stream_events import EventReader


class StreamedAnswer:
    """What has arrived of one stream, which holds either text or a provider's events.

    The first piece that has content sets the recording's `time_to_first_token`. A piece that is
    None is passed over, as that is the content of a chunk that has none.
    """

    def __init__(self, stream: object) -> None:
        self._recording = current_recording("stream_reader") or Recording()
        self._was_open = self._recording.is_open
        self._has_content = False
        self._texts: list[str] = []
        self._events: EventReader | None = None
        # A client's stream that ends before its first event is no empty answer, but a lost one.
        self._needs_events = not packages(stream.__class__).isdisjoint(("openai", "anthropic"))

    @property
    def is_abandoned(self) -> bool:
        """Whether the trial has stopped waiting for this answer."""
        return self._was_open and not self._recording.is_open

    def in_progress(self) -> AbstractContextManager[None]:
        """If the block raises or never ends, the case's trace keeps what had arrived."""
        return watching(self._so_far)

    def add(self, piece: object) -> None:
        if piece is None:
            return
        arrived = perf_counter()
        if isinstance(piece, str) and self._events is None:
            self._texts.append(piece)
            has_content = bool(piece)
        elif self._texts:
            raise UnreadableResult(how_to_yield_text(piece))
        else:
            has_content = self._event_reader().add(piece)
        if has_content and not self._has_content:
            self._has_content = True
            waited = arrived - self._recording.began
            self._recording.metrics.setdefault(FIRST_TOKEN, []).append(waited)

    def whole(self) -> str | AgentRun:
        if self._events is not None or (self._needs_events and not self._texts):
            return self._event_reader().run()
        return "".join(self._texts)

    def _so_far(self) -> AgentRun:
        if self._events is not None:
            return self._events.run()
        text = "".join(self._texts)
        return AgentRun.exactly(None, None, [{"type": "model", "content": text}] if text else [])

    def _event_reader(self) -> "EventReader":
        if self._events is None:
            # This loads the file of every SDK, which a stream of text does not need.
            from pytest_evals.agents.sdks.stream_events import EventReader

            self._events = EventReader()
        return self._events
