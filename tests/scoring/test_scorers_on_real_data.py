import json
from collections import Counter
from statistics import fmean

import pytest

from pytest_evals.scorers import best_of, numeric_close, token_f1, tools_match, used_tool


def rows(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


@pytest.fixture(scope="module")
def conversations(reference_data):
    return rows(reference_data / "tau_airline" / "gpt4o_trials.jsonl")


@pytest.mark.parametrize(("model", "correct"), [("verification", 742), ("finetuning", 458)])
def test_gsm8k_matches_its_labels_case_for_case(reference_data, model, correct):
    cases = rows(reference_data / "gsm8k" / "cases.jsonl")
    scorer = numeric_close(pick="last")
    verdicts = [bool(scorer(case[f"{model}_output"], case["answer"])) for case in cases]
    assert verdicts == [case[f"{model}_is_correct"] for case in cases]
    assert sum(verdicts) == correct


def test_squad_matches_its_published_f1(reference_data):
    scorer = best_of(token_f1)
    cases = rows(reference_data / "squad11" / "dev_bert.jsonl")
    scores = [scorer(case["output"], case["refs"]) for case in cases]
    assert round(fmean(scores), 6) == 0.921956
    assert sum(score >= 0.75 for score in scores) == 9451


@pytest.mark.parametrize(("tool", "runs"), [("get_user_details", 120), ("cancel_reservation", 46)])
def test_tau_bench_tool_use(conversations, tool, runs):
    assert sum(used_tool(tool)(row["messages"]) for row in conversations) == runs


def test_tau_bench_tools_match_agrees_with_the_raw_messages(conversations):
    def spelt(name, arguments):
        return name, json.dumps(arguments, sort_keys=True)

    verdicts = set()
    for row in conversations:
        messages, expected = row["messages"], row["expected_actions"]
        calls = [call for message in messages for call in message.get("tool_calls") or ()]
        made = [spelt(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls]
        wanted = [spelt(action["name"], action["kwargs"]) for action in expected]
        assert tools_match()(messages, calls)
        assert tools_match()(messages, expected) == (made == wanted)
        assert tools_match("any")(messages, expected) == (Counter(wanted) <= Counter(made))
        verdicts.add(bool(tools_match("any")(messages, expected)))
    assert verdicts == {True, False}
