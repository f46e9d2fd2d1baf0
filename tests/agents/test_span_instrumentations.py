"""The real instrumentations, alone and together, against what the loopback server sent."""

import json
import os
import subprocess
import sys

import pytest
from agent_projects import HERE, run_evals
from mock_llm import MockLLM, lookup, tokens

pytestmark = pytest.mark.xdist_group("span-sweeps")

# Each is a target in span_sweeps.py, and its instrumentations. Most return only text.
CROWDS = [
    "loop_text official",
    "loop_text oi",
    "loop_text official oi",
    "pydantic_text pydantic",
    "pydantic_text pydantic oi",
    "langgraph_text official-lc",
    "langgraph_text oi-lc",
    "langgraph_text oi-lc oi",
    "langgraph_text official-lc oi-lc",
    "pydantic_ai pydantic oi",
]
# Most of these are also seen in their result, by an observer or by `record_step`.
FEW = [
    "loop_response official",
    "loop_response oi",
    "loop_messages oi",
    "openai_chat official oi",
    "openai_chat official no-content",
    "openai_responses official",
    "openai_responses oi",
    "openai_agents oi",
    "openai_agents official no-content",
    "anthropic",
    "pydantic_text pydantic official",
    "pydantic_ai",
    "pydantic_ai official no-content",
    "langchain oi-lc official",
    "langgraph official-lc oi-lc official oi",
    "langgraph_text official-lc oi-lc official oi",
    "langgraph_text official-lc oi",
    "langgraph_text oi-lc official",
]
STRUCTURED = ["structured pydantic", "structured oi"]
STREAMING = ["streaming official", "streaming oi", "streaming official oi"]
RETRIEVING = [
    "retrieving oi-lc",
    "retrieving official-lc oi-lc",
    "recording_retrieval official-lc oi-lc",
]
OTHERS = [
    "loop_text",
    "loop_text official no-content",
    "loop_response official no-content",
    "loop_messages official no-content",
    "langgraph_text official-lc no-content",
    "delegating pydantic oi",
    "retrieving official-lc",
    "retrieving_many oi-lc",
    "long_loop oi",
    "long_graph oi-lc",
    "long_graph_state oi-lc",
]


@pytest.fixture(scope="module")
def server():
    with MockLLM() as server:
        yield server


