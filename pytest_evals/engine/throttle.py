"""Finding a provider's undeclared limit from its refusals, and keeping just to it.

Fewer calls in flight is not enough: against a quick server, even one at a time is too many. So
starts are spaced, and the number in flight follows from that. The constants come from the
simulation in the tests.
"""

from collections import deque
from itertools import islice, takewhile

# A refusal lowers the rate and each try raises it, so that a few tries in a hundred are refused.
# That is enough to use the whole allowance, and too few for a case to run out of retries.
_LOSS, _GAIN = 0.02, 0.001
# The gain grows with the square of a streak of this many tries, so a lifted limit is soon found.
_STREAK = 100
# Until a spaced try is refused, the rate is a guess and grows fast.
_FIRST_GAIN, _FIRST_GROWTH_A_SECOND = 0.1, 3.0
# Slowing down does not help against scattered refusals. They count as a limit only if they are
# this share of so many latest tries, or if one call is refused this many times.
_DENSE_SHARE, _DENSE_OF, _PERSISTENT = 0.4, 30, 3
# The rate that gets through is estimated from this many tries.
_LATEST = 20
# Tries that begin this close together may reach the provider in any order.
_TOGETHER_SECONDS = 0.005
# With nothing in flight, the next try waits no longer than this.
_LONGEST_IDLE_SECONDS = 0.1
_REMEMBERED_TRIES = 2000


class Try:
    """One call. It was spaced if the throttle had a rate when it began."""

    __slots__ = ("began", "was_refused", "was_spaced")

    def __init__(self, began: float, was_spaced: bool) -> None:
        self.began, self.was_spaced, self.was_refused = began, was_spaced, False


class Throttle:
    """Spaces tries to a rate that it learns from refusals.

    It does nothing until refusals are dense. It then starts from the rate that was getting through,
    raises it a little with each try, and lowers it with each refusal.

    Attributes:
        _rate: Tries a second, or None while there is no sign of a limit.
        _is_guess: Whether no spaced try has been refused yet, so that the rate may be far too low.
        _best: The most tries that got through in a second since refusals were last dense.
        _streak: How many tries have begun since the last refusal.
        _last_start: When the latest spaced try was due.
    """

    def __init__(self) -> None:
        self._rate: float | None = None
        self._is_guess = True
        self._best = 0
        self._streak = 0
        self._tries: deque[Try] = deque(maxlen=_REMEMBERED_TRIES)
        self._last_start = 0.0

    def delay(self, now: float, *, is_idle: bool) -> float:
        """Seconds until the next try may start. A run is never much slower than a serial one."""
        if self._rate is None:
            return 0.0
        gap = min(1 / self._rate, _LONGEST_IDLE_SECONDS) if is_idle else 1 / self._rate
        return max(0.0, self._last_start + gap - now)

    def begin(self, now: float) -> Try:
        if self._rate is not None:
            # Timers fire late, so a start counts from when it was due.
            due = self._last_start + 1 / self._rate
            self._last_start = min(now, max(due, now - _TOGETHER_SECONDS))
            self._streak += 1
            gain = _GAIN * (1 + (self._streak / _STREAK) ** 2)
            if self._is_guess:
                gain = max(gain, min(_FIRST_GAIN, _FIRST_GROWTH_A_SECOND / self._rate))
            self._rate = min(self._rate * (1 + gain), 1e6)
        self._tries.append(Try(now, self._rate is not None))
        return self._tries[-1]

    def refused(self, attempt: Try, times: int) -> None:
        """`times` counts this refusal and the same call's earlier ones."""
        attempt.was_refused, self._streak = True, 0
        # These are the tries that had reached the provider when this one did, the latest first.
        horizon = attempt.began + _TOGETHER_SECONDS
        before = [one for one in reversed(self._tries) if one.began <= horizon]
        ages = [attempt.began - one.began for one in before if not one.was_refused]
        if not ages:
            self._rate = None  # Nothing gets through, which says nothing about a rate.
            return
        if _is_outage(attempt, before):
            # When the outage ends, the rate has to be found again.
            self._is_guess = True
            return
        refusals = sum(one.was_refused for one in islice(before, _DENSE_OF))
        is_dense = refusals >= _DENSE_SHARE * min(len(before), _DENSE_OF)
        last_second = sum(age < 1 + _TOGETHER_SECONDS for age in ages)
        self._best = last_second if is_dense else max(self._best, last_second)
        latest = ages[:_LATEST]
        if self._rate is not None and attempt.was_spaced:
            self._is_guess = False
            ceiling = max(last_second, len(latest) / max(latest[-1], 1e-3))
            floor = min(self._rate, last_second * (1 - _LOSS))
            lowered = min(max(self._rate * (1 - _LOSS), floor), ceiling)
            self._rate = max(lowered, self._best / 2)
        elif self._is_guess and (is_dense or times >= _PERSISTENT or self._rate):
            self._rate = max(last_second, len(latest) / max(latest[-1], 1.0))


def _is_outage(attempt: Try, before: list[Try]) -> bool:
    """A limit lets some tries through in every second. `before` has the latest try first."""
    # Tries that began together with this one may not have had their answer yet.
    answered = (one for one in before if one.began < attempt.began - _TOGETHER_SECONDS)
    refused = list(takewhile(lambda one: one.was_refused, answered))
    return len(refused) >= _PERSISTENT and attempt.began - refused[-1].began > 1
