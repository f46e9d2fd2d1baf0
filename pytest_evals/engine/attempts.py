"""Calling users' code within a trial's time limit, and again after a rate-limit error."""

import random
from collections.abc import Callable
from time import perf_counter
from typing import Any

from pytest_evals.agents.failures import overload
from pytest_evals.engine.callers import Caller

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 30.0
_LONGEST_RETRY_AFTER = 600.0
# Its own generator: a test's or a target's seeded one must be left alone.
_jitter = random.Random().uniform


class Attempts:
    """One trial's clock and retries. Refused tries and the waits after them are off the clock."""

    __slots__ = ("_began", "_caller", "_most_retries", "_timeout", "retries")

    def __init__(self, caller: Caller, most_retries: int, timeout: float | None) -> None:
        self._caller = caller
        self._most_retries = most_retries
        self._timeout = timeout
        self._began = perf_counter()
        self.retries = 0

    def elapsed(self) -> float:
        return perf_counter() - self._began

    async def call(
        self, function: Callable[[], Any], is_async: bool, renew: Callable[[], None] | None = None
    ) -> Any:
        """What the function gives, awaited if need be. `renew` is called before each retry."""
        tries = 0
        while True:
            began = perf_counter()
            left = self._timeout and self._timeout - (began - self._began)
            try:
                return await self._caller.call(function, is_async, left)
            except Exception as error:
                refusal = overload(error) if tries < self._most_retries else None
                if refusal is None or (refusal.retry_after or 0) > _LONGEST_RETRY_AFTER:
                    raise
            tries += 1
            self.retries += 1
            await self._caller.back_off(_backoff(tries, refusal.retry_after), tries)
            self._began += perf_counter() - began
            if renew:
                renew()


def _backoff(tries: int, retry_after: float | None) -> float:
    # Jitter keeps cases that were refused together from coming back together.
    if retry_after:
        return retry_after * _jitter(1.0, 1.2)
    return min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 2.0 ** min(tries - 1, 10)) * _jitter(0.75, 1.25)
