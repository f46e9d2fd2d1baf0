"""Choosing how each eval runs in this process, within the process's share of the limits."""

import math
from typing import TYPE_CHECKING

from pytest_evals.declare.plan import Plan
from pytest_evals.engine.pacer import Pacer
from pytest_evals.engine.sweep import Sink, Sweep
from pytest_evals.store.records import EvalResult
from pytest_evals.values.secrets import Secrets

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_SUGGESTED_CONCURRENCY = 16
_WORTH_SAYING_SECONDS = 1.0


class Launcher:
    """This process is number `index` of `shares` that split concurrency and rate limits."""

    def __init__(self, sink: Sink, secrets: Secrets, index: int = 0, shares: int = 1) -> None:
        self._sink = sink
        self._secrets = secrets
        self._index = index % shares
        self._shares = shares
        # Evals with the same limit most likely share a provider, so they share a pacer.
        self._pacers: dict[float, Pacer] = {}

    def concurrency(self, plan: Plan) -> int:
        whole, rest = divmod(plan.concurrency, self._shares)
        return max(1, whole + (self._index < rest))

    def sweep(
        self,
        plan: Plan,
        concurrency: int,
        loop: "AbstractEventLoop | None" = None,
        *,
        is_timed: bool = False,
    ) -> Sweep:
        rate = plan.options.rate_limit
        if rate and rate not in self._pacers:
            self._pacers[rate] = Pacer(rate, self._index, self._shares)
        parts = plan, self._sink, self._secrets, self._pacers[rate] if rate else None
        if concurrency == 1 and not (plan.is_async or plan.options.timeout or is_timed or loop):
            return Sweep(*parts)
        # Imported here, because a serial sync eval is spared asyncio's import time.
        from pytest_evals.engine.concurrent import ConcurrentSweep

        return ConcurrentSweep(*parts, concurrency=concurrency, loop=loop)


def concurrency_hint(result: EvalResult, idle_seconds: float) -> str | None:
    """What concurrency would save, for a sync eval that ran serially and mostly waited."""
    if idle_seconds < _WORTH_SAYING_SECONDS:
        return None
    durations = [case.duration for case in result.cases if not case.reused]
    total = math.fsum(durations)
    if idle_seconds < total / 2:
        return None
    quickest = max(*durations, total / _SUGGESTED_CONCURRENCY, total - idle_seconds, 0.0)
    if total - quickest < _WORTH_SAYING_SECONDS:
        return None
    return (
        f"{result.label} ran one case at a time and mostly waited. If its target is thread-safe, "
        f"Meta.concurrency = {_SUGGESTED_CONCURRENCY} (or --eval-concurrency) would cut "
        f"{total:.1f} s to about {quickest:.1f} s."
    )
