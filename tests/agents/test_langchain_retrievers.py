"""LangChain's retrievers are recorded unasked."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from agent_projects import run_evals
from langchain_core.runnables import RunnableLambda
from mock_llm import MockLLM, tokens
from replies import evaluated, untimed
from retrievers import Ensemble, Hanging, Pages, Reversing, SyncOnly, found

from pytest_evals import AgentRun, max_steps, record_step
from pytest_evals.agents.retrieval import record_retrieval
from pytest_evals.scoring.score import ScorerError

pytestmark = pytest.mark.xdist_group("sdk-edges")

STEP = {"type": "retrieval", "query": "Oslo", "documents": found("Oslo")}


@pytest.fixture(scope="module", autouse=True)
def server():
    with MockLLM() as server, mock.patch.dict(os.environ, server.environment):
        yield server


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trace(target):
    case = evaluated(target, "Oslo")
    assert case.error is None
    return untimed(case.trace)


def searching(retriever):
    return lambda question: retriever.invoke(question)[0].page_content


def awaiting(retriever):
    async def search(question):
        return (await retriever.ainvoke(question))[0].page_content

    return search


@pytest.mark.parametrize("how", [searching, awaiting, lambda one: one | RunnableLambda(len)])
def test_a_retrieval_makes_neither_tools_nor_tokens_known(how):
    case = evaluated(how(Pages()), "Oslo")
    assert (untimed(case.trace), case.tools_used, case.usage) == ([STEP], None, None)
    assert 0 < case.trace[0]["start"] < case.latency


def test_a_retriever_may_be_the_target():
    assert trace(Pages()) == [STEP]


def test_a_retrieval_is_no_step_to_max_steps():
    with pytest.raises(ScorerError, match="no steps to count"):
        max_steps(3)(AgentRun("Oslo", steps=[STEP]))
    assert max_steps(1)(AgentRun("Oslo", steps=[STEP, {"type": "model", "content": "Oslo"}]))


@pytest.mark.parametrize("how", [searching, awaiting])
@pytest.mark.parametrize(
    "retriever",
    [
        Reversing(inner=Pages()),
        Reversing(inner=Pages(), passes_callbacks=True),
        Ensemble(inner=Pages()),
        Reversing(inner=Ensemble(inner=Reversing(inner=Pages()))),
    ],
)
def test_only_the_outermost_ranking_counts(how, retriever):
    assert trace(how(retriever)) == [STEP | {"documents": found("Oslo")[::-1]}]


def test_retrievers_side_by_side_or_in_turn_are_not_nested():
    async def search(question):
        await asyncio.gather(Pages().ainvoke("a"), Pages().ainvoke("b"))
        Pages().batch(["c", "d"])
        return len(Pages().invoke("e"))

    steps = trace(search)
    assert sorted(step["query"] for step in steps) == list("abcde")
    assert all(step["documents"] == found(step["query"]) for step in steps)


def test_a_retriever_that_raises_has_an_error_and_no_documents():
    case = evaluated(searching(Reversing(inner=Pages())), "broken")
    failed = {"type": "retrieval", "query": "broken", "error": "ValueError: The index is gone."}
    assert (case.status, untimed(case.trace)) == ("errored", [failed])


def test_a_fallback_is_not_inside_the_retriever_that_was_cancelled():
    async def search(question):
        try:
            async with asyncio.timeout(0.01):
                await Hanging().ainvoke(question)
        except TimeoutError:
            return len(await Pages().ainvoke(question))

    assert trace(search) == [{"type": "retrieval", "query": "Oslo"}, STEP]


def test_a_chain_whose_retriever_has_no_async_form_is_run_in_a_thread():
    assert trace(SyncOnly() | RunnableLambda(len)) == [STEP]


@pytest.mark.parametrize(
    "given",
    [
        lambda pages: pages,
        lambda pages: [page.id for page in pages],
        lambda pages: [page.page_content for page in pages],
    ],
)
def test_documents_that_are_recorded_too_count_once(given):
    def search(question):
        record_retrieval(given(Pages().invoke(question)))
        return "Bergen"

    assert trace(search) == trace(RunnableLambda(search)) == [STEP | {"recorded": True}]


def test_recorded_ids_complete_the_documents_and_another_order_is_another_retrieval():
    def with_ids(question):
        Pages(has_ids=False).invoke(question)
        record_retrieval(found(question))
        return "Bergen"

    def reranked(question):
        record_retrieval(Pages().invoke(question)[::-1])
        return "Bergen"

    assert trace(with_ids) == [STEP | {"recorded": True}]
    assert len(trace(reranked)) == 2


def test_a_retrieval_comes_after_the_history_of_a_list_of_messages():
    def search(question):
        Pages().invoke(question)
        record_step(reply="Bergen")
        said = ["Hello", "Hello!", question, "Bergen"]
        roles = ["user", "assistant"] * 2
        return [{"role": role, "content": text} for role, text in zip(roles, said, strict=True)]

    assert trace(search) == [STEP, {"type": "model", "content": "Bergen"}]


def test_a_parent_is_known_from_callbacks_that_were_handed_to_a_bare_thread():
    from langchain_core.callbacks import Callbacks
    from langchain_core.tools import tool

    @tool
    def search(query: str, callbacks: Callbacks) -> int:
        """Search."""
        config = {"callbacks": callbacks}
        with ThreadPoolExecutor() as pool:
            return pool.submit((Pages() | RunnableLambda(len)).invoke, query, config).result()

    called, retrieval = evaluated(search, "Oslo").trace
    assert retrieval["parent"] == called["span"]
    # The tool is not in this trace, so nothing may point to it.
    (retrieval,) = evaluated(lambda question: search.invoke(question), "Oslo").trace
    assert "parent" not in retrieval


EVALS = """
from retrievers import Pages, Reversing, found
from sdk_agents import BUILDERS, chat_model
from pytest_evals import Eval, llm_judge, wants_run

