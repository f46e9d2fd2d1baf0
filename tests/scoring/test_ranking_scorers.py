import random
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
from doc_blocks import ROOT, blocks
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.vectorstores import InMemoryVectorStore
from mock_llm import MockLLM

from pytest_evals import (
    AgentRun,
    DeclarationError,
    Eval,
    EvalsError,
    average_precision,
    faithfulness,
    max_steps,
    ndcg_at,
    precision_at,
    recall_at,
    reciprocal_rank,
    record_retrieval,
    select,
)
from pytest_evals.agents.documents import read_documents
from pytest_evals.agents.recording import Recording
from pytest_evals.scoring.score import ScorerError


@dataclass
class Passage:
    id: int
    content: str


def run_of(*retrievals, output="An answer."):
    with Recording() as recording:
        for documents in retrievals:
            record_retrieval(documents)
    return recording.merged(AgentRun(output))


@pytest.mark.parametrize(
    ("given", "read"),
    [
        (["a", 7, np.int64(8), 9.0], [{"id": "a"}, {"id": "7"}, {"id": "8"}, {"id": "9"}]),
        (np.array([3, 1]), [{"id": "3"}, {"id": "1"}]),
        ("a.md", [{"id": "a.md"}]),
        ([UUID(int=1)], [{"id": str(UUID(int=1))}]),
        (["Two words"], [{"id": "Two words", "text": "Two words"}]),
        (["退货需三十天。"], [{"id": "退货需三十天。", "text": "退货需三十天。"}]),
        ({"id": 0, "text": "t", "score": 0.3}, [{"id": "0", "text": "t"}]),
        ([{"text": ""}], [{"text": ""}]),
        ([Passage(1, "t")], [{"id": "1", "text": "t"}]),
        (Document("t", id="a"), [{"id": "a", "text": "t"}]),
        ([(Document("t"), 0.5)], [{"text": "t"}]),
        ({"b": 1, "a": 2}.keys(), [{"id": "b"}, {"id": "a"}]),
        ([], []),
    ],
)
def test_forms_of_documents(given, read):
    assert run_of(given).retrieved == read_documents(read) == read


def test_rows_of_sqlite():
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        assert read_documents(db.execute("SELECT 1 id, 't' text")) == [{"id": "1", "text": "t"}]


def test_an_id_in_the_metadata_beats_the_one_that_a_store_made_up():
    store = InMemoryVectorStore(DeterministicFakeEmbedding(size=4))
    store.add_documents([Document("t", metadata={"id": 5})])
    assert recall_at(1)(run_of(store.similarity_search("t")), [5]) == 1


@pytest.mark.parametrize(
    "given",
    [None, {"a", "b"}, {"a": 0.9}, [["a", "b"]], [True], [{"id": [1]}], pd.DataFrame({"id": [1]})],
)
def test_what_is_no_ranking_is_refused_inside_an_eval_only(given):
    record_retrieval(given)
    with pytest.raises(EvalsError, match="retrieved document"):
        run_of(given)


def test_random_rankings_agree_with_pytrec_eval():
    rng = random.Random(0)
    scorers = {"map": average_precision, "recip_rank": reciprocal_rank}
    for name, make in (("P", precision_at), ("recall", recall_at), ("ndcg_cut", ndcg_at)):
        scorers |= {f"{name}_{k}": make(k) for k in (1, 3, 10, 50)}
    ids = [f"d{number}" for number in range(30)]
    rankings = {str(topic): rng.sample(ids, rng.randint(1, 30)) for topic in range(300)}
    grades = {
        topic: {key: rng.randint(0, 4) for key in rng.sample(ids, rng.randint(1, 12))}
        for topic in rankings
    }
    run = {topic: {key: -float(at) for at, key in enumerate(r)} for topic, r in rankings.items()}
    results = pytrec_eval.RelevanceEvaluator(grades, set(scorers)).evaluate(run)
    for topic, ranking in rankings.items():
        ours = {name: scorer(ranking, grades[topic]) for name, scorer in scorers.items()}
        assert ours == pytest.approx(results[topic], abs=1e-12)


