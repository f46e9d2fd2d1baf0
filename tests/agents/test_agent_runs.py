"""AgentRun, and reading return values, with no SDK installed."""

import dataclasses
import datetime
import decimal
import enum
import json
import subprocess
import sys
import uuid
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import attrs
import msgspec
import numpy
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_evals import AgentRun, Usage
from pytest_evals.agents.results import UnreadableResult, read_result
from pytest_evals.errors import EvalsError


@dataclasses.dataclass
class Call:
    name: str
    arguments: dict


class Model(pydantic.BaseModel):
    output: str = "x"
    role: str = "assistant"


class Struct(msgspec.Struct):
    answer: int = 1


@attrs.define
class Attrs:
    answer: int = 1


def said(text, *calls):
    tool_calls = [
        {"id": call_id, "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments in calls
    ]
    return {"role": "assistant", "content": text, "tool_calls": tool_calls}


def test_steps_keep_their_keys_and_gain_a_type():
    mine = {"tool": "find", "args": '{"q": 1}', "ms": 3}
    run = AgentRun("a", steps=["thinking", mine, Call("send", {}), {"type": "plan", "n": 1}])
    assert run.steps == [
        {"type": "note", "content": "thinking"},
        mine | {"type": "tool", "name": "find", "arguments": {"q": 1}},
        {"type": "tool", "name": "send", "arguments": {}},
        {"type": "plan", "n": 1},
    ]
    assert run.tools_used == ["find", "send"]
    assert "type" not in mine


@pytest.mark.parametrize(
    ("options", "tools"),
    [
        ({}, None),
        ({"steps": ["called find"]}, None),
        ({"steps": [{"type": "model"}, {"type": "tool_call", "name": "find"}]}, None),
        ({"steps": [{"type": "model", "content": "a"}]}, []),
        ({"tools_used": []}, []),
        ({"tools_used": "find"}, ["find"]),
        ({"tools_used": (len, {"name": "find"}, Call("send", {}))}, ["len", "find", "send"]),
    ],
)
def test_unknown_tools_are_not_no_tools(options, tools):
    assert AgentRun("a", **options).tools_used == tools


@pytest.mark.parametrize(
    ("reported", "usage"),
    [
        (Usage(0, 0), Usage(0, 0)),
        ({"input_tokens": 3, "output_tokens": 0}, Usage(3, 0)),
        (SimpleNamespace(prompt_tokens=numpy.int64(3), completion_tokens=4.0), Usage(3, 4)),
        ({"input_tokens": 3, "cache_read_input_tokens": 10, "output_tokens": 4}, Usage(13, 4)),
        (
            {"prompt_tokens": 13, "cache_read_input_tokens": 10, "completion_tokens": 4},
            Usage(13, 4),
        ),
        ({"input_tokens": 0, "output_tokens": 0}, None),
        ({"input_tokens": 3}, None),
        ({"input_tokens": -1, "output_tokens": 4}, None),
        ({"total_tokens": 7}, None),
    ],
)
def test_usage(reported, usage):
    assert AgentRun("a", usage=reported).usage == usage


@pytest.mark.parametrize(
    "value",
    [
        *("text", 1, 1.5, True, None, b"x", (1, 2), {1}, [], {}),
        {"output": "x", "tools_used": []},
        {"messages": ["hello"], "object": "lamp", "role": "assistant"},
        {"object": numpy.arange(3)},
        [{"role": "admin", "content": "x"}],
        [{"role": "assistant", "name": "Ann"}],
        [{"type": "phone_call"}],
        [Model()],
        *(Call("a", {}), Model(), Struct(), Attrs(), namedtuple("Pair", "a b")(1, 2)),
        *(enum.Enum("Colour", "RED").RED, datetime.date(2020, 1, 1), decimal.Decimal(1)),
        *(uuid.UUID(int=1), Path("a"), numpy.float32(1), numpy.bool_(True), numpy.arange(3)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_is_its_own_answer(value):
    assert read_result(value) is None


async def stream():
    yield "a"


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (object(), "def target(question):"),
        (SimpleNamespace(text="secret"), "def target(question):"),
        (AgentRun(object()), "def target(question):"),
        (len, "def target(question):"),
        (Model, "def target(question):"),
        ((piece for piece in "ab"), '"".join(ask(question))'),
        (stream(), "async for"),
        (ValueError("no"), "instead of raising it: ValueError: no"),
    ],
)
def test_anything_else_is_refused_without_its_repr(value, hint):
    with pytest.raises(UnreadableResult) as caught:
        read_result(value)
    assert hint in str(caught.value)
    assert "0x" not in str(caught.value)
    assert "secret" not in str(caught.value)


def test_any_object_with_output_and_tools_used():
    mine = SimpleNamespace(output="a", tools_used=("find",), steps=3, error=KeyError("k"))
    assert read_result(mine) == AgentRun("a", ["find"], error="KeyError: 'k'")


def test_results_are_joined_to_their_calls():
    run = read_result(
        [
            {"role": "user", "content": "hi"},
            said("Looking.", ("a", "find", '{"q": 1}'), ("b", "find", "{broken"), ("c", "now", "")),
            {"role": "tool", "tool_call_id": "b", "content": "bad"},
            {"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "one"}]},
            said([{"type": "text", "text": "Do"}, {"type": "text", "text": "ne"}]),
        ]
    )
    assert run.steps == [
        {"type": "model", "content": "Looking."},
        {"type": "tool", "name": "find", "arguments": {"q": 1}, "result": "one"},
        {"type": "tool", "name": "find", "arguments": "{broken", "result": "bad"},
        {"type": "tool", "name": "now", "arguments": {}},
        {"type": "model", "content": "Done"},
    ]
    assert (run.output, run.tools_used, run.usage) == ("Done", ["find", "find", "now"], None)


def test_an_earlier_turn_is_not_the_answer():
    assert read_result([said("Let me see."), said(None, ("a", "find", "{}"))]).output == ""


def test_a_whole_conversation_without_calls_used_no_tools():
    assert read_result([said("Hello")]).tools_used == []


def test_anthropic_blocks_and_responses_items():
    step = {"type": "tool", "name": "find", "arguments": {"q": 1}}
    used = {"type": "tool_use", "id": "a", "name": "find", "input": {"q": 1}}
    failed = {"type": "tool_result", "tool_use_id": "a", "content": "no", "is_error": True}
    blocks = [{"role": "assistant", "content": [used]}, {"role": "user", "content": [failed]}]
    assert read_result(blocks).steps[1] == step | {"error": "no"}
    items = [
        {"type": "reasoning"},
        {"type": "function_call", "call_id": "a", "name": "find", "arguments": '{"q": 1}'},
        {"type": "function_call_output", "call_id": "a", "output": "one"},
        {"type": "web_search_call", "id": "w"},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Done"}]},
    ]
    run = read_result(items)
    assert run.steps[0] == step | {"result": "one"}
    assert (run.output, run.tools_used) == ("Done", ["find", "web_search"])


def test_a_response_inside_a_run_gives_the_answer():
    completion = {"object": "chat.completion", "choices": [{"message": said("Done")}]}
    run = read_result(AgentRun(completion, tools_used=["find"]))
    assert (run.output, run.tools_used) == ("Done", ["find"])


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ({"object": "chat.completion", "choices": []}, "no choices"),
        ({"object": "response", "output": [], "error": {"message": "Down"}}, "Down"),
        ({"object": "response", "output": [], "status": "queued"}, "queued"),
    ],
)
def test_a_failed_response_reports_an_error(reply, error):
    assert error in read_result(reply).error


WORDS = "role content type object messages tool_calls choices output stop_reason id function_call"
TAGS = "assistant tool message response chat.completion function_call tool_use tool_result text"
LOOKALIKES = st.recursive(
    st.none() | st.integers(0, 1) | st.sampled_from(TAGS.split()),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS.split()), inner)
    ),
    max_leaves=12,
)


