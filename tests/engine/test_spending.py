"""No gate passes on a sum or a mean that leaves something out."""

import pytest

from pytest_evals import (
    AgentRun,
    Eval,
    MetricThreshold,
    Score,
    Usage,
    best_of,
    length_between,
    llm_judge,
)

paid = llm_judge(lambda prompt: AgentRun("0.5", usage=(100, 1)))
silent = llm_judge(lambda prompt: "1")


class Base(Eval):
    class Meta:
        dataset = [{"input": "a", "answers": ["x", "y"]}, {"input": "b", "answers": ["x", "y"]}]
        target = str
        scorers = {"said": length_between(1)}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("second", "tokens"),
    [
        (paid, 400),
        (silent, None),
        (best_of(paid), 600),
        (lambda output, expected: paid(output, expected), 400),
        (lambda output, expected: paid(output, expected) >= 0.5, 400),
        (lambda output, expected: Score(1, usage=Usage(7, 1)), 214),
    ],
)
def test_each_judge_call_counts_once_or_makes_the_sum_unknown(second, tokens):
    report = Base.evaluate(scorers={"a": paid, "b": second}, expected_field="answers")
    assert report.metrics["judge_input_tokens"] == tokens


def test_unreadable_replies_do_not_meet_a_maximum():
    scorers = {"toxic": llm_judge(lambda prompt: "Openly abusive")}
    report = Base.evaluate(scorers=scorers, gates=[MetricThreshold("toxic", maximum=0.1)])
    with pytest.raises(AssertionError, match="2 of 2 unscored or unreadable cases as 1"):
        report.check()


def test_resumed_cases_are_priced_as_new_ones_are():
    down = ["b"]

    def target(question):
        assert question not in down
        return AgentRun(question, usage=(1_000_000, 0))

    Base.evaluate(target=target)
    down.clear()
    assert Base.evaluate(target=target, resume=True, price=(1, 1)).metrics["cost_usd"] == 2
