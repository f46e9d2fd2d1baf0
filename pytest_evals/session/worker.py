"""An xdist worker's line to the controller."""

import _thread
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from queue import SimpleQueue
from typing import TypeVar

import msgspec
import pytest

from pytest_evals.engine.events import Stopped
from pytest_evals.engine.interrupts import interrupts
from pytest_evals.engine.reuse import EarlierWork
from pytest_evals.engine.stopping import INTERRUPTED
from pytest_evals.session.collection import Collection
from pytest_evals.session.item_runner import ItemRunner
from pytest_evals.session.messages import (
    CHANNEL,
    AskAssignment,
    AskEarlierWork,
    AskToRun,
    Assignment,
    Reply,
    ToController,
    ToWorker,
    WorkerCrashed,
)
from pytest_evals.session.nodes import CaseItem
from pytest_evals.session.xdist_internals import queued_indices, serialise_sends

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(ToWorker).decode


class ControllerLink:
    """The `Coordinator` of a worker. It turns each call into a message to the controller.

    Messages travel as JSON, on an execnet channel of their own. pytest's reports leave in item
    order, so a result that rode on one would be held back, and could be lost, behind a hung case.
    """

    item_runner: ItemRunner
    # Users' hooks are called in the controller.
    on_result: Callable[[], None] | None = None

    def __init__(self, config: pytest.Config, collection: Collection) -> None:
        self._config = config
        self._collection = collection
        self._channel = config.workerinput[CHANNEL]  # type: ignore[attr-defined]
        # None among the replies means that no more will come.
        self._replies: SimpleQueue[Reply | None] = SimpleQueue()
        self._has_given_up = False
        self._has_exclusive_evals = False
        self._admitted_to: AskToRun | None = None
        serialise_sends(self._channel.gateway)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        self._channel.setcallback(self._receive, endmarker=_encode(INTERRUPTED))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._has_exclusive_evals = any(map(_exclusive_eval_of, session.items))
        self.notify(self._collection.manifest(session.items))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if self._has_exclusive_evals:
            question = AskToRun(_exclusive_eval_of(item))
            if question != self._admitted_to:
                self._ask(question, bool)
                self._admitted_to = question
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self) -> None:
        self._has_given_up = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._collection.clashes.check()

    def notify(self, notice: ToController) -> None:
        try:
            self._channel.send(_encode(notice))
        except OSError:
            self._give_up()

    def assignment(self) -> Assignment:
        return self._ask(AskAssignment(), Assignment)

    def earlier_work(self, question: AskEarlierWork) -> list[EarlierWork]:
        return self._ask(question, list[EarlierWork])

    def upcoming(self, item: pytest.Item) -> Iterator[pytest.Item]:
        # Messages are handled in order, so after a reply the queue has all that was sent before.
        self.assignment()
        return map(self._session.items.__getitem__, queued_indices(self._config))

    def _ask(self, question: ToController, kind: type[T]) -> T:
        self.notify(question)
        reply = self._replies.get()
        if reply is None:
            raise KeyboardInterrupt
        return msgspec.json.decode(reply.json, type=kind)

    def _receive(self, data: bytes) -> None:
        """This runs on execnet's receiving thread."""
        match _decode(data):
            case Reply() as reply:
                self._replies.put(reply)
            case WorkerCrashed():
                self.item_runner.forget_earlier_work()
            case Stopped(what="everything"):
                self._give_up()
            case Stopped() as order:
                self.item_runner.stop(order)
                # This is -x. xdist would tell the worker only after the items in its queue.
                if order == Stopped("new trials"):
                    self._session.shouldfail = self._session.shouldfail or "too many failures"

    def _give_up(self) -> None:
        """The controller was interrupted or has died, so nothing more could be stored."""
        # A send can fail before the session has started. Its start then finds the channel closed.
        if self._has_given_up or not hasattr(self, "_session"):
            return
        self._has_given_up = True
        self._session.shouldstop = self._session.shouldstop or "the controller has stopped"
        self._replies.put(None)
        # After a Ctrl-C of its own the worker may be in a teardown, which a second would end.
        if self.item_runner.is_in_sync_call and not interrupts.is_pending:
            _interrupt_main_thread()
        self.item_runner.stop(INTERRUPTED)


def _exclusive_eval_of(item: pytest.Item) -> str | None:
    if isinstance(item, CaseItem) and item.plan.options.exclusive:
        return item.plan.key
    return None


def _interrupt_main_thread() -> None:
    if hasattr(signal, "pthread_kill"):  # A real signal also ends a blocking call.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        _thread.interrupt_main()
