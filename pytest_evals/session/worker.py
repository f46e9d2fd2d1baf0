"""An xdist worker's line to the controller.

Results travel on a channel of their own, as JSON. Test reports leave in item order, so a result
on its report would be held back, and could be lost, behind one hung case.
"""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import msgspec
import pytest

from pytest_evals.engine.reuse import Briefing
from pytest_evals.session.collection import Collection
from pytest_evals.session.protocol import CHANNEL, Share
from pytest_evals.session.running import CaseRunner
from pytest_evals.session.xdist_internals import queued_indices, serialise_sends
from pytest_evals.store.records import CaseResult, Inputs


class ControllerLink:
    runner: CaseRunner

    def __init__(self, config: pytest.Config, collection: Collection) -> None:
        self._config = config
        self._collection = collection
        self._channel = config.workerinput[CHANNEL]  # type: ignore[attr-defined]
        self._replies: SimpleQueue[bytes | None] = SimpleQueue()
        self._is_halted = False
        serialise_sends(self._channel.gateway)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        self._channel.setcallback(self._receive, endmarker=("halt",))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._send("manifest", msgspec.json.encode(self._collection.manifest(session.items)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self) -> None:
        self._is_halted = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        # A target may import its modules only when it is called.
        for _, message in self._collection.clashes.find():
            self._send("clash", message)

    def _receive(self, message: tuple[Any, ...]) -> None:
        """Runs on execnet's receiving thread."""
        order, *arguments = message
        if order == "reply":
            self._replies.put(*arguments)
        elif order == "halt":
            self._halt()
        else:
            getattr(self.runner, order)(*arguments)

    def _halt(self) -> None:
        """The controller was interrupted or has died, so nothing more could be stored."""
        if self._is_halted:
            return
        self._is_halted = True
        self._session.shouldstop = self._session.shouldstop or "the controller has stopped"
        self._replies.put(None)
        if self.runner.is_in_sync_call:
            _interrupt_main_thread()
        self.runner.halt()

    def _send(self, *message: object) -> None:
        try:
            self._channel.send(message)
        except OSError:
            self._halt()

    def _ask(self, *question: object) -> bytes:
        self._send(*question)
        if (reply := self._replies.get()) is None:
            raise KeyboardInterrupt
        return reply

    def started(self, key: str, case_id: str) -> None:
        self._send("started", key, case_id)

    def finished(self, result: CaseResult) -> None:
        self._send("finished", msgspec.json.encode(result))

    def spare(self, result: CaseResult) -> None:
        self._send("spare", msgspec.json.encode(result))

    def saw(self, inputs: Inputs) -> None:
        with suppress(OSError):
            self._channel.send(("saw", msgspec.json.encode(inputs)))

    def share(self) -> Share:
        return msgspec.json.decode(self._ask("share"), type=Share)

    def briefing(self, key: str, *, ordered: bool) -> Briefing:
        return msgspec.json.decode(self._ask("briefing", key, ordered), type=Briefing)

    def upcoming(self, item: pytest.Item) -> Iterator[pytest.Item]:
        # Messages are handled in order, so after a reply the queue has all that was sent before.
        self._ask("share")
        return map(self._session.items.__getitem__, queued_indices(self._config))

    def note(self, text: str) -> None:
        self._send("note", text)

    def idled(self, key: str, seconds: float) -> None:
        self._send("idled", key, seconds)

    def tell_others(self, order: str, *arguments: str) -> None:
        self._send("tell_others", order, *arguments)


def _interrupt_main_thread() -> None:
    if hasattr(signal, "pthread_kill"):  # A real signal also ends a blocking call.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        _thread.interrupt_main()
