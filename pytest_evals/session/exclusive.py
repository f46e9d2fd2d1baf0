"""Keeping an exclusive eval alone across xdist's workers. In one process, its batch does that."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Worker = TypeVar("Worker")


class ExclusiveEvals(Generic[Worker]):
    """Lets all busy workers run the same exclusive eval, or all run things that are not exclusive.

    A worker asks before each item whose kind differs from that of its last. A kind is the key of an
    exclusive eval, or None for everything else. `admit` tells a worker to go on.
    """

    def __init__(self, admit: Callable[[Worker], None]) -> None:
        self._admit = admit
        self._running: dict[Worker, str | None] = {}
        self._waiting: dict[Worker, str | None] = {}
        self._lock = threading.Lock()

    def ask(self, worker: Worker, kind: str | None) -> None:
        with self._lock:
            self._running.pop(worker, None)
            self._waiting[worker] = kind
            self._admit_those_that_fit()

    def leave(self, worker: Worker) -> None:
        with self._lock:
            self._running.pop(worker, None)
            self._waiting.pop(worker, None)
            self._admit_those_that_fit()

    def _admit_those_that_fit(self) -> None:
        for worker, kind in list(self._waiting.items()):
            if all(other == kind for other in self._running.values()):
                self._running[worker] = self._waiting.pop(worker)
                self._admit(worker)
