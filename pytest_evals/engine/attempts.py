"""Calling users' code once, and again after a rate-limit error."""

import random
from collections.abc import Callable
from time import perf_counter
from typing import Any

from pytest_evals.agents.failures import transient_failure
from pytest_evals.engine.callers import Caller

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 30.0
_LONGEST_RETRY_AFTER = 600.0
# Its own generator: a test's or a target's seeded one must be left alone.
_jitter = random.Random().uniform


class Attempts:
    """One trial's clock and retries. Refused tries and the waits after them are off the clock."""

    __slots__ = ("_began", "_caller", "_most_retries", "retries")

    def __init__(self, caller: Caller, most_retries: int, retries_so_far: int = 0) -> None:
        self._caller = caller
        self._most_retries = most_retries
        self._began = perf_counter()
        self.retries = retries_so_far

    def elapsed(self) -> float:
        return perf_counter() - self._began

    async def call(
        self, function: Callable[[], Any], is_async: bool, renew: Callable[[], None] | None = None
    ) -> Any:
        """What the function gives, awaited if need be. `renew` is called before each retry."""
        # A target's tries go on from those that it had with earlier fixtures.
        tries = self.retries if renew else 0
        while True:
            began = perf_counter()
            try:
                return await self._caller.call(function, is_async)
            except Exception as error:
                refusal = transient_failure(error) if tries < self._most_retries else None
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
    doubling = 2.0 ** min(tries - 1, 10)
    if retry_after is None:
        return min(_LONGEST_BACKOFF, _FIRST_BACKOFF * doubling) * _jitter(0.75, 1.25)
    # A short Retry-After that keeps proving wrong would use up every retry within one second.
    grown = min(max(retry_after, 0.02) * doubling, 1.0)
    return max(retry_after, grown) * _jitter(1.0, 1.0 + 0.15 * min(tries, 5))
