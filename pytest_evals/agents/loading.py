"""Load a model class once, however many cases ask for it at the same time."""

import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pytest_evals.agents import signatures
from pytest_evals.agents.failures import transient_failure
from pytest_evals.agents.target import Target


class _Model:
    """The outcome of `load()`. A failure is kept too, unless it was a passing overload."""

    def __init__(self, cls: type, owner: Callable[[], Any]) -> None:
        self._cls, self._owner = cls, owner
        self._lock = threading.Lock()
        self._async_lock: Any = None
        self._model: Any = None
        self._failure: tuple[Exception, Any] | None = None

    def get(self) -> Any:
        with self._lock:
            if self._must_load():
                with self._keeping_failure():
                    owner = self._owner()
                    self._keep(owner, owner.load())
        return self._model

    async def aget(self) -> Any:
        import asyncio

        if self._model is not None:
            return self._model
        if not signatures.is_async(self._cls.load):  # type: ignore[attr-defined]
            return await asyncio.to_thread(self.get)
        self._async_lock = self._async_lock or asyncio.Lock()
        async with self._async_lock:
            if self._must_load():
                with self._keeping_failure():
                    owner = self._owner()
                    self._keep(owner, await owner.load())
        return self._model

    def _must_load(self) -> bool:
        if self._failure is not None:
            error, traceback = self._failure
            # Raised as it is, its traceback would grow with every case.
            raise error.with_traceback(traceback)
        return self._model is None

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if transient_failure(error) is None:
                self._failure = error, error.__traceback__
            raise

    def _keep(self, owner: Any, loaded: Any) -> None:
        """`load()` may return the model, or fill in the instance or class it was called on."""
        if isinstance(loaded, self._cls):
            self._model = loaded
        elif owner is not self._cls:
            self._model = owner
        else:
            self._model = self._cls() if loaded is None else loaded


def loaded_once(
    cls: Any, owner: Callable[[], Any], run: Callable[[Any, Any], Any], is_async: bool, name: str
) -> Target:
    """A target that calls `owner().load()` at its first call, then `run(model, input)`."""
    model = _Model(cls, owner)
    if not is_async and not signatures.is_async(cls.load):
        return Target(lambda input: run(model.get(), input), False, name)

    async def call(input: Any) -> Any:
        import asyncio

        loaded = await model.aget()
        result = run(loaded, input) if is_async else await asyncio.to_thread(run, loaded, input)
        return await result if isinstance(result, Awaitable) else result

    return Target(call, is_async, name)
