"""The process's one event loop, and threads that cannot hold up its exit."""

import asyncio
import atexit
import concurrent.futures.thread
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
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
        # The thread counts as idle before the caller has its result, so that calls which are made
        # one at a time all use the same thread.
        self._idle.append(None)
        if settle:
            settle()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._calls.put(None)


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
