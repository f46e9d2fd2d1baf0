"""Setting up one try's `Meta.environment`, and tearing it down whatever happens."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future, InvalidStateError
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from functools import partial
from typing import Any

from pytest_evals.agents.recording import Recording
from pytest_evals.datasets.case import Case
from pytest_evals.declare.environment import EnvironmentFactory
from pytest_evals.engine.callers import (
    Caller,
    Outcome,
    is_awaitable,
    outcome_of,
    outcome_of_awaiting,
    unwrap,
)
from pytest_evals.engine.interrupts import interrupts
from pytest_evals.engine.threads import TrialThread, shared_loop

# How long a teardown waits for a call that was given up on, before it goes ahead without it.
_GRACE_SECONDS = 3.0
_UNSET = object()


class TrialEnvironment:
    """One try's environment, from its set-up to its teardown.

    Both run in one place, since SQLite checks the thread and anyio checks the task:

    - A sync environment runs on the thread that runs the trial's sync code. That is the main
      thread in a serial eval, and otherwise a `TrialThread` that the trial has to itself.
    - An async one runs in a task of its own, which waits between the two. So it is torn down even
      if the trial's task never ends.

    The teardown is started by `release`, from any thread, and runs once. If the thread or loop
    is stuck in a call that was given up on, the teardown runs on another, as a leak would be worse.

    Context variables that the set-up sets hold for the rest of the try.

    Attributes:
        value: What users' code gets as `env`.
        recording: Takes what the set-up and teardown record, which is no part of the trace.
        closed: Done once the teardown has ended. Its result is what that raised, or None.
    """

    def __init__(self, factory: EnvironmentFactory, case: Case, prefers_async: bool) -> None:
        self.value: Any = None
        self.recording = Recording()
        self.recording.expects_late_work = True
        self.closed: Future[BaseException | None] = Future()
        self._factory = factory
        self._case = case
        self._prefers_async = prefers_async or factory.is_async
        self._lock = threading.Lock()
        self._has_entered = self._is_released = False
        self._thread: TrialThread | None = None
        self._task: asyncio.Task[None] | None = None
        # This ends the environment. It is set once there is one, and taken by whoever calls it.
        self._exit: Callable[[], Any] | None = None
        self._tokens: list[contextvars.Token[Any]] = []

    async def set_up(self, caller: Caller) -> None:
        with self.recording:
            self._context = contextvars.copy_context()
        before = self._context.copy()
        if self._factory.is_async:
            await caller.call(partial(self._start_task, self._make), True)
        else:
            self._thread = caller.keep_to_one_thread()
            left = await caller.call(partial(self._context.run, self._enter_sync), False)
            if left is not None:
                await caller.call(partial(self._start_task, left), True)
        self._tokens = [
            variable.set(value)
            for variable, value in self._context.items()
            if before.get(variable, _UNSET) is not value
        ]

    async def tear_down(self, caller: Caller) -> None:
        """Raises what the teardown raised."""
        while self._tokens:
            token = self._tokens.pop()
            token.var.reset(token)
        grace = _GRACE_SECONDS if self._thread and self._thread.is_in_call else 0.0
        with interrupts.postponed():
            self.release()
            error = await caller.wait_for(self.closed, grace)
        if error is not None:
            raise error

    def abandon(self, *, is_loop_blocked: bool) -> None:
        """The trial was given up on. If it does not get to its teardown soon, start that."""
        if is_loop_blocked and self._task:
            on_new_loop = partial(asyncio.run_coroutine_threadsafe, loop=shared_loop.get())
            self._context.copy().run(on_new_loop, self._exit_async())
        _after_grace(self.release)

    def release(self) -> None:
        """Start the teardown, unless it has been started."""
        with self._lock:
            if self._is_released:
                return
            self._is_released = True
        if self._task:
            with suppress(RuntimeError):  # The loop was closed, which cancelled the task.
                self._task.get_loop().call_soon_threadsafe(self._wake_task, self._task)
        elif self._thread:
            if self._thread.is_in_call:
                _after_grace(self._exit_sync)
            self._thread.start(self._exit_after_set_up, lambda: None)
        else:
            self._exit_after_set_up()
        if self._thread:
            self._thread.close()

    def _make(self) -> Any:
        return self._factory.call(self._case)

    def _entered(self, value: Any, exit: Callable[[], Any]) -> None:
        self.value, self._exit, self._has_entered = value, exit, True

    def _take_exit(self) -> Callable[[], Any] | None:
        with self._lock:
            exit, self._exit = self._exit, None
        return exit

    def _close(self, error: BaseException | None) -> None:
        with suppress(InvalidStateError):  # It is closed already.
            self.closed.set_result(error)

    # A sync environment.

    def _enter_sync(self) -> Callable[[], Any] | None:
        """If what the factory made turns out to be async, return a function that gives it."""
        made = self._make()
        if is_awaitable(made) or inspect.isasyncgen(made) or self._is_async_manager(made):
            return lambda: made
        self._enter_made(made)
        return None

    def _enter_made(self, made: Any) -> None:
        if inspect.isgenerator(made):
            made = _manager_of(made)
        if hasattr(type(made), "__enter__"):
            # As with a fixture, the trial's own failure is not thrown into the teardown.
            self._entered(made.__enter__(), partial(made.__exit__, None, None, None))
        else:
            self._entered(made, lambda: None)

    def _exit_sync(self) -> None:
        if exit := self._take_exit():
            self._close(outcome_of(partial(self._context.run, exit))[1])

    def _exit_after_set_up(self) -> None:
        if self._has_entered:
            self._exit_sync()
        else:
            self._close(None)

    # An async environment.

    def _is_async_manager(self, made: object) -> bool:
        kind = type(made)
        has_only_async = not hasattr(kind, "__enter__")
        return hasattr(kind, "__aenter__") and (self._prefers_async or has_only_async)

    async def _start_task(self, make: Callable[[], Any]) -> None:
        loop = asyncio.get_running_loop()
        self._ready: asyncio.Future[Outcome] = loop.create_future()
        self._may_exit = asyncio.Event()
        with self._lock:
            if self._is_released:
                return
            self._task = loop.create_task(self._enter_and_exit(make), context=self._context)
        self._task.add_done_callback(lambda _: self._close(None))
        unwrap(await asyncio.shield(self._ready))

    async def _enter_and_exit(self, make: Callable[[], Any]) -> None:
        self._ready.set_result(await outcome_of_awaiting(self._enter_async(make)))
        if self._has_entered:
            # A task group inside the environment cancels this task when one of its own fails.
            with suppress(asyncio.CancelledError):
                await self._may_exit.wait()
            await self._exit_async()

    async def _enter_async(self, make: Callable[[], Any]) -> None:
        made = make()
        while is_awaitable(made) and not hasattr(type(made), "__aenter__"):
            made = await made
        if inspect.isasyncgen(made):
            made = _async_manager_of(made)
        if self._is_async_manager(made):
            self._entered(await made.__aenter__(), partial(made.__aexit__, None, None, None))
        else:
            self._enter_made(made)

    def _wake_task(self, task: asyncio.Task[None]) -> None:
        self._may_exit.set()
        if not self._ready.done():
            task.cancel()

    async def _exit_async(self) -> None:
        if exit := self._take_exit():
            value, error = outcome_of(exit)
            self._close(error or (await outcome_of_awaiting(value))[1])


def _manager_of(generator: Generator[Any, Any, Any]) -> AbstractContextManager[Any]:
    return contextmanager(lambda: generator)()


def _async_manager_of(generator: AsyncGenerator[Any, Any]) -> AbstractAsyncContextManager[Any]:
    return asynccontextmanager(lambda: generator)()


def _after_grace(function: Callable[[], None]) -> None:
    timer = threading.Timer(_GRACE_SECONDS, function)
    timer.daemon = True
    timer.start()
