"""The errors that the real clients raise or return, and what each means for a retry."""

import asyncio
import json
import os
import socket
import struct
import zlib
from unittest import mock

import pytest
import replies
import sdk_agents
from mock_llm import DUMMY_KEY, HANG_UP, MockLLM, Reply, error, event_stream
from replies import QUESTION

from pytest_evals import AgentRun, EvalsError
from pytest_evals.agents.failures import (
    TransientFailure,
    cause_of,
    refuses_key_or_quota,
    transient_failure,
)
from pytest_evals.agents.recording import Recording
from pytest_evals.agents.results import read_result
from pytest_evals.agents.targets import resolve_target

pytestmark = pytest.mark.xdist_group("sdk-edges")

OUTAGE = TransientFailure(None, is_rate_limit=False)
RATE_LIMIT = TransientFailure(None, is_rate_limit=True)
ON_OPENAI = ["openai", "pydantic_ai", "langchain", "openai_agents"]
PROVIDERS = [*ON_OPENAI, "anthropic", "gemini", "bedrock", "ollama"]
PLAIN_CLIENTS = ["requests", "httpx"]


class Calls:
    """One call through each client, with the client's own retries off."""

    def __init__(self, url, wait):
        self.url, self.wait = url, wait

    def _openai(self, kind="OpenAI"):
        import openai

        return getattr(openai, kind)(base_url=self.url, max_retries=0)

    def openai(self):
        return self._openai().chat.completions.create(model="m", messages=QUESTION)

    def openai_stream(self):
        list(self._openai().chat.completions.create(model="m", messages=QUESTION, stream=True))

    def responses(self):
        return self._openai().responses.create(model="m", input="Where?")

    def responses_stream(self):
        """The client raises nothing for a failed Response, which is the last event's."""
        events = list(self._openai().responses.create(model="m", input="Where?", stream=True))
        return events[-1].response

    def anthropic(self, stream=False):
        from anthropic import Anthropic

        client = Anthropic(base_url=self.url, max_retries=0)
        list(client.messages.create(model="m", max_tokens=9, messages=QUESTION, stream=stream))

    def anthropic_stream(self):
        self.anthropic(stream=True)

    def _gemini(self):
        from google import genai

        return genai.Client(vertexai=False, api_key=DUMMY_KEY, http_options={"base_url": self.url})

    def gemini(self):
        with self._gemini() as client:
            client.models.generate_content(model="m", contents="Where?")

    def gemini_stream(self):
        with self._gemini() as client:
            list(client.models.generate_content_stream(model="m", contents="Where?"))

    def _bedrock(self):
        import boto3
        from botocore.config import Config

        return boto3.client(
            "bedrock-runtime",
            region_name="us-east-1",
            endpoint_url=self.url,
            aws_access_key_id="dummy",
            aws_secret_access_key="dummy",
            config=Config(retries={"total_max_attempts": 1}),
        )

    def bedrock(self):
        self._bedrock().converse(modelId="m")

    def bedrock_stream(self):
        list(self._bedrock().converse_stream(modelId="m")["stream"])

    def ollama(self):
        from ollama import Client

        Client(host=self.url).chat("m", QUESTION)

    def pydantic_ai(self, model="OpenAIChatModel"):
        from pydantic_ai import Agent
        from pydantic_ai.models import openai
        from pydantic_ai.providers.openai import OpenAIProvider

        provider = OpenAIProvider(openai_client=self._openai("AsyncOpenAI"))
        return self.as_target(Agent(getattr(openai, model)("m", provider=provider)))

    def pydantic_ai_responses(self):
        return self.pydantic_ai("OpenAIResponsesModel")

    def langchain(self, **options):
        from langchain_openai import ChatOpenAI

        return self.as_target(ChatOpenAI(model="m", base_url=self.url, max_retries=0, **options))

    def langchain_responses(self):
        return self.langchain(use_responses_api=True)

    def langchain_responses_stream(self):
        return self.langchain(use_responses_api=True, streaming=True)

    def _openai_agent(self):
        from agents import Agent, OpenAIResponsesModel

        return Agent(name="a", model=OpenAIResponsesModel("m", self._openai("AsyncOpenAI")))

    def openai_agents(self):
        return self.as_target(self._openai_agent())

    def openai_agents_stream(self):
        from agents import Runner

        async def streamed(question):
            async for _ in Runner.run_streamed(self._openai_agent(), question).stream_events():
                pass

        self.as_target(streamed)

    def requests(self):
        import requests

        requests.post(self.url).raise_for_status()

    def requests_with_retries(self):
        import requests
        from urllib3 import Retry

        with requests.Session() as session:
            retry = Retry(total=0, status_forcelist=[429, 500, 503])
            session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
            session.get(self.url)

    def httpx(self):
        import httpx

        httpx.post(self.url).raise_for_status()

    def as_target(self, agent):
        async def call():
            with Recording():
                return await resolve_target(agent).call("case 3")

        return self.wait(call())

    def failure(self, client):
        """What the call raises, or the error of the run that it returns."""
        try:
            returned = getattr(self, client)()
        except Exception as raised:
            return raised
        failure = read_result(returned).error
        assert failure
        return failure


