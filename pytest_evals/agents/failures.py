"""What a failure of a target or judge means: try again later, stop the run, or change the code.

No SDK is imported. Each exception in a chain of causes is read by its class names, its HTTP status
and its text, since frameworks wrap the errors of the clients beneath them.
"""

import math
import re
import time
from collections.abc import Iterator
from enum import Enum, auto
from traceback import walk_tb
from typing import Any, NamedTuple

from pytest_evals.agents.run import ReportedError
from pytest_evals.agents.shapes import field, packages

# Whatever is raised inside one of these clients is a provider's error. google-genai and ollama let
# the errors of httpx through, so the class alone would not show it.
_CLIENTS = re.compile(r"(anthropic|botocore|cohere|google\.genai|groq|mistralai|ollama|openai)\b")
# Frameworks also run the user's tools, so only their own classes count as a provider's errors.
_FRAMEWORKS = frozenset({"langchain_core", "pydantic_ai"})

# An error inside a stream or a failed Response arrives after a 200, and has only a code.
_STATUS_OF_CODE = {
    "authentication_error": 401,
    "billing_error": 402,
    "insufficient_quota": 402,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "api_error": 500,
    "server_error": 500,
    "server_is_overloaded": 503,
    "timeout_error": 504,
    "overloaded_error": 529,
}
# These libraries keep the status or the code only in their message: urllib3 and requests when their
# own retries run out, and openai-agents and LangChain for a failed Response or its stream.
_CODE_IN_MESSAGE = re.compile(
    r"too many (\d+) error responses"
    r"|(?:ResponseError\(|terminal event `\S+`\. )code='?(\w+)"
    r"|^([a-z]+_[a-z_]+): "
)

# The next three are searched for in an error's class names, and in boto3's error code.
_KEY_OR_QUOTA_NAMES = re.compile(
    "QuotaExceeded|UnrecognizedClient|InvalidSignature|InvalidClientTokenId|ExpiredToken"
    "|NoCredentials|TokenRetrieval|UnauthorizedSSOToken"
)
_RATE_LIMIT_NAMES = re.compile(
    "RateLimit|Overloaded|TooManyRequests|[Tt]hrottling|[Ss]erviceUnavailableException"
)
_OUTAGE_NAMES = re.compile(
    "ConnectionError|NetworkError|ProtocolError|HTTPClientError|ClientPayloadError"
    "|TimeoutException|Model(Request)?Timeout|ServerError$|ServerException|[Mm]odelStreamError"
    "|IncompleteStream"
)
# Google words a rate limit as "quota exceeded" too, so those words are not here.
_KEY_OR_QUOTA_WORDS = re.compile(
    "API_KEY_INVALID|security token included in the request is|make sure your API Key is valid"
    "|insufficient_quota|billing_hard_limit|credit_balance_exhausted|credit balance is too low"
    "|_spend_limit_|monthly spending (limit|cap)|usage_limit_(exceeded|reached)|API usage limits"
    r"|quotaId\W+\w*PerDay|Too many tokens per day"
)
_GOOGLE_RETRY_DELAY = re.compile(r"""retryDelay["']: ?["']([\d.]+)s""")

_LOOP_ERRORS = ("is bound to a different event loop", "Event loop is closed")
_ONE_THREAD = """\
Async code, and the tools that an SDK runs, are on other threads than sync code is. Connect with \
sqlite3.connect(..., check_same_thread=False), and give each trial its own connection."""
_ONE_LOOP = """\
An async client was used from more than one event loop, as happens with run_sync() or \
asyncio.run() in a target or judge. Pass the agent itself, or await it:

    async def target(question):
        return await agent.run(question)"""


class TransientFailure(NamedTuple):
    """A failure that may pass if the call is made again later."""

    #: The wait that the server asked for, in seconds.
    retry_after: float | None
    #: True if the server turned the call away as one too many (429, 503, 529). False for a lost
    #: connection, 408, 500, 502 and 504, which say nothing about the rate of calls.
    is_rate_limit: bool


class FailedResponse(Exception):
    """The error that a provider put in a response, as an exception, so that it can be a cause."""

    def __init__(self, error: ReportedError) -> None:
        super().__init__(str(error))
        self.code = error.code


class _Kind(Enum):
    KEY_OR_QUOTA = auto()
    RATE_LIMIT = auto()
    OUTAGE = auto()
    OTHER = auto()


def transient_failure(error: BaseException | str | None) -> TransientFailure | None:
    """None unless waiting can help. `error` is an exception, or what `AgentRun.error` holds."""
    chain = _chain(error)
    kinds = set(map(_kind_of, chain))
    if _Kind.KEY_OR_QUOTA in kinds or kinds <= {_Kind.OTHER}:
        return None
    if any(map(_is_loop_error, chain)):
        return None  # The SDKs report this mistake as a connection error.
    waits = (wait for cause in chain for wait in _waits(cause) if wait is not None)
    return TransientFailure(next(waits, None), _Kind.RATE_LIMIT in kinds)


def refuses_key_or_quota(error: BaseException | str | None) -> bool:
    """Whether the key was refused or the quota is used up, so that every call will fail alike."""
    return _Kind.KEY_OR_QUOTA in map(_kind_of, _chain(error))


def advice(error: BaseException) -> str | None:
    """The fix for an error whose own message does not give it."""
    if any(map(_is_loop_error, _chain(error))):
        return _ONE_LOOP
    if any(
        "SQLite objects created in a thread" in str(one) for one in _chain(error) if _is_sqlite(one)
    ):
        return _ONE_THREAD
    return None