@pytest.mark.parametrize(
    "reference",
    [
        *([7, 8], ["7", "8"], (7, 8, 8), {7, 8}, np.array([7.0, 8.0]), [[7, 1], [8, 2]]),
        *({7: 1, "8": "2", 1: 0, 2: -1, 3: None}, '{"7": 1, "8": 2}', "{7: 1, 8: 2}"),
        *("[7, 8]", '["7", "8"]', "['7', '8']", "['7' '8']", "[7 8]", "(7, 8)", "{7, 8}"),
    ],
    ids=repr,
)
def test_forms_of_a_reference(reference):
    assert recall_at(3)([1, "7", 2], reference) == 0.5
    assert recall_at(3)(["8", 7], reference) == 1


@pytest.mark.parametrize("one", ["a", "007", "1.10", "1e5", "true", "Refund policy", "(a) b", 0])
def test_a_single_id_keeps_its_spelling(one):
    assert reciprocal_rank(["7", "1.1", str(one)], one) == 1 / 3


@pytest.mark.parametrize(
    "reference", [None, "", [], "[]", "a, b", '["a"', [None], [{"id": "a"}], {"a": "high"}, True]
)
def test_an_unreadable_reference_is_an_error(reference):
    with pytest.raises(ScorerError, match=r"reference|grade"):
        recall_at(1)(["a"], reference)


def test_repeats_count_once_across_retrievals():
    run = run_of(["a", "a"], ["a", "b"])
    assert precision_at(2)(run, ["a"]) == 0.5
    assert average_precision(run, ["a", "b"]) == ndcg_at(2)(run, ["a", "b"]) == 1


def test_what_is_ranked():
    assert recall_at(1)(run_of(["a"], output=["b"]), ["a"]) == 1
    assert recall_at(1)(run_of([], output=["a"]), ["a"]).reason == "nothing was retrieved"
    for output in ('```json\n["a"]\n```', ("a",), [{"id": "a"}], [Document("t", id="a")]):
        assert recall_at(1)(output, ["a"]) == 1
    cited = select(recall_at(1), output="cited")
    assert cited(run_of(["a"], output={"cited": ["b"]}), ["b"]) == 1
    assert "not a list" in cited(run_of(["a"], output={"cited": None}), ["a"]).reason


@pytest.mark.parametrize("output", ["a", "", None, {"a": 1}, {"a"}])
def test_nothing_recorded_is_an_error(output):
    with pytest.raises(ScorerError, match="record_retrieval"):
        recall_at(1)(output, ["a"])


def test_a_document_without_an_id_is_an_error():
    with pytest.raises(ScorerError, match="document 2 has no id"):
        recall_at(5)(run_of(["a", Document("t")]), ["a"])


def test_reasons():
    assert recall_at(2)(["x", "a"], ["a", "b"]).reason == (
        "found 1 of 2 relevant, at rank 2; missed 'b'"
    )
    assert recall_at(1)(["x", "a"], ["a"]).reason == "wanted 'a'; got 'x'"


@pytest.mark.parametrize("k", [0, -1, 1.5, "5", True])
def test_a_bad_k_is_refused(k):
    with pytest.raises(DeclarationError, match="k must be"):
        ndcg_at(k)


def test_a_retrieval_is_no_step_of_its_own():
    steps = [{"type": "model"}, {"type": "retrieval", "documents": []}]
    assert max_steps(1)(AgentRun("x", steps=steps))


def context_shown(run, *field):
    prompts = []
    faithfulness(prompts.append, *field)(run, case={"context": "From the case."})
    return prompts[0].split('Context:\n"""\n')[1].split('\n"""')[0]