@pytest.fixture(scope="module")
def server():
    with MockLLM() as server, mock.patch.dict(os.environ, server.environment):
        yield server


@pytest.fixture(scope="module")
def calls(server):
    with asyncio.Runner() as runner:
        yield Calls(server.url, runner.run)


@pytest.fixture
def meaning(server, calls):
    """Whether a reply is retried through this client, and whether it refuses the key or quota."""

    def of(client, reply):
        server.scripted.clear()
        server.scripted.append(reply)
        failure = calls.failure(client)
        assert not server.scripted, failure
        return transient_failure(failure), refuses_key_or_quota(failure)

    return of


def status_only(status, *headers):
    return Reply(status, {"error": {"message": "No."}}, headers)


def from_google(status, name, *details, message="No."):
    body = {"code": status, "status": name, "message": message, "details": list(details)}
    return Reply(status, {"error": body})


def google_quota(quota_id):
    violation = {"@type": "type.googleapis.com/google.rpc.QuotaFailure"}
    violation["violations"] = [{"quotaId": quota_id}]
    delay = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37.5s"}
    message = "You exceeded your current quota, please check your plan and billing details."
    return from_google(429, "RESOURCE_EXHAUSTED", violation, delay, message=message)


def from_aws(status, code, message="No."):
    return Reply(status, {"message": message}, (f"x-amzn-errortype: {code}",))


def aws_stream(code):
    """An exception in AWS's binary event stream: lengths, headers and body, with two checksums."""
    headers, body = b"", json.dumps({"message": "No."}).encode()
    for name, value in {":message-type": "exception", ":exception-type": code}.items():
        headers += bytes([len(name)]) + name.encode()
        headers += struct.pack("!BH", 7, len(value)) + value.encode()
    message = struct.pack("!II", 16 + len(headers) + len(body), len(headers))
    message += struct.pack("!I", zlib.crc32(message)) + headers + body
    message += struct.pack("!I", zlib.crc32(message))
    return Reply(200, message, ("content-type: application/vnd.amazon.eventstream",))


def failed_response(code):
    return replies.responses(status="failed", error={"code": code, "message": "No."})


@pytest.mark.parametrize("client", PROVIDERS)
def test_a_providers_outage_is_retried_and_is_no_rate_limit(meaning, client):
    for reply in (HANG_UP, *map(status_only, (408, 500, 502, 504))):
        assert meaning(client, reply) == (OUTAGE, False), reply


@pytest.mark.parametrize("client", PROVIDERS + PLAIN_CLIENTS)
def test_a_refused_connection_is_retried_only_for_a_provider(calls, client):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        failure = Calls(url, calls.wait).failure(client)
    assert transient_failure(failure) == (OUTAGE if client in PROVIDERS else None)


@pytest.mark.parametrize("client", ["openai", "anthropic", "gemini", "bedrock"])
def test_a_stream_that_breaks_off_is_retried(meaning, client):
    assert meaning(f"{client}_stream", event_stream()._replace(cut=True)) == (OUTAGE, False)


@pytest.mark.parametrize("client", [*PLAIN_CLIENTS, "requests_with_retries"])
def test_a_plain_clients_outage_may_be_the_system_under_test(meaning, client):
    for reply in (HANG_UP, error(500, "server_error", "No.")):
        assert meaning(client, reply) == (None, False)


