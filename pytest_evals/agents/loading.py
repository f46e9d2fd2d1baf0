"""Load a model class once, however many cases ask for it at the same time."""

import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any

from pytest_evals.agents.failures import transient_failure
from pytest_evals.agents.target import is_async

if TYPE_CHECKING:
    import asyncio


class LoadedModel:
    """Runs a class that has `load()`, which the first case calls while the others wait.

    If `load()` fails, every later case gets the same error, unless the failure may pass.
    """

    def __init__(self, cls: Any, owner: Callable[[], Any], method: str) -> None:
        self._cls = cls
        # Gives the object to call `load()` on: a new instance, or the class itself.
        self._owner = owner
        # The name of the method that takes a case's input.
        self._method = method
        self._lock = threading.Lock()
        self._async_lock: asyncio.Lock | None = None
        self._model: object = None
        self._failure: tuple[Exception, TracebackType | None] | None = None

    def call(self, input: object, **keywords: object) -> object:
        """Run the model, where `load()` and the method are both sync."""
        self._load()
        return getattr(self._model, self._method)(input, **keywords)

    async def call_async(self, input: object, **keywords: object) -> object:
        """Run the model, where either is async. The sync one runs in a thread."""
        import asyncio

        if is_async(self._cls.load):
            self._async_lock = self._async_lock or asyncio.Lock()
            async with self._async_lock:
                if self._model is None:
                    with self._loading():
                        owner = self._owner()
                        self._keep(owner, await owner.load())
        elif self._model is None:
            await asyncio.to_thread(self._load)
        call = partial(getattr(self._model, self._method), input, **keywords)
        result = call() if is_async(call) else await asyncio.to_thread(call)
        return await result if isinstance(result, Awaitable) else result

    def _load(self) -> None:
        with self._lock:
            if self._model is None:
                with self._loading():
                    owner = self._owner()
                    self._keep(owner, owner.load())

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """Raise the failure of an earlier load, or keep that of this one."""
        if self._failure is not None:
            failure, traceback = self._failure
            # Raised as it is, its traceback would grow with every case.
            raise failure.with_traceback(traceback)
        try:
            yield
        except Exception as error:
            if transient_failure(error) is None:
                self._failure = error, error.__traceback__
            raise

    def _keep(self, owner: object, loaded: object) -> None:
        """`load()` may return the model, or fill in the instance or class it was called on."""
        if owner is not self._cls and not isinstance(loaded, self._cls):
            self._model = owner
        elif loaded is None:
            self._model = self._cls()
        else:
            self._model = loaded
