"""Streams of text, and those of the real OpenAI and Anthropic clients, through `evaluate()`."""

import asyncio
import io
import json
import threading
import time
from itertools import chain, count

import anthropic
import mock_llm
import openai
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mock_llm import DUMMY_KEY, MockLLM, Paced, Turn, answer, error, event_stream, tokens

from pytest_evals import Eval, Usage, llm_judge, record_step
from pytest_evals.agents.results import read_result
from pytest_evals.agents.streams import stream_reader

FIRST_TOKEN = "time_to_first_token"
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}
SCHEMA = {"type": "object", "properties": {"key": {"type": "integer"}}}
TOOLS = {
    "chat": {"type": "function", "function": {"name": "lookup", "parameters": SCHEMA}},
    "responses": {"type": "function", "name": "lookup", "parameters": SCHEMA},
    "anthropic": {"name": "lookup", "input_schema": SCHEMA},
}


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server(monkeypatch):
    with MockLLM() as server:
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, server.environment[name])
        yield server


class Client:
    """One of the three APIs, sync or async, with `stream=True` or with `.stream()`."""

    def __init__(self, server, api, mode="sync", form="create"):
        self.api, self.is_async, self._form = api, mode == "async", form
        options = {"api_key": DUMMY_KEY, "max_retries": 0}
        if api == "anthropic":
            kind = anthropic.AsyncAnthropic if self.is_async else anthropic.Anthropic
            self._calls = kind(base_url=server.url, open_telemetry=False, **options).messages
        else:
            kind = openai.AsyncOpenAI if self.is_async else openai.OpenAI
            client = kind(base_url=f"{server.url}/v1", **options)
            self._calls = client.responses if api == "responses" else client.chat.completions

    def open(self, question, **options):
        messages = [{"role": "user", "content": question}]
        usual = {
            "chat": {"messages": messages, "stream_options": {"include_usage": True}},
            "responses": {"input": question},
            "anthropic": {"messages": messages, "max_tokens": 99},
        }
        options = {"model": "m"} | usual[self.api] | options
        if self._form == "manager":
            return self._calls.stream(**options)
        return self._calls.create(stream=True, **options)

    def target(self, **options):
        async def ask(question):
            opened = self.open(question, **options)
            return opened if self._form == "manager" else await opened

        return ask if self.is_async else lambda question: self.open(question, **options)


@pytest.fixture(
    params=[
        (api, mode, form)
        for api in PATHS
        for mode in ("sync", "async")
        for form in ("create", "manager")
    ],
    ids="-".join,
)
def client(request, server):
    return Client(server, *request.param)


def evaluated(target, *questions, **options):
    rows = [{"input": question} for question in questions or ["case 3"]]
    meta = {"dataset": rows, "target": target, "scorers": {"any": lambda output, expected: 1}}
    return type("Streamed", (Eval,), {"Meta": type("Meta", (), meta | options)}).evaluate().cases


def whole_reply(api, text="Bergen", tool=None, call_id="c"):
    return mock_llm.ROUTES[PATHS[api]](Turn("m", text, tool, {"key": 3}, call_id, (100, 10)))


def events_of(api, whole):
    return list(chain(*mock_llm.STREAMS[PATHS[api]](whole)))


def read(pieces):
    stream = iter(pieces)
    return read_result(stream_reader(stream).call(stream))


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def test_each_case_gets_its_answer_tokens_and_times(client):
    questions = [f"case {n} crowd=6 wait={n / 100} pause=0.02" for n in range(6)]
    for n, case in enumerate(evaluated(client.target(), *questions, concurrency=6)):
        assert (case.status, case.output) == ("passed", answer(n)), case.error
        assert (case.usage, case.tools_used) == (Usage(*tokens(n, 0)), None)
        assert n / 100 <= case.metrics[FIRST_TOKEN] < case.latency
        assert case.latency >= n / 100 + 0.02