@pytest.fixture(scope="module")
def sweeps(server, tmp_path_factory):
    sizes = dict.fromkeys(CROWDS, 30) | dict.fromkeys(
        FEW + STRUCTURED + STREAMING + RETRIEVING + OTHERS, 3
    )
    path = os.pathsep.join(map(str, HERE.parents[:2]))
    done = subprocess.run(
        [sys.executable, HERE / "span_sweeps.py", json.dumps(sizes)],
        cwd=tmp_path_factory.mktemp("sweeps"),
        env=os.environ | server.environment | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def usage_of(number, *turns):
    read, written = map(sum, zip(*(tokens(number, turn) for turn in turns), strict=True))
    return {"input_tokens": read, "output_tokens": written}


def steps_of(case, *kinds):
    return [step for step in case["trace"] if step["type"] in kinds]


def check_as_served(cases):
    for number, case in enumerate(cases):
        assert case["status"] == "passed", case
        assert (case.get("tools_used"), case.get("usage")) == (["lookup"], usage_of(number, 0, 1))
        work = steps_of(case, "model", "tool", "note")
        assert [step["type"] for step in work] == ["model", "tool", "model"]
        assert (work[1]["arguments"], work[1]["result"]) == ({"key": number}, lookup(number))
        assert work[2]["content"] == f"It is {lookup(number)}."


@pytest.mark.parametrize("name", CROWDS)
def test_each_of_30_concurrent_cases_has_its_own_tools_and_tokens(sweeps, server, name):
    assert len(sweeps[name]) == server.peak[name] == 30
    check_as_served(sweeps[name])
    for case in sweeps[name]:
        first, second = steps_of(case, "model")
        assert 0 <= first["start"] < first["start"] + first["duration"] < second["start"]
        assert second["start"] + second["duration"] <= case["latency"] + 0.01
        spans = [step["span"] for step in case["trace"] if "span" in step]
        assert len(set(spans)) == len(spans)
        assert {step["parent"] for step in case["trace"] if "parent" in step} <= set(spans)


@pytest.mark.parametrize("name", FEW)
def test_a_call_that_is_seen_in_several_ways_counts_once(sweeps, name):
    check_as_served(sweeps[name])


@pytest.mark.parametrize("name", ["long_loop oi", "long_graph_state oi-lc"])
def test_a_span_over_its_limit_of_attributes_is_made_up_for_by_the_response_or_result(sweeps, name):
    case = sweeps[name][1]
    assert (case.get("tools_used"), case.get("usage")) == (["lookup"], usage_of(1, 0, 1))


def test_counts_that_only_the_dropped_attributes_had_are_unknown(sweeps):
    case = sweeps["long_graph oi-lc"][1]
    assert (case["tools_used"], case.get("usage")) == (["lookup"], None)
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in case["trace"][-1]["content"]


def test_more_documents_than_a_span_has_attributes(sweeps):
    (retrieval,) = steps_of(sweeps["retrieving_many oi-lc"][0], "retrieval")
    assert [one["id"] for one in retrieval["documents"]] == [f"page-{n}" for n in range(100)]


def test_steps_lie_inside_the_agents_span(sweeps):
    agent, *inside = sweeps["pydantic_text pydantic oi"][0]["trace"]
    assert (agent["type"], agent["name"].split()[0]) == ("span", "invoke_agent")
    assert [step["parent"] for step in inside] == [agent["span"]] * 3


@pytest.mark.parametrize("name", STRUCTURED)
def test_the_call_that_carries_structured_output_is_no_tool(sweeps, name):
    case = sweeps[name][2]
    assert (case["output"], case["tools_used"], case["usage"]) == ({"key": 2}, [], usage_of(2, 0))


@pytest.mark.parametrize("name", STREAMING)
def test_a_returned_stream_counts_once(sweeps, name):
    case = sweeps[name][2]
    assert (case.get("tools_used"), case.get("usage")) == ([], usage_of(2, 0))
    assert [step["content"] for step in case["trace"]] == [case["output"]] == ["It is value-14."]


def test_a_sub_agent_adds_its_tokens_but_not_its_turns(sweeps):
    case = sweeps["delegating pydantic oi"][2]
    assert (case["tools_used"], case["usage"]) == (["lookup"], usage_of(2, 0, 0, 1))
    assert len(steps_of(case, "model")) == 2


def test_without_spans_tools_and_tokens_are_unknown(sweeps):
    case = sweeps["loop_text"][0]
    assert (case.get("tools_used"), case.get("usage")) == (None, None)
    assert "Instrument the application" in case["trace"][0]["content"]


@pytest.mark.parametrize(
    ("name", "tools"),
    [
        ("loop_text official no-content", None),
        ("loop_response official no-content", None),
        ("loop_messages official no-content", ["lookup"]),
        ("langgraph_text official-lc no-content", ["lookup"]),
    ],
)
def test_without_messages_tools_are_known_only_from_elsewhere(sweeps, name, tools):
    case = sweeps[name][1]
    assert (case.get("tools_used"), case["usage"]) == (tools, usage_of(1, 0, 1))
    assert len(steps_of(case, "model")) == 2
    assert ("CAPTURE_MESSAGE_CONTENT" in str(case["trace"])) == (tools is None)


@pytest.mark.parametrize("name", [*RETRIEVING, "retrieving official-lc"])
def test_only_the_outer_retriever_counts_and_only_once(sweeps, name):
    for number, case in enumerate(sweeps[name]):
        (retrieval,) = steps_of(case, "retrieval")
        assert [one["id"] for one in retrieval["documents"]] == ["page-2", "page-1"]
        if name in RETRIEVING:
            assert retrieval["documents"][0]["text"] == f"Page 2 on case {number} crowd=3"


# The service has no provider, and runs on uvicorn with the instrumentations that users take.
SERVED = """
import socket, threading, urllib.request
import pytest, sdk_agents, uvicorn
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware
from opentelemetry.instrumentation.urllib import URLLibInstrumentor
from pydantic_ai import Agent
from pytest_evals import Eval, llm_judge, used_tool

Agent.instrument_all()
OpenAIInstrumentor().instrument()
URLLibInstrumentor().instrument()
agent = sdk_agents.pydantic_ai("served")

async def app(scope, receive, send):
    result = await agent.run((await receive())["body"].decode())
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": result.output.encode()})

@pytest.fixture(scope="session")
def url():
    config = uvicorn.Config(OpenTelemetryMiddleware(app), lifespan="off", log_level="error")
    server, listener = uvicorn.Server(config), socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()
    yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    server.should_exit = True
    thread.join()

class Served(Eval):
    class Meta:
        dataset = [{"input": f"case {number} crowd=8"} for number in range(30)]
        scorers = {
            "looked": used_tool("lookup"),
            "judged": llm_judge(sdk_agents.pydantic_ai("judge", tools=()), rubric="Is it right?"),
        }
        threshold = 0.5
        concurrency = 30
        opentelemetry = True

    def predict(self, case, url):
        with urllib.request.urlopen(url, case.input.encode()) as response:
            return response.read().decode()
"""


def test_a_service_on_uvicorn_under_xdist_with_an_instrumented_judge(server, tmp_path):
    outcome = run_evals(tmp_path, {"evals.py": SERVED}, "-n2", environment=server.environment)
    assert outcome.code == 0, outcome.output
    cases = outcome.evals["Served"]["cases"]
    assert len(cases) == 30
    check_as_served(cases)
    assert all(case["judge_usage"] for case in cases)
