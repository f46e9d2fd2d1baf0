"""Sharing out an eval's concurrency among new trials and retries."""

import asyncio
import heapq
import itertools
from collections.abc import Callable

from pytest_evals.engine.throttle import Throttle, Try


class Turns:
    """Who may start a try, and when: retries first, then new trials while there is room.

    Used from the loop's thread only. `on_turn` is called when a new trial might start.
    """

    def __init__(self, concurrency: int, on_turn: Callable[[], None]) -> None:
        self._concurrency = concurrency
        self._on_turn = on_turn
        self._throttle = Throttle()
        self._used = 0
        self._retries: list[tuple[int, int, asyncio.Future[Try]]] = []
        self._arrival = itertools.count()
        self._timer: asyncio.TimerHandle | None = None

    def is_free(self) -> bool:
        """Whether a new trial may start. If not, `on_turn` is called when it may."""
        return not self._retries and self._used < self._concurrency and self._is_due()

    def _is_due(self) -> bool:
        is_idle = self._used == len(self._retries)
        if delay := self._throttle.delay(asyncio.get_running_loop().time(), is_idle=is_idle):
            self.wake_in(delay)
        return not delay

    def wake_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._advance)

    def take(self) -> Try:
        self._used += 1
        return self._throttle.begin(asyncio.get_running_loop().time())

    def give_back(self) -> None:
        self._used -= 1
        self._advance()

    async def again(self, refused: Try, seconds: float, tries: int) -> Try:
        """The slot stays taken meanwhile, or a new case would run into the same refusal."""
        loop = asyncio.get_running_loop()
        self._throttle.refused(refused, tries)
        await asyncio.sleep(seconds)
        turn: asyncio.Future[Try] = loop.create_future()
        heapq.heappush(self._retries, (-tries, next(self._arrival), turn))
        self._advance()
        return await turn

    def _advance(self) -> None:
        while self._retries and self._is_due():
            if not (turn := heapq.heappop(self._retries)[-1]).done():
                turn.set_result(self._throttle.begin(asyncio.get_running_loop().time()))
        self._on_turn()
