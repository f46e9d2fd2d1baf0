"""Finding a provider's undeclared limit from its refusals, and keeping just to it.

Fewer calls in flight is not enough: against a quick server, even one at a time is too many. So
starts are spaced, and the number in flight follows from that. The constants come from the
simulation in the tests.
"""

from collections import deque
from itertools import islice, takewhile

# A refusal lowers the rate and each try raises it, so that a few in a hundred are refused: enough
# to use the whole allowance, and too few for a case to run out of retries.
_LOSS, _GAIN = 0.02, 0.001
# The gain grows with the square of a streak of this many tries, so a lifted limit is soon found.
_STREAK = 100
# Until a spaced try is refused, the rate is a guess and grows fast.
_FIRST_GAIN, _FIRST_GROWTH_A_SECOND = 0.1, 3.0
# Scattered refusals are a provider's bad day, which slowing down does not mend. A limit shows as
# this share of the latest tries, or as one call being refused this many times.
_DENSE_SHARE, _DENSE_OF, _PERSISTENT = 0.4, 30, 3
_LATEST = 20
_TOGETHER_SECONDS = 0.005
_LONGEST_IDLE_SECONDS = 0.1
_REMEMBERED_TRIES = 2000


class Try:
    __slots__ = ("began", "was_refused", "was_spaced")

    def __init__(self, began: float, was_spaced: bool) -> None:
        self.began, self.was_spaced, self.was_refused = began, was_spaced, False


class Throttle:
    def __init__(self) -> None:
        # Tries a second; None while there is no sign of a limit.
        self._rate: float | None = None
        self._is_guess = True
        # The most that got through in a second since refusals were last dense.
        self._best = 0
        self._streak = 0
        self._tries: deque[Try] = deque(maxlen=_REMEMBERED_TRIES)
        self._last_turn = 0.0

    def delay(self, now: float, *, is_idle: bool) -> float:
        """Seconds until the next try may start. A run is never much slower than a serial one."""
        if self._rate is None:
            return 0.0
        gap = min(1 / self._rate, _LONGEST_IDLE_SECONDS) if is_idle else 1 / self._rate
        return max(0.0, self._last_turn + gap - now)

    def begin(self, now: float) -> Try:
        if self._rate is not None:
            # Timers fire late, so a turn counts from when it was due.
            due = self._last_turn + 1 / self._rate
            self._last_turn = min(now, max(due, now - _TOGETHER_SECONDS))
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
        # As things stood when this try reached the provider, latest first.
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
