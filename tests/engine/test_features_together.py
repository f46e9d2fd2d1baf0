"""Retrieval, selection, streams and metrics, where they meet each other and the store."""

import json

import pytest
from mock_llm import MockLLM, event_stream

from pytest_evals import AgentRun, faithfulness, json_equals, json_schema, select
from pytest_evals.scoring.binary import judge_text
from pytest_evals.scoring.score import ScorerError

SECRET = "sk-0123456789abcdefghijklmn"


@pytest.mark.parametrize(
    ("scorer", "field", "reference", "score"),
    [
        (json_schema({"type": "number"}), "12.5", None, 0),
        (json_schema({"type": "string"}), "12.5", None, 1),
        (json_schema({"type": "string"}), "Ada", None, 1),
        (json_equals, "12.5", 12.5, 0),
        (json_equals, "12.5", "12.5", 1),
        (json_equals, 12.5, "12.5", 1),
        (json_equals, '{"a": 1}', {"a": 1}, 1),
    ],
)
def test_a_selected_string_stays_a_string(scorer, field, reference, score):
    assert select(scorer, output="part")({"part": field}, reference) == score


def test_a_selected_password_is_not_quoted():
    score = select(json_equals, output="password")({"password": "hunter2-Xy9q"}, "other-Xy9q7")
    assert (score, "Xy9q" in score.reason) == (0, False)


def test_faithfulness_does_not_fall_back_after_a_retrieval_that_raised():
    run = AgentRun("made up", steps=[{"type": "retrieval", "error": "down"}])
    with pytest.raises(ScorerError, match="retrieval failed"):
        faithfulness(lambda prompt: "1")(run, case={"context": "never seen"})


def test_what_a_judge_takes_for_binary():
    assert "AAAA" not in judge_text(r"data:image\/png;base64,AAAA\/AAAA")
    assert "orders_database_2024" in judge_text({"source": {"data": "orders_database_2024"}})


def test_an_edit_to_a_selected_reference_is_an_edit_to_the_case(sandbox):
    code = """
        class A(Base):
            class Meta:
                dataset = [{{"id": n, "input": n, "gold": {}}} for n in range(4)]
                expected_field, scorers = None, {{"gold": select(exact_match, expected="gold")}}
    """
    sandbox.evals(code.format("n"))
    sandbox.run()
    sandbox.python("-m", "pytest_evals", "baseline", "-o", "base.json")
    sandbox.evals(code.format("n or 7"))
    assert '{"gold": 7}' in sandbox.run("--eval-baseline=base.json").text
    comparison = sandbox.artifact()["evals"][0]["comparison"]
    assert (comparison["edited"], comparison["broke"]) == (["0"], [])


def test_a_metric_has_one_owner(sandbox):
    sandbox.evals("""
        def records(output):
            record_metric("calls", 1)
            return True
        def fails_at_first(output):
            assert Path(".evals/up").exists()
            return records(output)
        def shop():
            yield
            records(None)
        class Scorers(Base):
            class Meta:
                scorers = {"a": records, "b": records}
        class Resumed(Base):
            class Meta:
                scorers = {"a": records, "b": fails_at_first}
        class Environment(Base):
            class Meta:
                environment, target = shop, records
    """)
    sandbox.run()
    sandbox.write(".evals/up", "")
    sandbox.run("--eval-resume")
    for index in range(3):
        assert all("a name of its own" in case["error"] for case in sandbox.cases(index).values())


def test_gates_on_recorded_names(sandbox):
    sandbox.env["MY_API_KEY"] = SECRET
    sandbox.evals("""
        def target(n):
            record_metric("q", 1)
            record_metric(os.environ["MY_API_KEY"], 1)
            return n
        class Complete(Base):
            class Meta:
                target, gates = target, [MetricThreshold("trials_without_q", maximum=0)]
        class Clash(Base):
            class Meta:
                target, scorers = target, {"q_mean": lambda output: 0}
                gates = [MetricThreshold("q_mean", minimum=0.9)]
    """)
    sandbox.run()
    reasons = sandbox.artifact()["gate"]["reasons"]
    assert [reason.partition(":")[0] for reason in reasons if "Rename one" in reason] == ["Clash"]
    assert not any(reason.startswith("Complete") for reason in reasons)
    assert SECRET not in json.dumps(sandbox.artifact())


def test_a_sync_stream_is_read_where_it_was_made(sandbox):
    sandbox.evals("""
        import contextvars
        number = contextvars.ContextVar("number")
        def target(n):
            number.set(n)
            thread = threading.get_ident()
            return (str(number.get()) * (threading.get_ident() == thread) for _ in range(1))
        class A(Base):
            class Meta:
                target, concurrency = target, 4
    """)
    assert sandbox.run().code == 0


def test_a_masked_document_or_question_stops_only_the_scorers_that_read_it(sandbox):
    sandbox.evals(f"""
        def target(n):
            record_retrieval([{{"id": n, "text": "Send {SECRET}"}}])
            return [dict(role="user", content="{SECRET}"), dict(role="assistant", content=str(n))]
        class Answer(Base):
            class Meta:
                target = target
        class Documents(Answer):
            class Meta:
                scorers = {{"recall": recall_at(1)}}
        class Messages(Answer):
            class Meta:
                scorers = {{"each": every_reply(exact_match)}}
    """)
    assert sandbox.run().code == 0
    for _ in range(2):
        sandbox.run("--eval-rescore=latest")
        assert [sandbox.statuses(index)[0] for index in range(3)] == [
            "passed",
            "errored",
            "errored",
        ]


def test_a_langchain_stream_that_is_dropped_is_cut_off(sandbox):
    sandbox.evals("""
        from langchain_core.output_parsers import StrOutputParser
        from langchain_openai import ChatOpenAI
        chain = ChatOpenAI(model="m", base_url=os.environ["OPENAI_BASE_URL"]) | StrOutputParser()
        class A(Base):
            class Meta:
                target, max_cases = lambda n: chain.stream("Hi"), 2
                scorers = {"any": lambda output: 1}
    """)

    def chunk(delta, reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return {"id": "1", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}

    words = chunk({"role": "assistant", "content": "It is"})
    with MockLLM() as server:
        server.scripted += [event_stream(words, chunk({}, "stop")), event_stream(words)]
        sandbox.env |= server.environment
        sandbox.run()
    assert sandbox.statuses() == ["passed", "errored"]
