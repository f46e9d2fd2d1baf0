import time
from datetime import timedelta
from email.message import Message
from email.utils import formatdate
from types import SimpleNamespace
from urllib.error import HTTPError

import pytest

from pytest_evals.agents.failures import TransientFailure, advice, transient_failure


def failure(name="Failure", *args, cause=None, **attributes):
    error = type(name, (Exception,), attributes)(*args)
    error.__cause__ = cause
    return error


def refused(**headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return failure(response=SimpleNamespace(status_code=429, headers=named))


def from_urllib():
    headers = Message()
    headers["Retry-After"] = "3"
    return HTTPError("http://127.0.0.1", 503, "Busy", headers, None)


@pytest.mark.parametrize(
    ("error", "wait"),
    [
        (failure(status_code=429), None),
        (failure(status=529), None),
        (failure(code="503"), None),
        (failure("OverloadedError"), None),
        (failure("RateLimitError", retry_after=timedelta(seconds=2)), 2),
        (failure(code=429, response=property(lambda self: 1 / 0)), None),
        (failure("ResourceExhausted", "Quota exceeded for requests per minute", code=429), None),
        (from_urllib(), 3),
        (refused(Retry_After="0.1"), 0.1),
        (refused(retry_after="7", retry_after_ms="250"), 0.25),
        (refused(retry_after="Wed, 21 Oct 2015 07:28:00 GMT"), 0),
        *((refused(retry_after=nonsense), None) for nonsense in ("soon", "-1", "nan", "inf", "")),
        (failure(cause=failure(cause=refused(retry_after="2"))), 2),
        (ExceptionGroup("tools", [refused(retry_after="2")]), 2),
    ],
)
def test_overloads(error, wait):
    assert transient_failure(error) == TransientFailure(wait, is_rate_limit=True)


def test_retry_after_as_a_date():
    date = formatdate(time.time() + 1000, usegmt=True)
    assert 900 < transient_failure(refused(retry_after=date)).retry_after <= 1000


@pytest.mark.parametrize(
    "error",
    [
        ValueError("429"),
        TimeoutError(),
        SystemExit(429),
        failure(status_code=500),
        failure(status_code=401),
        failure("RateLimitError", status_code=429, code="insufficient_quota"),
        failure("RateLimitError", cause=failure(body={"code": "insufficient_quota"})),
        failure("ModelQuotaExceededError", status_code=429),
        failure(response=SimpleNamespace(status_code=429, text='{"code": "insufficient_quota"}')),
    ],
)
def test_other_errors_are_not_retried(error):
    assert transient_failure(error) is None


def test_a_bug_while_handling_an_overload_is_not_one():
    bug = KeyError("x")
    bug.__context__ = refused()
    assert transient_failure(bug) is None


def test_an_overload_that_was_wrapped_without_from_is_one():
    wrapper = RuntimeError(f"The model failed: {(inner := failure('RateLimitError', 'Slow down'))}")
    wrapper.__context__ = inner
    assert transient_failure(wrapper) == TransientFailure(None, is_rate_limit=True)


def test_a_cycle_of_causes_ends():
    error = failure()
    error.__cause__ = failure(cause=error)
    assert transient_failure(error) is None


@pytest.mark.parametrize("text", ["Event loop is closed", "<E> is bound to a different event loop"])
def test_advice_for_loop_errors(text):
    assert "await agent.run" in advice(failure("APIConnectionError", cause=RuntimeError(text)))
    assert advice(ValueError(text)) is None
