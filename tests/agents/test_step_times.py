"""The start, duration and parent of the steps that each real framework runs."""

import asyncio
import json
import os
from time import perf_counter
from unittest import mock

import pytest
import replies as r
import sdk_agents
from mock_llm import MockLLM, lookup

from pytest_evals import AgentRun, record_step
from pytest_evals.agents.recording import Recording
from pytest_evals.agents.results import read_result
from pytest_evals.agents.targets import resolve_target

pytestmark = pytest.mark.xdist_group("sdk-edges")

FRAMEWORKS = ["pydantic_ai", "openai_agents", "langgraph"]
each_framework = pytest.mark.parametrize("sdk", FRAMEWORKS)
# Times are rounded to the microsecond.
SLACK = 1e-5


@pytest.fixture(scope="module", autouse=True)
def server():
    with MockLLM() as server, mock.patch.dict(os.environ, server.environment):
        yield server


@pytest.fixture(scope="module")
def wait():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def trace(wait):
    async def recorded(agent):
        with Recording() as recording:
            result = await resolve_target(agent).call("case 3")
        return recording.merged(read_result(result) or AgentRun(result), result).steps

    return lambda agent: wait(recorded(agent))


def build(sdk, *tools, **options):
    return sdk_agents.BUILDERS[sdk]("timed", tools, **options)


def end(step):
    return step["start"] + step["duration"]


def contains(outer, inner):
    return outer["start"] <= inner["start"] + SLACK and end(inner) <= end(outer) + SLACK


def calls(sdk, name, ids):
    """A reply that asks for the tool once for each id, with the keys 0, 1 and so on."""
    arguments = [json.dumps({"key": key}) for key in range(len(ids))]
    pairs = list(zip(ids, arguments, strict=True))
    if sdk == "openai_agents":
        return r.responses(*(r.function_call(name, text) | {"call_id": id} for id, text in pairs))
    asked = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": text}}
        for id, text in pairs
    ]
    return r.chat(None, "tool_calls", tool_calls=asked)


@pytest.mark.parametrize(
    ("sdk", "ids"), [*((sdk, "abc") for sdk in FRAMEWORKS), ("langgraph", "aaa")]
)
def test_parallel_tools_have_their_own_times(server, trace, sdk, ids):
    ran, ended = {}, [asyncio.Event() for _ in ids]

    async def find(key: int) -> str:
        """End only after the call with the next key has."""
        began = perf_counter()
        if key + 1 < len(ids):
            await ended[key + 1].wait()
        await asyncio.sleep(0.02)
        ran[key] = perf_counter() - began
        ended[key].set()
        return str(key)

    server.scripted.append(calls(sdk, "find", ids))
    asking, *tools, answering = trace(build(sdk, find))
    assert [step["arguments"]["key"] for step in tools] == [0, 1, 2]
    assert end(tools[2]) < end(tools[1]) < end(tools[0]) <= answering["start"]
    for key, step in enumerate(tools):
        assert end(asking) <= step["start"]
        assert step["duration"] + SLACK >= ran[key]
        assert "parent" not in step


@pytest.mark.parametrize("inner", FRAMEWORKS)
@pytest.mark.parametrize("outer", FRAMEWORKS)
def test_a_sub_agents_steps_are_inside_the_tool_that_ran_it(trace, outer, inner):
    helper = resolve_target(build(inner, lookup))

    async def delegate(key: int) -> str:
        """Ask another agent."""
        return read_result(await helper.call(f"case {key}")).output

    first, tool, *within, last = trace(build(outer, delegate))
    assert tool["name"] == "delegate"
    assert [step["name"] for step in within if step["type"] == "tool"] == ["lookup"]
    assert all(step["parent"] == tool["span"] and contains(tool, step) for step in within)
    assert not any("parent" in step for step in (first, tool, last))
    assert end(first) <= tool["start"] < end(tool) <= last["start"]


@each_framework
def test_parallel_sub_agents_each_have_their_own_parent(server, trace, sdk):
    helper, both = resolve_target(build(sdk, lookup)), asyncio.Barrier(2)

    async def delegate(key: int) -> str:
        """Ask another agent."""
        await both.wait()
        return read_result(await helper.call(f"case {key}")).output

    server.scripted.append(calls(sdk, "delegate", "ab"))
    steps = trace(build(sdk, delegate))
    by_span = {step["span"]: step for step in steps if "span" in step}
    lookups = [step for step in steps if step.get("name") == "lookup"]
    assert len(lookups) == len(by_span) == 2
    assert all(by_span[step["parent"]]["arguments"] == step["arguments"] for step in lookups)


@each_framework
def test_a_sub_agents_call_lends_nothing_to_the_same_call_of_its_caller(trace, sdk):
    helper = resolve_target(build(sdk, lookup))

    async def outer(key: int) -> str:
        """Ask another agent."""
        return read_result(await helper.call(f"case {key}")).output

    outer.__name__ = "lookup"
    first, second = (step for step in trace(build(sdk, outer)) if step["type"] == "tool")
    assert (first["result"], second["result"]) == ("It is value-21.", "value-21")
    assert second["parent"] == first["span"]


def test_spans_are_named_apart_in_each_recording(server, trace):
    agent = build("openai_agents")
    agent.tools = [build("openai_agents", lookup).as_tool("helper", "Asks a helper.")]
    names = []
    for _ in range(2):
        with_input = r.responses(r.function_call("helper", '{"input": "case 3"}'))
        server.scripted.append(with_input)
        _, helper, inner, _ = trace(agent)
        assert inner["parent"] == helper["span"]
        names.append(helper["span"])
    assert len(set(names)) == 2


@each_framework
def test_turns_are_timed_when_the_user_records_tokens_too(trace, sdk):
    agent = resolve_target(build(sdk, lookup))

    async def ask(question):
        record_step(usage=(1, 1))
        return await agent.call(question)

    steps = trace(ask)
    assert [step["type"] for step in steps] == ["model", "tool", "model"]
    assert all(step["duration"] > 0 for step in steps)


@each_framework
def test_a_tool_that_is_still_running_has_a_start_and_no_duration(wait, sdk):
    started = asyncio.Event()

    async def hang(key: int) -> str:
        """Never return."""
        started.set()
        await asyncio.Event().wait()

    async def give_up():
        with Recording() as recording:
            task = asyncio.ensure_future(resolve_target(build(sdk, hang)).call("case 3"))
            await started.wait()
            steps = [dict(step) for step in recording.steps]
            task.cancel()
            await asyncio.wait([task])
        return steps

    turn, tool = wait(give_up())
    assert end(turn) <= tool["start"]
    assert "duration" not in tool


def test_a_tool_that_the_provider_runs_has_no_times(server, trace):
    server.scripted.append(r.responses(r.SEARCH, r.said("Bergen")))
    turn, search = trace(build("openai_agents"))
    assert turn["duration"] > 0
    assert [search] == r.untimed([search])


def test_a_replayed_response_has_no_times(trace):
    from copy import copy

    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel

    response = ModelResponse([TextPart("Bergen")])
    fresh = Agent(FunctionModel(lambda messages, info: response))
    assert "start" in trace(fresh)[0]
    replaying = Agent(FunctionModel(lambda messages, info: copy(response)))
    assert trace(replaying) == [{"type": "model", "content": "Bergen"}]
