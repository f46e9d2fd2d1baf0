"""Calls of 0.2 s to a service that answers 503 for BURST seconds, from 2 s after its first call."""

import asyncio
import os
import time
from functools import cache

from pytest_evals import Eval, exact_match

BURST = float(os.environ["BURST"])


class Unavailable(Exception):
    status_code = 503


@cache
def start_of_burst():
    return time.monotonic() + 2


async def service(question):
    if 0 <= time.monotonic() - start_of_burst() < BURST:
        raise Unavailable("The service is unavailable.")
    await asyncio.sleep(0.2)
    return question


class Bench(Eval):
    class Meta:
        dataset = "cases.jsonl"
        target = service
        expected_field = "input"
        scorers = {"exact": exact_match}
        concurrency = int(os.environ["CONCURRENCY"])
