"""The process's one event loop, and threads that cannot hold up its exit."""

import asyncio
import atexit
import concurrent.futures.thread
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

if TYPE_CHECKING:
    from multiprocessing.process import BaseProcess

T = TypeVar("T")

_HAND_BACK_SECONDS = 5.0
_children_to_kill: "WeakSet[BaseProcess]" = WeakSet()


class DaemonPool(ThreadPoolExecutor):
    """Starts a thread whenever none is idle, so that a hung call delays no other.

    asyncio accepts only a ThreadPoolExecutor as a loop's default. This one replaces its threads,
    which Python would wait for at exit, with daemon threads.
    """

    def __init__(self) -> None:
        super().__init__()
        self._calls: SimpleQueue[tuple[Callable[[], object], Callable[[], object]] | None]
        self._calls = SimpleQueue()
        # It has one entry for each idle thread. Appending and popping are atomic.
        self._idle: list[None] = []

    def start(self, work: Callable[[], object], then: Callable[[], object]) -> None:
        """Call both in a thread. Neither may raise.

        The thread counts as idle between the two. So if `then` tells a caller that its work is
        done, calls that are made one at a time all use the same thread.
        """
        try:
            self._idle.pop()
        except IndexError:
            threading.Thread(target=self._serve, name="evals-call", daemon=True).start()
        # The context tells record_step and captured output which case a thread works for.
        self._calls.put((functools.partial(contextvars.copy_context().run, work), then))

    def _serve(self) -> None:
        while call := self._calls.get():
            call[0]()
            self._idle.append(None)
            call[1]()
            del call
        self._calls.put(None)

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        self.start(work, lambda: None)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._calls.put(None)


class TrialThread:
    """One of a pool's threads, which one trial has to itself until `close`."""

    def __init__(self, pool: DaemonPool) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], object], Callable[[], object]] | None]
        self._calls = SimpleQueue()
        # It has one entry for each call that has not returned.
        self._unfinished: list[None] = []
        pool.start(self._serve, lambda: None)

    @property
    def is_in_call(self) -> bool:
        return bool(self._unfinished)

    def start(self, work: Callable[[], object], then: Callable[[], object]) -> None:
        """Call both, after any calls before them. Neither may raise."""
        self._unfinished.append(None)
        self._calls.put((functools.partial(contextvars.copy_context().run, work), then))

    def close(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            call[0]()
            self._unfinished.pop()
            call[1]()


def leave_threads_behind() -> None:
    """Keep the exit from waiting for a call that was given up on, and hangs in a thread or process.

    Threads that ours start are daemons already, so only concurrent.futures would wait for them.
    """
    joined_at_exit: Any = getattr(concurrent.futures.thread, "_threads_queues", {})
    with suppress(RuntimeError):  # Another thread is adding one.
        for thread in [thread for thread in joined_at_exit if thread.daemon]:
            joined_at_exit.pop(thread, None)
    if multiprocessing := sys.modules.get("multiprocessing"):
        # Unlike atexit, this runs before a process pool waits for its workers.
        at_exit: Any = getattr(threading, "_register_atexit", atexit.register)
        for child in set(multiprocessing.active_children()).difference(_children_to_kill):
            _children_to_kill.add(child)
            with suppress(RuntimeError):  # The exit has begun.
                at_exit(_kill, child)


def _kill(child: "BaseProcess") -> None:
    with suppress(ValueError):  # Its owner has closed it.
        child.kill()


class BorrowedLoop:
    """A loop that belongs to a fixture or to a caller. We run it if its owner does not."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._thread: threading.Thread | None = None

    def keep_running(self) -> None:
        is_ours = self._thread is not None and self._thread.is_alive()
        if not (is_ours or self.loop.is_running() or self.loop.is_closed()):
            self._thread = threading.Thread(
                target=self.loop.run_forever, name="evals-borrowed-loop", daemon=True
            )
            self._thread.start()

    def hand_back(self) -> None:
        thread, self._thread = self._thread, None
        if thread and thread.is_alive():
            self.loop.call_soon_threadsafe(self.loop.stop)
            thread.join(_HAND_BACK_SECONDS)


class _SharedLoop:
    """SDK clients stay bound to the loop of their first call, so it must outlive every eval."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def get(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = loop = asyncio.new_event_loop()
                loop.set_default_executor(DaemonPool())
                threading.Thread(
                    target=_run_forever, args=[loop], name="evals-loop", daemon=True
                ).start()
            return self._loop

    def run(self, coroutine: Coroutine[object, None, T]) -> T:
        """Run a coroutine on the loop, and wait for its result on this thread."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self.get())
        try:
            return future.result()
        finally:
            future.cancel()


def _run_forever(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    while True:
        # asyncio lets these two escape from a task that users' code started. Whoever awaits that
        # task gets the exception as well, so the loop can go on.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


shared_loop = _SharedLoop()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared_loop.forget)
