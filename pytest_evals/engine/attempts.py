"""Trying a call again after a failure that may pass, such as a rate limit."""

import random
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import TypeVar

from pytest_evals.agents.failures import refuses_key_or_quota, transient_failure
from pytest_evals.engine.callers import Caller
from pytest_evals.store.records import Stage

T = TypeVar("T")

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 30.0
_LONGEST_RETRY_AFTER = 600.0
# This has a generator of its own, so that it does not disturb one that a test has seeded.
_jitter = random.Random().uniform


class Attempts:
    """One trial's retries, and its clock, which leaves out refused tries and the waits after them.

    `on_refusal` is told of each call that a provider did not serve: its stage, whether the key
    or the quota was the cause, and how many seconds it is until the next try.
    """

    __slots__ = (
        "_began",
        "_last_error",
        "_most_retries",
        "_on_refusal",
        "_waited_until",
        "retries",
        "stage",
    )

    def __init__(self, most_retries: int, on_refusal: Callable[[Stage, bool, float], None]) -> None:
        self._most_retries = most_retries
        self._on_refusal = on_refusal
        self._began = self._waited_until = perf_counter()
        self._last_error: Exception | None = None
        self.retries = 0
        self.stage: Stage = "target"

    def elapsed(self) -> float:
        return perf_counter() - self._began

    async def run(
        self, attempt: Callable[[], Awaitable[T]], caller: Caller, refusals: int = 0
    ) -> T:
        """Return what an attempt gives. `refusals` is how often the call has failed already."""
        while True:
            began = perf_counter()
            try:
                return await attempt()
            except Exception as error:
                # One turn of a conversation may have had its own tries, within this one.
                if error is self._last_error:
                    raise
                failure = transient_failure(error)
                if failure is None:
                    if refuses_key_or_quota(error):
                        self._last_error = error
                        self._on_refusal(self.stage, True, 0.0)
                    raise
                refusals += 1
                if failure.is_rate_limit:
                    caller.note_rate_limit(refusals)
                is_too_long = (failure.retry_after or 0) > _LONGEST_RETRY_AFTER
                if is_too_long or refusals > self._most_retries:
                    self._last_error = error
                    self._on_refusal(self.stage, False, 0.0)
                    raise
            self.retries += 1
            seconds = _backoff(refusals, failure.retry_after)
            self._on_refusal(self.stage, False, seconds)
            await caller.back_off(seconds, refusals)
            # Scorers that run side by side may have waited through the same seconds.
            began, self._waited_until = max(began, self._waited_until), perf_counter()
            self._began += self._waited_until - began


def _backoff(refusals: int, retry_after: float | None) -> float:
    # Jitter keeps cases that were refused together from coming back together.
    doubling = 2.0 ** min(refusals - 1, 10)
    if retry_after is None:
        return min(_LONGEST_BACKOFF, _FIRST_BACKOFF * doubling) * _jitter(0.75, 1.25)
    # A short Retry-After that keeps proving wrong would use up every retry within one second.
    grown = min(max(retry_after, 0.02) * doubling, 1.0)
    return max(retry_after, grown) * _jitter(1.0, 1.0 + 0.15 * min(refusals, 5))
