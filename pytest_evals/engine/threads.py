"""The process's one event loop, and threads that cannot hold up its exit."""

import asyncio
import atexit
import concurrent.futures.thread
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any
from weakref import WeakSet

_HAND_BACK_SECONDS = 5.0
_doomed: WeakSet[Any] = WeakSet()


class DaemonPool(ThreadPoolExecutor):
    """Starts a thread whenever none is idle, so a hung call takes nobody's place.

    asyncio insists on a ThreadPoolExecutor, whose own threads are joined at exit.
    """

    def __init__(self) -> None:
        super().__init__()
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        # One entry for each idle thread; appending and popping are atomic.
        self._idle: list[None] = []

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        # The context tells record_step and captured output which case a thread works for.
        call = functools.partial(contextvars.copy_context().run, function, *args, **kwargs)
        try:
            self._idle.pop()
        except IndexError:
            threading.Thread(target=self._serve, name="evals-call", daemon=True).start()
        self._calls.put((future, call))
        return future

    def _serve(self) -> None:
        while task := self._calls.get():
            self._run(*task)
            del task
        self._calls.put(None)

    def _run(self, future: Future[Any], call: Callable[[], Any]) -> None:
        settle: Callable[[], None] | None = None
        if future.set_running_or_notify_cancel():
            try:
                settle = functools.partial(future.set_result, call())
            except BaseException as error:
                settle = functools.partial(future.set_exception, error)
        # Idle before the caller hears of it, so calls made one at a time share one thread.
        self._idle.append(None)
        if settle:
            settle()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._calls.put(None)


def leave_threads_behind() -> None:
    """A call was given up on. If it hangs in a thread or process of its own, exit must not wait.

    Threads started from ours are daemons already; only concurrent.futures still joins them.
    """
    joined_at_exit: Any = getattr(concurrent.futures.thread, "_threads_queues", {})
    with suppress(RuntimeError):  # Another thread is adding one.
        for thread in [thread for thread in joined_at_exit if thread.daemon]:
            joined_at_exit.pop(thread, None)
    if multiprocessing := sys.modules.get("multiprocessing"):
        # Unlike atexit, this runs before a process pool waits for its workers.
        at_exit: Any = getattr(threading, "_register_atexit", atexit.register)
        for child in set(multiprocessing.active_children()).difference(_doomed):
            _doomed.add(child)
            with suppress(RuntimeError):  # The exit has begun.
                at_exit(_end, child)


def _end(child: Any) -> None:
    with suppress(ValueError):  # Its owner has closed it.
        child.kill()


@contextmanager
def kept_running(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Run a loop that its owner leaves idle, and hand it back afterwards."""
    thread = threading.Thread(target=loop.run_forever, name="evals-borrowed-loop", daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(loop.stop)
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
                threading.Thread(target=_spin, args=[loop], name="evals-loop", daemon=True).start()
            return self._loop


def _spin(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    while True:
        # asyncio lets these two out of a user's own task; that task has the exception too.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


shared_loop = _SharedLoop()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared_loop.forget)
