"""The process's one event loop, and threads that cannot hold up its exit."""

import asyncio
import contextvars
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any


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