def _is_sqlite(error: Exception) -> bool:
    return type(error).__module__ == "sqlite3"


def cause_of(error: str | None) -> FailedResponse | None:
    """The exception to raise an `AgentRun.error` from, so that the rules above see its code."""
    if isinstance(error, ReportedError) and error.code is not None:
        return FailedResponse(error)
    return None


def _chain(error: BaseException | str | None) -> list[Exception]:
    """An exception and its causes. One that was being handled counts only if it is quoted."""
    if not isinstance(error, BaseException):
        error = cause_of(error)
    found: dict[int, BaseException] = {}
    queue = [error]
    for cause in queue:
        if cause is None or id(cause) in found:
            continue
        found[id(cause)] = cause
        if isinstance(cause, BaseExceptionGroup):
            queue += cause.exceptions
        queue.append(cause.__cause__ or _quoted_context(cause))
    return [cause for cause in found.values() if isinstance(cause, Exception)]


def _quoted_context(error: BaseException) -> BaseException | None:
    if (handled := error.__context__) is None:
        return None
    messages = [text for text in handled.args if isinstance(text, str) and text]
    for part in error.args:
        if part is handled or (isinstance(part, str) and any(text in part for text in messages)):
            return handled
    return None


def _kind_of(error: Exception) -> _Kind:
    codes = _codes(error)
    status = _status(codes)
    names = [base.__name__ for base in type(error).__mro__]
    names.append(str(_at(error, "response.Error.Code")))
    is_rate_limit = status in (429, 503, 529) or any(map(_RATE_LIMIT_NAMES.search, names))
    is_providers = _comes_from_a_provider(error)
    if status in (401, 402):
        return _Kind.KEY_OR_QUOTA
    # An application may have quotas and spending limits of its own, which concern one case.
    if is_rate_limit or is_providers:
        # An error with no code, such as a parser's, may be quoting the model's answer.
        has_words = (is_rate_limit or codes) and _KEY_OR_QUOTA_WORDS.search(_text(error))
        if has_words or any(map(_KEY_OR_QUOTA_NAMES.search, names)):
            return _Kind.KEY_OR_QUOTA
    if is_rate_limit:
        return _Kind.RATE_LIMIT
    if not is_providers:
        return _Kind.OTHER  # The server that failed may be the system under test.
    if status in (408, 500, 502, 504) or (status is None and any(map(_OUTAGE_NAMES.search, names))):
        return _Kind.OUTAGE
    return _Kind.OTHER


def _codes(error: Exception) -> list[str]:
    """The HTTP statuses and providers' codes that an error carries."""
    places = (
        "status_code status code response.status_code response.status response.code "
        "response.ResponseMetadata.HTTPStatusCode body.code body.type body.error.type"
    )
    found = [_at(error, place) for place in places.split()]
    if match := _CODE_IN_MESSAGE.search(_text(error)):
        found += match.groups()
    return [str(code) for code in found if isinstance(code, int | str)]


def _status(codes: list[str]) -> int | None:
    """The status of failure among these or, if there is none, the one that a code stands for."""
    statuses = [int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)]
    statuses += [_STATUS_OF_CODE[code] for code in codes if code in _STATUS_OF_CODE]
    return next(iter(statuses), None)


def _comes_from_a_provider(error: Exception) -> bool:
    if isinstance(error, FailedResponse) or not _FRAMEWORKS.isdisjoint(packages(error)):
        return True
    modules = [base.__module__ for base in type(error).__mro__]
    modules += [str(frame.f_globals.get("__name__")) for frame, _ in walk_tb(error.__traceback__)]
    # openai-agents and LangChain raise a failed Response with classes that do not say so.
    if type(error).__name__ == "ModelBehaviorError" or modules[-1].startswith("langchain_openai."):
        return True
    return any(map(_CLIENTS.match, modules))


def _is_loop_error(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in _LOOP_ERRORS)


def _text(error: Exception) -> str:
    """The message, the code and the body of the response."""
    parts = [*error.args, _at(error, "code"), _at(error, "body"), _at(error, "response.text")]
    return " ".join(map(str, parts))


def _waits(error: Exception) -> Iterator[float | None]:
    """Each place where an error may say how long to wait, the most exact first."""
    for place in ("response.headers", "headers", "response.ResponseMetadata.HTTPHeaders"):
        if hasattr(headers := _at(error, place), "items"):
            values = {str(name).lower(): value for name, value in headers.items()}
            if (milliseconds := _seconds(values.get("retry-after-ms"))) is not None:
                yield milliseconds / 1000
            yield _seconds(values.get("retry-after"))
            yield _seconds_until(values.get("retry-after"))
    yield _seconds(_at(error, "retry_after"))
    if match := _GOOGLE_RETRY_DELAY.search(_text(error)):
        yield _seconds(match[1])


def _seconds(value: Any) -> float | None:
    if hasattr(value, "total_seconds"):
        value = value.total_seconds()
    try:
        seconds = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return seconds if 0 <= seconds < math.inf else None


def _seconds_until(date: object) -> float | None:
    from email.utils import mktime_tz, parsedate_tz  # It is slow to import, and seldom needed.

    try:
        parsed = parsedate_tz(str(date))
        return max(0.0, mktime_tz(parsed) - time.time()) if parsed else None
    except (ValueError, OverflowError):
        return None


def _at(holder: object, path: str) -> Any:
    """The value at a dotted path of attributes and keys; None if there is none."""
    try:
        for name in path.split("."):
            holder = field(holder, name)
    except Exception:  # A property may raise, as a response's does before its body is read.
        return None
    return holder