def test_tool_calls(client):
    (case,) = evaluated(client.target(tools=[TOOLS[client.api]]))
    assert (case.output, case.tools_used) == ("", ["lookup"]), case.error
    assert case.trace[-1].items() >= {"name": "lookup", "arguments": {"key": 3}}.items()
    assert FIRST_TOKEN in case.metrics


def test_a_stream_without_its_final_event_is_cut_off(client, server):
    (case,) = evaluated(client.target(), "case 3 drop")
    assert (case.status, case.output, case.usage) == ("errored", answer(3), None)
    assert "the stream ended before its final event" in case.error
    server.scripted.append(event_stream())
    (case,) = evaluated(client.target())
    assert "the stream ended before its final event" in case.error
    assert case.metrics is None


def test_a_token_limit_cuts_it_off(client, server):
    whole = whole_reply(client.api)
    if client.api == "chat":
        whole["choices"][0]["finish_reason"] = "length"
    elif client.api == "responses":
        whole |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    else:
        whole["stop_reason"] = "max_tokens"
    server.scripted.append(Paced(events_of(client.api, whole)))
    (case,) = evaluated(client.target())
    assert (case.status, case.output, case.usage) == ("errored", "Bergen", Usage(100, 10))
    assert "cut off at a token limit" in case.error


def test_an_error_in_mid_stream_is_retried(client):
    questions = "case 3 overload=1", "case 4 overload=9"
    mended, lost = evaluated(client.target(), *questions, retries=1, concurrency=2)
    assert (mended.output, mended.retries, mended.usage) == (answer(3), 1, Usage(*tokens(3, 0)))
    assert mended.metrics[FIRST_TOKEN] < mended.latency
    assert (lost.status, lost.errored_in, lost.usage) == ("errored", "target", None)
    assert "Overloaded" in lost.error


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("form", ["create", "manager"])
def test_a_time_out_closes_the_connection(server, api, form):
    target = Client(server, api, "async", form).target()
    evaluated(target)  # The first call loads much of the SDK.
    (case,) = evaluated(target, "case 3 stall", timeout=0.7)
    assert "timed out" in case.error
    until(lambda: server.abandoned == 1)


class City(pydantic.BaseModel):
    name: str


@pytest.mark.parametrize(
    ("api", "option"),
    [("chat", "response_format"), ("responses", "text_format"), ("anthropic", "output_format")],
)
def test_a_parsed_output_is_the_answer(server, api, option):
    server.scripted.append(Paced(events_of(api, whole_reply(api, '{"name": "Bergen"}'))))
    target = Client(server, api, form="manager").target(**{option: City})
    (case,) = evaluated(target, scorers={"typed": lambda output, _: output == City(name="Bergen")})
    assert case.status == "passed", case.error


def test_tokens_are_unknown_where_the_stream_has_none(server):
    (case,) = evaluated(Client(server, "chat").target(stream_options={}))
    assert (case.status, case.usage) == ("passed", None)


def test_a_connection_that_breaks_is_retried(server):
    start = event_stream(*events_of("chat", whole_reply("chat"))[:2])
    server.scripted.append(start._replace(cut=True))
    (case,) = evaluated(Client(server, "chat").target())
    assert (case.output, case.retries) == (answer(3), 1)


@pytest.mark.parametrize("api", PATHS)
def test_a_generator_may_pass_on_the_events_of_a_tool_loop(server, api):
    client = Client(server, api)

    def agent(question):
        yield from client.open("case 1", tools=[TOOLS[api]])
        record_step("lookup", arguments={"key": 1}, result="found")
        yield from client.open(question)

    (case,) = evaluated(agent)
    assert (case.output, case.tools_used) == (answer(3), ["lookup"])
    assert case.usage == Usage(*tokens(1, 0)) + Usage(*tokens(3, 0))
    assert [step.get("result") for step in case.trace] == [None, "found", None]


