"""An eval's declared limits, this process's share of them, and keeping to a rate."""

import time
from typing import NamedTuple

from msgspec import Struct

# Timers fire a little late. That much may be made up for, or high rates would never be reached.
_CATCH_UP_SECONDS = 0.002


class Limits(NamedTuple):
    #: Trials in flight at once, in this process.
    concurrency: int
    #: Starts a second, over all processes. None is no limit.
    rate: float | None


class Share(Struct, frozen=True):
    """This process is number `index` among `count` that split the limits evenly."""

    index: int = 0
    count: int = 1

    def concurrency(self, total: int) -> int:
        each, rest = divmod(total, self.count)
        return max(1, each + (self.index < rest))


class Pacer:
    """Spaces this process's starts evenly. Other processes' starts fall into the gaps."""

    def __init__(self, share: Share) -> None:
        self._share = share
        # When the latest start was due.
        self._latest: float | None = None

    def try_start(self, rate: float) -> float:
        """Count a start and return 0, or else return the seconds until one is due."""
        now = time.monotonic()
        interval = self._share.count / rate
        if self._latest is None:
            self._latest = now - interval + self._share.index / rate
        due = self._latest + interval
        if now < due:
            return due - now
        self._latest = max(due, now - _CATCH_UP_SECONDS)
        return 0.0
