"""Calling users' hooks for each case: once, on the main thread, and as soon as it has finished."""

from collections import deque
from contextlib import nullcontext

import pytest

from pytest_evals.store.records import CaseResult


class CaseHooks:
    """Calls `pytest_evals_score` and `pytest_evals_case_finished`.

    A case is announced when pytest reports its item. One that ran ahead need not wait for that:
    any thread may `queue` it, and the main thread calls `announce_queued` while it waits.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._hook = config.hook
        self._capture = config.pluginmanager.get_plugin("capturemanager")
        self._queue: deque[CaseResult] = deque()
        self._announced: dict[tuple[str, str], CaseResult] = {}
        self._error: Exception | None = None
        hooks = self._hook.pytest_evals_score, self._hook.pytest_evals_case_finished
        self.are_implemented = any(hook.get_hookimpls() for hook in hooks)

    def queue(self, result: CaseResult) -> None:
        self._queue.append(result)

    def announce_queued(self) -> None:
        if not self._queue:
            return
        # What a hook prints or raises has nothing to do with the item that is waiting.
        with self._capture.global_and_fixture_disabled() if self._capture else nullcontext():
            try:
                while self._queue and not self._error:
                    self._call_hooks(self._queue.popleft())
            except Exception as error:
                self._error = error

    def announce(self, result: CaseResult) -> None:
        """This also raises what a hook raised in `announce_queued`."""
        error, self._error = self._error, None
        if error:
            raise error
        if self.are_implemented:
            self._call_hooks(result)

    def _call_hooks(self, result: CaseResult) -> None:
        if self._announced.get((result.eval, result.id)) is result:
            return
        self._announced[result.eval, result.id] = result
        try:
            for name, value in result.scores.items():
                self._hook.pytest_evals_score(result=result, name=name, value=value)
        finally:
            self._hook.pytest_evals_case_finished(result=result)