def test_a_recorded_call_is_added_to_the_streams(server):
    def agent(question):
        record_step(whole_reply("chat", "billing"))
        return Client(server, "chat").open(question)

    (case,) = evaluated(agent)
    assert case.usage == Usage(100, 10) + Usage(*tokens(3, 0))


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_judge_may_stream(server, mode):
    judge = Client(server, "chat", mode).target(model="judge")
    (case,) = evaluated(str, scorers={"good": llm_judge(judge, rubric="Is it good?")})
    assert (case.scores, case.judge_usage) == ({"good": 0.3}, Usage(*tokens(3, 0))), case.error
    assert case.metrics is None


@pytest.mark.parametrize("api", PATHS)
@given(st.text("ab <think>/\n") | st.just("<think>Oslo?</think>Bergen"), st.booleans())
def test_events_as_json_give_the_run_of_the_whole_response(api, text, calls_a_tool):
    whole = whole_reply(api, text, "lookup" if calls_a_tool else None)
    assert read(events_of(api, whole)) == read_result(whole)


@pytest.mark.parametrize("api", PATHS)
def test_no_beginning_of_a_stream_passes_for_a_whole_reply(api):
    whole = whole_reply(api)
    events = events_of(api, whole | {"usage": None} if api == "chat" else whole)
    for length in range(1, len(events)):
        run = read(events[:length])
        assert run.was_cut_off
        assert run.usage in (None, Usage(100, 10))


def chunk(reason=None, id="c", index=0, **delta):
    return {"id": id, "choices": [{"index": index, "delta": delta, "finish_reason": reason}]}


def call(id, name, arguments):
    return {"id": id, "function": {"name": name, "arguments": arguments}}


def test_the_habits_of_compatible_servers():
    usage = {"usage": {"prompt_tokens": 5, "completion_tokens": 2}}
    run = read(
        [
            {"id": "", "object": "", "choices": [], "prompt_filter_results": []},
            chunk(id="1", reasoning_content="Oslo?"),
            chunk(id="2", content=[{"type": "thinking", "thinking": []}]),
            chunk(id="3", content="Ber"),
            chunk("length", index=1, content="another choice"),
            chunk(id="4", content="gen", tool_calls=[call("a", "find", '{"q"')]),
            chunk(id="5", tool_calls=[call("a", "find", ": 1}"), call("b", "find", "{}")]),
            chunk("stop", id="6"),
            chunk(id="7", content="") | usage,
        ]
    )
    assert (run.output, run.error, run.usage) == ("Bergen", None, Usage(5, 2))
    assert [step.get("arguments") for step in run.steps] == [None, {"q": 1}, {}]
    assert read([chunk(refusal="I can"), chunk("stop", refusal="not.")]).output == "I cannot."
    assert read([chunk(content="Ber") | usage]).usage is None


def test_a_final_event_without_output():
    events = events_of("responses", whole_reply("responses"))
    events[-1]["response"]["output"] = []
    assert read(events).output == "Bergen"


@pytest.mark.parametrize(
    "event",
    [
        {"type": "error", "code": "rate_limit_exceeded", "message": "Slow down."},
        error(0, "rate_limit_exceeded", "Slow down.").body,
        {"error": {"code": "rate_limit_exceeded", "message": "Slow down."}},
        {
            "type": "response.failed",
            "response": {"error": {"code": "rate_limit_exceeded", "message": "Slow down."}},
        },
    ],
)
def test_an_error_event_keeps_its_code(event):
    for before in ([], events_of("responses", whole_reply("responses"))[:4]):
        run = read([*before, event])
        assert (run.error, run.error.code) == ("Slow down.", "rate_limit_exceeded")


def words(question):
    yield from ["", None, "<thi", "nk>Oslo?</think>", "Ber", "gen"]


async def words_async(question):
    for word in words(question):
        await asyncio.sleep(0)
        yield word


async def returns_words(question):
    return words(question)


class Speaker:
    async def run(self, question):
        yield "<think>Oslo?</think>Bergen"


