"""Spacing starts evenly, to stay under a declared rate limit."""

import time

# Timers fire a little late. That much may be made up for, or high rates would never be reached.
_CATCH_UP_SECONDS = 0.002


class Pacer:
    """One of `shares` equal parts of a rate. The parts take turns, by their `index`."""

    def __init__(self, per_second: float, index: int, shares: int) -> None:
        self._interval = shares / per_second
        self._next = time.monotonic() + index / per_second

    def take_turn(self) -> float:
        """0 if a start may go ahead now, which uses the turn up; else the seconds until one may."""
        now = time.monotonic()
        if now < self._next:
            return self._next - now
        self._next = max(self._next, now - _CATCH_UP_SECONDS) + self._interval
        return 0.0