@pytest.mark.parametrize("sdk", ["pydantic_ai", "langgraph"])
def test_a_plain_clients_500_inside_a_tool_is_not_retried(server, calls, sdk):
    import httpx

    def lookup(key: int) -> str:
        """Ask the system under test."""
        server.scripted.append(status_only(500))
        calls.httpx()

    with pytest.raises(httpx.HTTPStatusError) as caught:
        calls.as_target(sdk_agents.BUILDERS[sdk]("m", [lookup]))
    assert transient_failure(caught.value) is None


@pytest.mark.parametrize("client", [*PROVIDERS, *PLAIN_CLIENTS, "requests_with_retries"])
def test_a_rate_limit_is_retried_through_any_client(meaning, client):
    for status in (429, 503):
        assert meaning(client, status_only(status)) == (RATE_LIMIT, False)


@pytest.mark.parametrize("client", [*ON_OPENAI, "anthropic", "gemini", "bedrock", *PLAIN_CLIENTS])
def test_retry_after_is_read(meaning, client):
    assert meaning(client, status_only(429, "Retry-After: 7"))[0] == TransientFailure(7, True)


@pytest.mark.parametrize("client", ["gemini", "openai", "httpx"])
def test_geminis_quota_for_a_minute_gives_a_wait_and_that_for_a_day_is_final(meaning, client):
    minute = google_quota("GenerateRequestsPerMinutePerProjectPerModel-FreeTier")
    day = google_quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier")
    assert meaning(client, minute) == (TransientFailure(37.5, True), False)
    assert meaning(client, day) == (None, True)


@pytest.mark.parametrize(
    ("client", "reply", "expected"),
    [
        ("anthropic_stream", event_stream(error(0, "overloaded_error", "No.").body), RATE_LIMIT),
        ("anthropic_stream", event_stream(error(0, "rate_limit_error", "No.").body), RATE_LIMIT),
        ("anthropic_stream", event_stream(error(0, "api_error", "No.").body), OUTAGE),
        ("anthropic_stream", event_stream(error(0, "invalid_request_error", "No.").body), None),
        ("openai_stream", event_stream({"error": {"code": "rate_limit_exceeded"}}), RATE_LIMIT),
        ("openai_stream", event_stream({"error": {"code": "server_is_overloaded"}}), RATE_LIMIT),
        ("openai_stream", event_stream({"error": {"type": "server_error"}}), OUTAGE),
        ("openai_stream", event_stream({"error": {"code": 502}}), OUTAGE),
        ("openai_stream", event_stream({"error": {"code": "context_length_exceeded"}}), None),
        ("gemini_stream", event_stream(from_google(503, "UNAVAILABLE").body), RATE_LIMIT),
        ("gemini_stream", event_stream(from_google(500, "INTERNAL").body), OUTAGE),
        ("bedrock_stream", aws_stream("throttlingException"), RATE_LIMIT),
        ("bedrock_stream", aws_stream("serviceUnavailableException"), RATE_LIMIT),
        ("bedrock_stream", aws_stream("internalServerException"), OUTAGE),
        ("bedrock_stream", aws_stream("modelStreamErrorException"), OUTAGE),
        ("bedrock_stream", aws_stream("validationException"), None),
    ],
)
def test_an_error_inside_a_stream(meaning, client, reply, expected):
    assert meaning(client, reply) == (expected, False)


CODES = pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("rate_limit_exceeded", (RATE_LIMIT, False)),
        ("server_error", (OUTAGE, False)),
        ("insufficient_quota", (None, True)),
        ("credit_balance_exhausted", (None, True)),
        ("invalid_prompt", (None, False)),
    ],
)


@CODES
@pytest.mark.parametrize(
    "client", ["responses", "pydantic_ai_responses", "langchain_responses", "openai_agents"]
)
def test_a_failed_response(meaning, client, code, expected):
    assert meaning(client, failed_response(code)) == expected


@CODES
@pytest.mark.parametrize("client", ["responses", "langchain_responses", "openai_agents"])
def test_a_response_that_fails_inside_a_stream(meaning, client, code, expected):
    event = {"type": "response.failed", "response": failed_response(code), "sequence_number": 0}
    assert meaning(f"{client}_stream", event_stream(event)) == expected


