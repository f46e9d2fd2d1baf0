"""Scorers see the answer after a reasoning block, and all of that answer."""

import pytest

from pytest_evals import (
    AgentRun,
    Eval,
    best_of,
    contains,
    exact_match,
    extract,
    json_equals,
    max_steps,
    not_contains,
    numeric_close,
)
from pytest_evals.scoring.score import ScorerError


@pytest.mark.parametrize(
    "block", ["<think>{}</think>\n", "<thinking>{}</thinking>", "{}\n</think>"]
)
def test_a_direct_call_scores_only_the_answer(block):
    assert contains(block.format("Maybe Oslo? No.") + "Bergen", "Oslo") == 0
    assert exact_match(block.format("Easy.") + "Oslo", "Oslo") == 1
    assert numeric_close()(block.format("3 + 4") + "7", 7) == 1
    assert json_equals(block.format("Easy.") + "[1]", [1]) == 1


@pytest.mark.parametrize("output", ["<think>I can't", AgentRun("", error="out of turns")])
def test_an_unfinished_run_does_not_pass_a_direct_call(output):
    with pytest.raises(ScorerError, match="no whole answer"):
        not_contains("I can't")(output)


def test_reasoning_is_not_a_step():
    assert max_steps(1)(AgentRun("<think>Hm.</think>Oslo", steps=[{"type": "model"}])) is True
    with pytest.raises(ScorerError, match="no steps"):
        max_steps(1)("<think>Hm.</think>Oslo")


def test_a_block_is_taken_out_once_in_a_run(tmp_path):
    answer = "Close it with\n</think>\nand go on."

    class Tags(Eval):
        class Meta:
            dataset, expected_field = [{"input": "How?", "answer": answer}], "answer"
            target = lambda question: f"<think>Easy.</think>\n{answer}"  # noqa: E731
            scorers = {
                "built in": exact_match,
                "wrapped": best_of(extract("(?s)(.+)", exact_match)),
                "own": lambda output, expected: exact_match(output, expected),
            }
            threshold = 1

    assert Tags.evaluate(eval_dir=tmp_path).passed == 1
    assert Tags.evaluate(eval_dir=tmp_path, rescore="latest").passed == 1
