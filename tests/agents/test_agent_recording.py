import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from mock_llm import Turn, chat_completion

from pytest_evals import AgentRun, EvalsError, Usage, record_step
from pytest_evals.agents.recording import Recording
from pytest_evals.agents.results import read_result

ASKS = chat_completion(Turn("m", None, "find", {"q": 1}, "a", (10, 1)))
ANSWERS = chat_completion(Turn("m", "Done", None, {}, "b", (20, 2)))
WHOLE_LOOP = [
    {"type": "model", "content": ""},
    {"type": "tool", "name": "find", "arguments": {"q": 1}, "result": "one"},
    {"type": "model", "content": "Done"},
]


def in_new_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def test_the_forms_of_record_step():
    with Recording() as recording:
        record_step("find", arguments='{"q": 1}', result=[1], ms=3)
        record_step(len, error=KeyError("k"))
        record_step(reply="Hi", usage={"prompt_tokens": 1, "completion_tokens": 2})
        record_step(note="cache miss")
        record_step({"type": "plan"}, goal="x")
        record_step(usage=Usage(10, 20))
    assert recording.steps == [
        {"type": "tool", "name": "find", "arguments": {"q": 1}, "result": [1], "ms": 3},
        {"type": "tool", "name": "len", "error": "KeyError: 'k'"},
        {"type": "model", "content": "Hi"},
        {"type": "note", "content": "cache miss"},
        {"type": "plan", "goal": "x"},
    ]
    assert recording.usage == Usage(11, 22)


def test_values_are_copied_as_they_were():
    arguments, guarded = {"ids": [1]}, {"lock": threading.Lock(), "ids": [1]}
    with Recording() as recording:
        record_step("find", arguments=arguments, result=guarded)
    arguments["ids"].append(2)
    guarded["ids"].append(2)
    assert recording.steps[0]["arguments"] == {"ids": [1]}
    assert recording.steps[0]["result"]["ids"] == [1]


def test_outside_an_eval_it_does_nothing():
    record_step("find")
    with Recording() as recording:
        run = AgentRun("a")
    assert recording.merged(run) is run


@pytest.mark.parametrize(
    ("record", "tools"),
    [({"note": "x"}, None), ({"reply": "x"}, []), ({"tool": "find"}, ["find"])],
)
def test_what_recorded_steps_tell_about_tools(record, tools):
    with Recording() as recording:
        record_step(**record)
    assert recording.merged(AgentRun("a")).tools_used == tools


@pytest.mark.parametrize("last_is_recorded", [True, False])
def test_a_hand_written_loop_counts_each_turn_once(last_is_recorded):
    with Recording() as recording:
        record_step(ASKS)
        record_step("find", result="one")
        if last_is_recorded:
            record_step(ANSWERS)
    merged = recording.merged(read_result(ANSWERS))
    assert merged == AgentRun("Done", ["find"], WHOLE_LOOP, Usage(30, 3))


def test_examples_in_the_prompt_are_not_turns_of_a_recorded_loop():
    examples = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    messages = [*examples, {"role": "user", "content": "Go"}, ANSWERS["choices"][0]["message"]]
    with Recording() as recording:
        record_step(ANSWERS)
    merged = recording.merged(read_result(messages))
    assert merged == AgentRun("Done", [], WHOLE_LOOP[-1:], Usage(20, 2))


@pytest.mark.parametrize(("returned_id", "calls"), [(ANSWERS["id"], 1), ("another", 2)])
def test_equal_responses_are_told_apart_by_id(returned_id, calls):
    with Recording() as recording:
        record_step(ANSWERS)
    returned = ANSWERS | {"id": returned_id}
    assert recording.merged(read_result(returned), returned).usage == Usage(20 * calls, 2 * calls)


def test_two_turns_of_equal_size_both_count():
    with Recording() as recording:
        record_step(reply="First", usage=Usage(20, 2))
    assert recording.merged(read_result(ANSWERS)).usage == Usage(40, 4)


def test_a_turn_of_unknown_size_makes_the_total_unknown():
    with Recording() as recording:
        record_step(reply="First")
    assert recording.merged(read_result(ANSWERS)).usage is None
    assert recording.merged(AgentRun("a", usage=Usage(5, 5))).usage == Usage(5, 5)


@pytest.mark.parametrize(
    ("returned", "total"),
    [(None, (30, 3)), ((30, 3), (30, 3)), ((20, 2), (30, 3)), ((5, 5), (35, 8))],
)
def test_tokens_that_were_also_returned_count_once(returned, total):
    with Recording() as recording:
        record_step(usage=Usage(10, 1))
        record_step(usage=Usage(20, 2))
    run = AgentRun("a", usage=returned and Usage(*returned))
    assert recording.merged(run).usage == Usage(*total)


def test_a_tool_that_records_itself_inside_an_sdk_appears_once():
    with Recording() as recording:
        record_step(note="before")
        record_step("find", arguments={"q": 1, "limit": 10}, ms=3)
        record_step("rerank")
    merged = recording.merged(AgentRun("Done", steps=WHOLE_LOOP))
    assert merged.steps == [
        WHOLE_LOOP[0],
        {"type": "note", "content": "before"},
        WHOLE_LOOP[1] | {"ms": 3},
        {"type": "tool", "name": "rerank"},
        WHOLE_LOOP[2],
    ]
    assert merged.tools_used == ["find", "rerank"]


def test_repeated_calls_are_all_kept():
    with Recording() as recording:
        record_step("find", arguments={"q": 0}, result="")
        record_step("find", arguments={"q": 0}, result="")
    assert recording.merged(read_result(ASKS)).tools_used == ["find"] * 3
    assert recording.merged(AgentRun("a", ["find", "send"])).tools_used == ["find", "find", "send"]


def test_a_thread_without_the_cases_context_is_refused():
    with Recording() as recording, pytest.raises(EvalsError, match=r"contextvars\.copy_context"):
        in_new_thread(lambda: record_step("find"))
    assert recording.steps == []


def test_a_thread_with_a_copy_of_the_context_records_into_its_own_case():
    with Recording() as first:
        context = contextvars.copy_context()
        with Recording() as second:
            in_new_thread(lambda: context.run(record_step, "find"))
    assert (first.steps, second.steps) == ([{"type": "tool", "name": "find"}], [])


def test_a_thread_records_nothing_once_no_case_is_running():
    with pytest.raises(TimeoutError), Recording() as recording:
        raise TimeoutError
    in_new_thread(lambda: record_step("stray"))
    assert recording.steps == []