@given(st.lists(LOOKALIKES, min_size=4, max_size=4))
def test_json_that_only_looks_like_a_result_never_crashes(parts):
    a, b, c, d = parts
    for value in (
        a,
        [{"role": "assistant", "content": a, "tool_calls": b, "function_call": c}, d],
        [said("x"), {"role": "tool", "content": a, "tool_call_id": b}],
        [{"role": "assistant", "content": [{"type": "tool_use", "id": a, "input": b}]}],
        {"object": "chat.completion", "choices": a, "usage": b},
        {"object": "response", "output": [a, b], "error": c},
    ):
        assert isinstance(read_result(value), AgentRun | None)


def test_plain_functions_and_answers_import_no_sdk_file():
    code = """
import json, sys
from pytest_evals.agents import failures, recording, results, targets
for answer in ("a", 1, 0.5, None, {"k": 1}, ["a"]):
    with recording.Recording():
        results.read_result(targets.resolve_target(lambda x: x).call(answer))
early = [name for name in sys.modules if "agents.sdks" in name or name == "asyncio"]
results.read_result([{"role": "assistant", "content": "a"}])
targets.resolve_target(type("Agent", (), {"run": lambda self, x: x}))
print(json.dumps([early, [name.partition(".")[0] for name in sys.modules]]))
"""
    early, packages = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert early == []
    sdks = "openai anthropic pydantic_ai agents langchain_core mlango sklearn numpy pydantic"
    assert set(packages).isdisjoint(sdks.split())


def test_a_named_tuple_with_output_and_tools_is_a_run():
    result = namedtuple("Result", "output tools_used usage")("Paris", ["find"], (10, 5))
    assert read_result(result) == AgentRun("Paris", ["find"], usage=Usage(10, 5))
    assert read_result(namedtuple("Point", "x y")(1, 2)) is None
    assert read_result(namedtuple("Nothing", "")()) is None


@pytest.mark.parametrize("name", ["steps", "tools_used"])
def test_a_count_in_place_of_a_list_is_named(name):
    with pytest.raises(EvalsError, match=f"{name} must be a list, not int"):
        AgentRun("answer", **{name: 3})
