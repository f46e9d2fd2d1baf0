"""A leading reasoning block is in the trace, and never in the answer."""

from types import SimpleNamespace

import pytest
from mock_llm import Turn, anthropic_message, chat_completion, response

from pytest_evals import AgentRun, Eval, contains, exact_match, record_step
from pytest_evals.agents.recording import Recording
from pytest_evals.agents.results import read_result

REPLY = "<think>Maybe Oslo? No.</think>\nBergen"


def forms(text):
    turn = Turn("m", text, None, {}, "a", (50, 5))
    return [
        text,
        AgentRun(text),
        SimpleNamespace(output=text, tools_used=[]),
        [{"role": "user", "content": "Where?"}, {"role": "assistant", "content": text}],
        chat_completion(turn),
        response(turn),
        anthropic_message(turn),
        AgentRun(chat_completion(turn)),
    ]


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        ("<think>a</think>b", "a", "b"),
        ("\n <thinking>\na\n</thinking>\n\nb\n", "a", "b\n"),
        ("<think>a </think>\n<think>b</think> c", "a b", "c"),
        ("<think>a</think>\n\n    return 1", "a", "    return 1"),
        ("<think>a</think>Close it with </think>.", "a", "Close it with </think>."),
        ("<think>a</think>", "a", ""),
        ("a\n</think>\n\nb", "a", "b"),
        ("Use <think> tags. Oslo?\n</think>\nBergen", "Use <think> tags. Oslo?", "Bergen"),
        ("a\r\n</think>b", "a", "b"),
        ("```\n</think>\n```\n</think>\nb", "```\n</think>\n```", "b"),
        ("```a``` is code\n</think>\nb", "```a``` is code", "b"),
    ],
)
def test_the_block_moves_to_the_trace(text, reasoning, answer):
    steps = [{"type": "reasoning", "content": reasoning}]
    assert read_result(text) == AgentRun(answer, steps=steps)


@pytest.mark.parametrize(
    "text",
    [
        "I think 1 < 2.",
        "Close it with </think>.",
        "Write:\n<think>\na\n</think>\nb",
        "Write:\n```xml\n</think>\n```",
        "Write:\n~~~\n```\n</think>\n~~~",
        "Write:\n````\n```\n</think>\n````",
        "<thinker>Plato</thinker>",
    ],
)
def test_other_tags_are_part_of_the_answer(text):
    assert read_result(text) is None


def test_an_empty_block_leaves_no_step():
    assert read_result("<think>\n\n</think>\n\nOslo") == AgentRun("Oslo")


@pytest.mark.parametrize("result", forms(REPLY))
def test_every_kind_of_result_loses_its_block(result):
    assert (contains(result, "Oslo"), exact_match(result, "Bergen")) == (0, 1)
    (step,) = read_result(result).steps
    assert "Maybe Oslo? No." in step["content"]


@pytest.mark.parametrize("result", forms("<think>Maybe Oslo"))
def test_a_block_that_never_closes_was_cut_off(result):
    run = read_result(result)
    assert (run.was_cut_off, run.output) == (True, "")
    assert "Maybe Oslo" in run.steps[0]["content"]


def test_reasoning_tells_nothing_about_tools():
    assert read_result(REPLY).tools_used is None
    assert read_result(AgentRun(REPLY, tools_used=[])).tools_used == []


def test_a_recorded_reply_is_not_in_the_trace_twice():
    with Recording() as recording:
        record_step(reply=REPLY)
    steps = [{"type": "model", "content": REPLY}]
    assert recording.merged(read_result(REPLY)) == AgentRun("Bergen", [], steps)


def test_an_answer_is_read_only_once():
    given = AgentRun("<think>a</think>\nEnd it with\n</think>\non a line.")
    run = read_result(given)
    stored = AgentRun.exactly(run.output, run.tools_used, run.steps)
    assert run.output == "End it with\n</think>\non a line."
    assert read_result(run) == read_result(stored) == read_result(given) == run


def test_an_eval_stores_the_answer_and_the_reasoning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    class Thinks(Eval):
        class Meta:
            dataset = [{"input": text, "city": "Oslo"} for text in (REPLY, "<think>Oslo")]
            target = str
            expected_field = "city"
            scorers = {"right": contains}

    closed, cut_off = Thinks.evaluate().cases
    assert (closed.status, closed.output, closed.tools_used) == ("failed", "Bergen", None)
    assert closed.trace == [{"type": "reasoning", "content": "Maybe Oslo? No."}]
    assert (cut_off.status, "never closes" in cut_off.error) == ("errored", True)
