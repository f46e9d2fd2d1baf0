"""Scoring logic written once, whether what it calls is sync or async.

The logic is a generator that writes `yield` where an async function would write `await`. `drive`
runs it in the calling thread until it yields an awaitable, and makes a coroutine of the rest.
"""

from collections.abc import Awaitable, Generator
from typing import Any, TypeAlias

# Yields the result of each call that may be async, is sent its value, and returns the score.
Calls: TypeAlias = Generator[object, Any, object]


def drive(calls: Calls, is_async: bool = False) -> object:
    """Run to the end and return the score, or, from the first awaitable on, a coroutine for it."""
    if is_async:
        return _finish(calls, None)
    value = None
    try:
        while not isinstance(value, Awaitable):
            value = calls.send(value)
    except StopIteration as end:
        return end.value
    return _finish(calls, value)


async def _finish(calls: Calls, value: object) -> object:
    try:
        while True:
            while isinstance(value, Awaitable):
                value = await value
            value = calls.send(value)
    except StopIteration as end:
        return end.value
