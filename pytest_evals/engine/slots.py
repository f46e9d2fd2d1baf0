"""Deciding when a trial, or the retry of a call, may start."""

import asyncio
import heapq
import itertools
from collections import Counter
from collections.abc import Callable

from pytest_evals.engine.limits import Limits, Pacer
from pytest_evals.engine.throttle import Throttle, Try


class Slots:
    """The places in flight, shared by all evals. It is used from the loop's thread only.

    A new trial gets a slot when all of these hold:

    - no refused call is ready to be tried again, as those go first;
    - fewer trials are in flight than the smallest `concurrency` among them and the new one;
    - a start is due under the throttle, which learns a provider's limit from its refusals;
    - a start is due under the strictest `rate_limit` among them and the new one.

    A trial keeps its slot while it waits to retry, or a new one would meet the same refusal.
    `on_free` is called whenever a trial that was denied a slot might now get one.
    """

    def __init__(self, pacer: Pacer, on_free: Callable[[], None]) -> None:
        self.throttle = Throttle()
        self._pacer = pacer
        self._on_free = on_free
        # How many trials are in flight under each pair of limits.
        self._taken: Counter[Limits] = Counter()
        # A heap of the calls that are ready to be tried again, the most often refused first.
        self._retries: list[tuple[int, int, asyncio.Future[Try]]] = []
        self._arrivals = itertools.count()
        self._timer: asyncio.TimerHandle | None = None

    def take(self, limits: Limits) -> Try | None:
        """Take a slot for a new trial and return its first try, or None if it has to wait."""
        in_force = (limits, *self._taken)
        if self._retries or self._taken.total() >= min(each.concurrency for each in in_force):
            return None
        if not self._is_throttle_open():
            return None
        rates = [each.rate for each in in_force if each.rate]
        if rates and (delay := self._pacer.try_start(min(rates))):
            self._wake_in(delay)
            return None
        self._taken[limits] += 1
        return self.throttle.begin(asyncio.get_running_loop().time())

    def give_back(self, limits: Limits) -> None:
        self._taken[limits] -= 1
        if not self._taken[limits]:
            del self._taken[limits]
        self._start_what_is_due()

    async def wait_to_retry(self, seconds: float, refusals: int) -> Try:
        """Wait that long and then for the throttle, for a call that was refused so many times."""
        await asyncio.sleep(seconds)
        next_try: asyncio.Future[Try] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._retries, (-refusals, next(self._arrivals), next_try))
        self._start_what_is_due()
        return await next_try

    def _start_what_is_due(self) -> None:
        while self._retries and self._is_throttle_open():
            *_, next_try = heapq.heappop(self._retries)
            if not next_try.cancelled():
                next_try.set_result(self.throttle.begin(asyncio.get_running_loop().time()))
        self._on_free()

    def _is_throttle_open(self) -> bool:
        is_idle = self._taken.total() <= len(self._retries)
        delay = self.throttle.delay(asyncio.get_running_loop().time(), is_idle=is_idle)
        if delay:
            self._wake_in(delay)
        return not delay

    def _wake_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._start_what_is_due)