twice = Reversing(inner=Reversing(inner=Pages()))

def search(key: int) -> str:
    "Search."
    return twice.invoke(f"case {key}")[0].page_content

def plain(question):
    twice.invoke(question)
    return chat_model("plain").invoke(question).content

def judge(prompt):
    Pages().invoke("the judge's")
    return "1"

@wants_run
def retrieved(run, expected):
    Pages().invoke("the scorer's")
    return run.retrieved == found(expected)

class Retrieves(Eval):
    class Meta:
        dataset = [{"id": n, "input": f"case {n}", "answer": f"case {n}"} for n in range(32)]
        variants = {"plain": plain} | {
            name: BUILDERS[name](name, [search])
            for name in ("langgraph", "pydantic_ai", "openai_agents")
        }
        case_id_field, expected_field = "id", "answer"
        scorers = {"retrieved": retrieved, "judged": llm_judge(judge)}
        concurrency = 32
"""


def test_concurrent_cases_have_their_own_retrievals_which_a_rescore_reads(
    tmp_path, server, workers
):
    live = run_evals(tmp_path, {"evals.py": EVALS}, *workers)
    assert live.code == 0, live.output
    assert len(live.evals) == 4
    for label in live.evals:
        for number, case in live.cases(label).items():
            if label == "Retrieves[plain]":
                (retrieval,) = case["trace"]
                assert (case.get("tools_used"), case.get("usage")) == (None, None)
            else:
                _, tool, retrieval, _ = case["trace"]
                assert retrieval["parent"] == tool["span"]
                assert 0 < retrieval["start"] - tool["start"] < tool["duration"]
                assert retrieval["duration"] < tool["duration"]
                spent = sum(tokens(int(number), turn)[0] for turn in (0, 1))
                assert (case["tools_used"], case["usage"]["input_tokens"]) == (["search"], spent)
            assert retrieval["documents"] == found(f"case {number}")
    requests = server.requests.total()
    again = run_evals(tmp_path, {}, "--eval-rescore=latest", *workers)
    assert (again.code, server.requests.total()) == (0, requests), again.output