def test_the_context_of_faithfulness():
    run = run_of([{"id": "a", "text": "One."}, "Two words."], [{"id": "a", "text": "One."}])
    assert context_shown(run) == "[a] One.\n\nTwo words."
    assert context_shown(run, "context") == context_shown("An answer.") == "From the case."
    assert context_shown(run_of([])) == "(Nothing was retrieved.)"
    with pytest.raises(ScorerError, match="'doc-1' has no text"):
        context_shown(run_of(["doc-1"]))
    assert repr(faithfulness(len)) == "faithfulness('len', context_field='context')"


class Unstorable:
    id, text = "a", "t"


@pytest.mark.parametrize(
    ("documents", "status"),
    [
        ([Document("t", metadata={"id": "a", "owner": object()})], "passed"),
        (({"id": "a", "text": "t", "score": np.float32(1)},), "passed"),
        ([Unstorable()], "errored"),
    ],
)
def test_a_step_of_the_users_own_rescores_as_it_scores(tmp_path, documents, status):
    def agent(question):
        return AgentRun("x", steps=[{"type": "retrieval", "documents": documents}])

    class Own(Eval):
        class Meta:
            dataset, target, expected_field = [{"input": "q", "ids": ["a"]}], agent, "ids"
            scorers = {"r": recall_at(1), "f": faithfulness(lambda prompt: int("[a] t" in prompt))}

    [live] = Own.evaluate(eval_dir=tmp_path).cases
    [again] = Own.evaluate(eval_dir=tmp_path, rescore="latest").cases
    assert (live.status, live.scores) == (again.status, again.scores)
    assert live.status == status


def test_concurrent_cases_keep_their_own_documents(sandbox, workers):
    sandbox.write("cases.csv", "input,sources\n" + "".join(f"{n},[{n}]\n" for n in range(20)))
    sandbox.evals("""
        async def search(n):
            called(n)
            await asyncio.sleep(0.01)
            record_retrieval([{"id": "x", "text": "Other."}, {"id": int(n), "text": f"On {n}."}])
            record_step(note=object())
            return n

        async def judge(prompt):
            n = prompt.split('Answer:')[1].split()[1]
            return int(f"[{n}] On {n}." in prompt)

        class Search(Eval):
            class Meta:
                dataset, target, case_id_field = "cases.csv", search, "input"
                scorers = {
                    "rank": select(reciprocal_rank, expected="sources"),
                    "faithful": faithfulness(judge),
                }
                concurrency, threshold = 8, 0.75
    """)
    for flags, calls in (((), 20), (("--eval-rescore", "latest"), 0)):
        assert sandbox.run(*workers, *flags).code == 0
        assert len(sandbox.take_calls()) == calls
        for number, case in sandbox.cases().items():
            assert (case["scores"], case["relevant"]) == ({"rank": 0.5, "faithful": 1}, {number: 1})


def test_the_page(sandbox):
    ((name, code),) = blocks("retrieval.md")
    sandbox.write(name, code)
    assert sandbox.run().code == 0
    [case] = sandbox.cases().values()
    assert case["scores"] == {"recall": 1, "rank": 1}
    assert case["trace"][0]["query"] == "Do you ship to Canada?"


def test_the_example(sandbox):
    shutil.copytree(ROOT / "examples", sandbox.path / "examples")
    assert sandbox.run("examples/rag", "--min-pass-rate", "0.8").code == 0
    failed = [name for name, case in sandbox.cases().items() if case["status"] != "passed"]
    assert (len(sandbox.cases()), failed) == (20, ["money-back", "germany"])
    with MockLLM() as server:
        sandbox.env["RAG_BASE_URL"] = f"{server.url}/v1"
        sandbox.run("examples/rag", "-n2")
    answers, faithful = sandbox.artifact()["evals"]
    assert (answers["errored"], faithful["errored"], faithful["total"]) == (0, 0, 20)
    assert faithful["metrics"]["judge_input_tokens"] > 0
