"""The retry logic against kinds of rate limiter, on a simulated clock."""

import asyncio
import math
import random
import selectors

import pytest

from pytest_evals.engine import attempts
from pytest_evals.engine.limits import Limits, Pacer, Share
from pytest_evals.engine.loop_caller import LoopCaller
from pytest_evals.engine.slots import Slots


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Jumps to the next timer instead of waiting for it."""

    now = 1000.0

    def __init__(self):
        selector = selectors.SelectSelector()
        selector.select = self._jump
        super().__init__(selector)

    def _jump(self, seconds):
        self.now += seconds + 1e-6
        return []

    def time(self):
        return self.now


class Refused(Exception):
    status_code = 429


def bucket(rate, size):
    state = {"tokens": size, "at": 0.0}

    def admits(now):
        tokens = min(size, state["tokens"] + (now - state["at"]) * rate)
        state.update(tokens=tokens - (tokens >= 1), at=now)
        return tokens >= 1

    return admits


def window(rate, is_sliding):
    admitted = [0.0] * rate

    def admits(now):
        oldest = admitted[-rate]
        has_room = now - oldest >= 1 if is_sliding else int(now) > int(oldest)
        admitted.extend([now] * has_room)
        return has_room

    return admits


LIMITERS = {
    "bucket": lambda: bucket(100, 100),
    "small bucket": lambda: bucket(100, 10),
    "fixed window": lambda: window(100, is_sliding=False),
    "sliding window": lambda: window(100, is_sliding=True),
}


def simulate(admits, latency, retry_after, *, cases=1000, concurrency=256, seed=0, trip=0.005):
    """Seconds until 99% of the calls were admitted, and the cases lost."""
    generator = random.Random(seed)
    loop = SimulatedLoop()
    loop.now += generator.random()
    began, admitted, tasks = loop.now, [], []

    async def target():
        await asyncio.sleep(trip)
        if not admits(loop.now):
            await asyncio.sleep(trip)
            error = Refused()
            error.retry_after = retry_after
            raise error
        admitted.append(loop.now)
        await asyncio.sleep(latency * math.exp(generator.gauss(0, 0.3)))

    async def trial(caller):
        try:
            await attempts.Attempts(5, lambda *refusal: None).run(target, caller)
        finally:
            slots.give_back(limits)

    def fill():
        while len(tasks) < cases and (first_try := slots.take(limits)):
            tasks.append(loop.create_task(trial(LoopCaller(slots, first_try, None, None, None))))

    async def sweep():
        fill()
        while len(tasks) < cases:
            await asyncio.sleep(0.1)
        return await asyncio.gather(*tasks, return_exceptions=True)

    limits, slots = Limits(concurrency, None), Slots(Pacer(Share()), fill)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attempts, "_jitter", generator.uniform)
        errors = list(filter(None, loop.run_until_complete(sweep())))
    loop.close()
    assert all(isinstance(error, Refused) for error in errors)
    return admitted[: cases * 99 // 100][-1] - began, len(errors)


@pytest.mark.parametrize("retry_after", [None, 0.1, 1])
@pytest.mark.parametrize("latency", [0, 0.2, 1])
@pytest.mark.parametrize("limiter", LIMITERS)
def test_most_of_the_allowed_rate_is_used_and_no_case_is_lost(limiter, latency, retry_after):
    seconds, lost = simulate(LIMITERS[limiter](), latency, retry_after)
    assert lost == 0
    assert 990 / seconds >= 80


def test_a_limit_by_the_minute():
    seconds, lost = simulate(bucket(10, 600), 0.2, None, cases=2000)
    assert (lost, seconds) == (0, pytest.approx(140, rel=0.1))


def test_scattered_refusals_do_not_slow_the_run():
    generator = random.Random(0)
    seconds, lost = simulate(lambda now: generator.random() > 0.03, 0.2, None, concurrency=64)
    assert lost == 0
    assert seconds < 7  # 3.3 without any; one at a time takes over 200.


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("retry_after", [None, 1])
@pytest.mark.parametrize(("concurrency", "latency"), [(16, 0.2), (64, 0.8), (4, 0.05), (64, 0.2)])
@pytest.mark.parametrize("length", [2, 5])
def test_a_burst_of_refusals_costs_little_more_than_it_lasts(
    length, concurrency, latency, retry_after, seed
):
    def admits(now):
        return not 1002.5 < now < 1002.5 + length

    options = {"concurrency": concurrency, "seed": seed}
    undisturbed, _ = simulate(lambda now: True, latency, None, **options)
    seconds, lost = simulate(admits, latency, retry_after, **options)
    assert lost == 0
    assert seconds < undisturbed + length + 5
