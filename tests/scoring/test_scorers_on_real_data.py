import json
from collections import Counter
from statistics import fmean

import pytest

from pytest_evals.scorers import (
    average_precision,
    best_of,
    ndcg_at,
    numeric_close,
    precision_at,
    recall_at,
    reciprocal_rank,
    token_f1,
    tools_match,
    used_tool,
)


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


TREC_MEASURES = {"map": average_precision, "recip_rank": reciprocal_rank, "ndcg": ndcg_at(10**6)}
for name, make in (("P", precision_at), ("recall", recall_at), ("ndcg_cut", ndcg_at)):
    TREC_MEASURES |= {f"{name}_{k}": make(k) for k in (5, 10, 20, 100)}


@pytest.mark.parametrize("measure", TREC_MEASURES)
def test_trec_eval_topic_by_topic(reference_data, measure):
    scorer = TREC_MEASURES[measure]
    for topic in rows(reference_data / "trec_eval" / "topics.jsonl"):
        assert round(scorer(topic["retrieved"], topic["relevant"]), 4) == topic["official"][measure]
        # The graded figures were made with -l2, which nDCG ignores.
        lowest = 1 if "ndcg" in measure else 2
        grades = {key: grade * (grade >= lowest) for key, grade in topic["graded"].items()}
        assert round(scorer(topic["retrieved"], grades), 4) == topic["official_graded"][measure]


def test_trec_eval_through_pytest(reference_data, sandbox, workers):
    path = reference_data / "trec_eval" / "topics.jsonl"
    sandbox.evals(f"""
        def search(ranking):
            record_retrieval(ranking)
            return "An answer."

        class Trec(Eval):
            class Meta:
                dataset, target = {str(path)!r}, search
                input_field, expected_field, case_id_field = "retrieved", "relevant", "id"
                scorers = dict(
                    map=average_precision,
                    recip_rank=reciprocal_rank,
                    P_10=precision_at(10),
                    recall_100=recall_at(100),
                    ndcg_cut_10=ndcg_at(10),
                    graded=select(ndcg_at(10), expected="graded"),
                )
                threshold = 0
    """)
    for flags in ((), ("--eval-rescore", "latest")):
        assert sandbox.run(*workers, *flags).code == 0
        means = sandbox.artifact()["evals"][0]["mean_scores"].values()
        assert [round(mean, 4) for mean in means] == [0.1785, 0.4064, 0.3, 0.498, 0.3016, 0.2656]
        cases = sandbox.cases()
        for topic in rows(path):
            official = topic["official"] | {"graded": topic["official_graded"]["ndcg_cut_10"]}
            for name, score in cases[topic["id"]]["scores"].items():
                assert round(score, 4) == official[name]