@CODES
@pytest.mark.parametrize("client", ["langchain_responses", "openai_agents"])
def test_an_error_event_in_the_stream_of_a_response(meaning, client, code, expected):
    event = {"type": "error", "code": code, "message": "No.", "sequence_number": 0}
    assert meaning(f"{client}_stream", event_stream(event)) == expected


def test_a_gateways_error_inside_a_completion(meaning):
    why = {"code": 429, "message": "No."}
    completion = replies.chat("Ber", "error")
    completion["choices"][0]["error"] = why
    assert meaning("openai", completion) == (RATE_LIMIT, False)
    assert meaning("openai", completion | {"choices": [], "error": why}) == (RATE_LIMIT, False)


def test_a_failed_response_keeps_its_meaning_in_a_holder_and_as_a_cause():
    response = failed_response("rate_limit_exceeded")
    for holder in (AgentRun(response), {"answer": response}):
        failure = Recording().merged(read_result(holder), holder).error
        assert (failure, transient_failure(failure)) == ("No.", RATE_LIMIT)
    with pytest.raises(EvalsError) as caught:
        raise EvalsError("The judge reported an error.") from cause_of(failure)
    assert transient_failure(caught.value) == RATE_LIMIT


@pytest.mark.parametrize(
    "failure", [None, "429 rate_limit_exceeded", read_result(replies.chat("Ber", "length")).error]
)
def test_other_errors_of_a_run_are_not_retried(failure):
    assert (transient_failure(failure), refuses_key_or_quota(failure)) == (None, False)


@pytest.mark.parametrize("client", PROVIDERS + PLAIN_CLIENTS)
def test_a_refused_key_or_payment_and_errors_of_one_case(meaning, client):
    for status in (401, 402):
        assert meaning(client, status_only(status)) == (None, True)
    for status in (400, 403, 404, 413, 422, 501):
        assert meaning(client, status_only(status)) == (None, False), status


@pytest.mark.parametrize("client", [*ON_OPENAI, "httpx"])
def test_openais_exhausted_quotas(meaning, client):
    for code in (
        "insufficient_quota",
        "credit_balance_exhausted",
        "organization_spend_limit_exceeded",
        "project_spend_limit_exceeded",
        "organization_usage_limit_exceeded",
    ):
        assert meaning(client, error(429, code, "No.")) == (None, True), code


SPEND_CAP = {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}


@pytest.mark.parametrize(
    ("client", "reply"),
    [
        ("anthropic", Reply(429, {"type": "error", "error": SPEND_CAP})),
        ("anthropic", error(400, "invalid_request_error", "Your credit balance is too low.")),
        ("anthropic", error(400, "", "You have reached your specified API usage limits.")),
        ("anthropic_stream", event_stream(error(0, "billing_error", "No.").body)),
        ("gemini", from_google(400, "INVALID_ARGUMENT", {"reason": "API_KEY_INVALID"})),
        ("bedrock", from_aws(403, "UnrecognizedClientException")),
        ("bedrock", from_aws(403, "ExpiredTokenException")),
        ("bedrock", from_aws(403, "InvalidSignatureException")),
        ("bedrock", from_aws(400, "ServiceQuotaExceededException")),
        ("bedrock", from_aws(429, "ThrottlingException", "Too many tokens per day, please wait.")),
    ],
)
def test_other_providers_refusals_of_the_key_or_quota(meaning, client, reply):
    assert meaning(client, reply) == (None, True)


def test_limits_that_concern_one_case(meaning):
    from langchain_core.exceptions import OutputParserException
    from pydantic_ai import UsageLimitExceeded

    class DiskQuotaExceeded(Exception): ...

    assert meaning("httpx", error(400, "card_spend_limit_reached", "No.")) == (None, False)
    assert meaning("openai", error(413, "rate_limit_exceeded", "Too large.")) == (None, False)
    quoting = OutputParserException("Not JSON: Your credit balance is too low.")
    for failure in (UsageLimitExceeded("50 requests"), DiskQuotaExceeded(), quoting):
        assert (transient_failure(failure), refuses_key_or_quota(failure)) == (None, False)