@pytest.mark.parametrize("concurrency", [1, 2])
@pytest.mark.parametrize(
    "target",
    [
        words,
        words_async,
        returns_words,
        Speaker,
        lambda question: words_async(question),
        lambda question: io.StringIO("<think>Oslo?</think>\nBergen"),
    ],
)
def test_a_stream_of_text(target, concurrency):
    (case,) = evaluated(target, concurrency=concurrency)
    assert (case.output, case.usage, case.tools_used) == ("Bergen", None, None), case.error
    assert [(step["type"], step["content"]) for step in case.trace] == [("reasoning", "Oslo?")]
    assert 0 < case.metrics[FIRST_TOKEN] < case.latency


def test_the_first_token_is_the_first_piece_with_content():
    def slow(question):
        yield ""
        time.sleep(0.02)
        yield "Ber"
        time.sleep(0.03)
        yield "gen"

    (case,) = evaluated(slow)
    assert 0.02 <= case.metrics[FIRST_TOKEN] <= case.latency - 0.03
    (case,) = evaluated(lambda question: iter([""]))
    assert (case.status, case.output, case.metrics) == ("passed", "", None)


def test_predict_may_stream_and_score_gets_the_text():
    class Own(Eval):
        class Meta:
            dataset = [{"input": n} for n in range(2)]

        async def predict(self, case):
            yield "Ber"
            # Neither case gets past this unless both are in flight.
            await asyncio.wait_for(both.wait(), 20)
            yield "gen"

        def score(self, case, output):
            return {"same": output == "Bergen"}

    both = asyncio.Barrier(2)
    assert [case.status for case in Own.evaluate().cases] == ["passed", "passed"]


class Pieces:
    """An iterator that raises the exceptions among its pieces, and whose close() fails."""

    is_closed = False

    def __init__(self, *pieces):
        self._pieces = iter(pieces)

    def __iter__(self):
        return self

    def __next__(self):
        if isinstance(piece := next(self._pieces), Exception):
            raise piece
        return piece

    def close(self):
        self.is_closed = True
        raise OSError("cannot close")


class AsyncPieces:
    def __init__(self, pieces):
        self._pieces = pieces

    def __aiter__(self):
        return self

    async def __anext__(self):
        for piece in self._pieces:
            return piece
        raise StopAsyncIteration

    async def aclose(self):
        self._pieces.close()


@pytest.mark.parametrize("wrap", [iter, AsyncPieces])
@pytest.mark.parametrize(
    ("pieces", "complaint"),
    [
        (["a", "b"], None),
        (["a", ValueError("broke")], "ValueError: broke"),
        ([1, 2], "a piece of type int"),
        ([b"a"], "piece.decode()"),
        ([{"type": "text", "text": "secret"}], 'piece["text"]'),
        (["a", chunk("stop")], "a piece of type dict"),
        ([chunk("stop"), "a"], "a piece of type str"),
    ],
)
def test_a_stream_is_closed_however_it_ends(wrap, pieces, complaint):
    stream = Pieces(*pieces)
    (case,) = evaluated(lambda question: wrap(stream))
    assert stream.is_closed
    if complaint is None:
        assert (case.status, case.output) == ("passed", "ab")
    else:
        assert (case.errored_in, case.output) == ("target", None)
        assert complaint in case.error
        assert "secret" not in case.error


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_time_out_stops_an_endless_stream_and_keeps_its_text(mode):
    closed = threading.Event()

    def endless(question):
        try:
            for number in count():
                yield f"{number} "
                time.sleep(0.01)
        finally:
            closed.set()

    async def endless_async(question):
        try:
            yield "0 "
            await asyncio.Event().wait()
        finally:
            closed.set()

    (case,) = evaluated(endless if mode == "sync" else endless_async, timeout=0.5)
    assert "timed out" in case.error
    assert case.trace[0]["content"].startswith("0 ")
    assert closed.wait(30)


@pytest.mark.parametrize(
    "value", [[], {}, ("a",), range(2), City(name="a"), threading.Lock(), json, Pieces]
)
def test_what_is_no_stream(value):
    assert stream_reader(value) is None
