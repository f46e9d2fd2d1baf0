"""What an exception from a target or judge means: try again later, or change the code."""

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_evals.agents.shapes import field

_BUSY_STATUSES = (429, 503, 529)
_BUSY_NAMES = ("RateLimit", "Overloaded", "TooManyRequests", "Throttling")
# A per-minute "quota exceeded", as Google words a rate limit, is not among these.
_NO_CREDIT = ("insufficient_quota", "billing_hard_limit", "credit balance is too low")
_LOOP_ERRORS = ("is bound to a different event loop", "Event loop is closed")

_ONE_LOOP = """\
An async client was used from more than one event loop, as happens with run_sync() or \
asyncio.run() in a target or judge. Pass the agent itself, or await it:

    async def target(question):
        return await agent.run(question)"""


class TransientFailure(NamedTuple):
    """The server is busy. `retry_after` is the wait that it asked for, in seconds."""

    retry_after: float | None


def transient_failure(exc: BaseException) -> TransientFailure | None:
    """None unless waiting can help: an exhausted quota also comes as a 429."""
    chain = [error for error in _chain(exc) if isinstance(error, Exception)]
    if not any(map(_is_busy, chain)) or any(map(_is_out_of_credit, chain)):
        return None
    waits = (wait for error in chain for wait in _waits(error) if wait is not None)
    return TransientFailure(next(waits, None))


def refuses_key_or_quota(exc: BaseException) -> bool:
    """Whether the provider refused the key, or the quota is used up. Every call will fail alike."""
    chain = [error for error in _chain(exc) if isinstance(error, Exception)]
    is_unauthorized = any(_attribute(error, "status_code") == 401 for error in chain)
    return is_unauthorized or any(map(_is_out_of_credit, chain))


def advice(exc: BaseException) -> str | None:
    """The fix for an error whose own message does not give it."""
    messages = [str(error) for error in _chain(exc) if isinstance(error, RuntimeError)]
    return _ONE_LOOP if any(sign in text for text in messages for sign in _LOOP_ERRORS) else None


def _chain(exc: BaseException) -> Iterator[BaseException]:
    """An exception and its causes. One that was being handled counts only if it is quoted."""
    queue, seen = [exc], set()
    for error in queue:
        if id(error) not in seen:
            seen.add(id(error))
            yield error
            if isinstance(error, BaseExceptionGroup):
                queue += error.exceptions
            if error.__cause__ is not None:
                queue.append(error.__cause__)
            elif (handled := error.__context__) is not None and _quotes(error, handled):
                queue.append(handled)


def _quotes(error: BaseException, handled: BaseException) -> bool:
    messages = [text for text in handled.args if isinstance(text, str) and text]
    return any(
        part is handled or (isinstance(part, str) and any(text in part for text in messages))
        for part in error.args
    )


def _is_busy(error: BaseException) -> bool:
    statuses = [
        status
        for holder in (error, _attribute(error, "response"))
        for name in ("status_code", "status", "code")
        if isinstance(status := _attribute(holder, name), int | str)
    ]
    if any(status in (busy, str(busy)) for status in statuses for busy in _BUSY_STATUSES):
        return True
    return any(sign in base.__name__ for base in type(error).__mro__ for sign in _BUSY_NAMES)


def _is_out_of_credit(error: BaseException) -> bool:
    if any("QuotaExceeded" in base.__name__ for base in type(error).__mro__):
        return True
    details = [_attribute(error, name) for name in ("args", "code", "body")]
    details.append(_attribute(_attribute(error, "response"), "text"))
    return any(sign in str(details) for sign in _NO_CREDIT)


def _waits(error: BaseException) -> Iterator[float | None]:
    for holder in (_attribute(error, "response"), error):
        if hasattr(headers := _attribute(holder, "headers"), "items"):
            values = {str(name).lower(): value for name, value in headers.items()}
            if (milliseconds := _seconds(values.get("retry-after-ms"))) is not None:
                yield milliseconds / 1000
            yield _seconds(values.get("retry-after"))
            yield _seconds_until(values.get("retry-after"))
    yield _seconds(_attribute(error, "retry_after"))


def _seconds(value: Any) -> float | None:
    try:
        seconds = float(value.total_seconds() if hasattr(value, "total_seconds") else value)
    except (TypeError, ValueError, OverflowError):
        return None
    return seconds if 0 <= seconds < math.inf else None


def _seconds_until(date: object) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    try:
        parsed = parsedate_tz(str(date))
        return max(0.0, mktime_tz(parsed) - time.time()) if parsed else None
    except (ValueError, OverflowError):
        return None


def _attribute(holder: object, name: str) -> Any:
    try:
        return field(holder, name)
    except Exception:  # A property may raise, as a response's does before its body is read.
        return None
