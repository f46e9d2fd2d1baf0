"""Traces and models through the engine."""

import asyncio
import json
import threading

import pytest
from agent_projects import run_evals

from pytest_evals import (
    DeclarationError,
    Eval,
    Usage,
    exact_match,
    numeric_close,
    record_step,
    used_tool,
)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def evaluate(target, rows, **options):
    options = {"target": target, "dataset": rows, "scorers": {"exact": exact_match}} | options
    meta = type("Meta", (), {"expected_field": "answer"} | options)
    return type("Example", (Eval,), {"Meta": meta}).evaluate()


def echoes(count):
    return [{"input": number, "answer": number} for number in range(count)]


def interleaving_in_threads():
    everyone = threading.Barrier(16, timeout=30)

    def target(number):
        for tool in ("first", "second"):
            record_step(tool, result=number, usage=Usage(number, 1))
            everyone.wait()
        return number

    return target


def interleaving_in_tasks():
    everyone = asyncio.Barrier(16)

    async def target(number):
        async def first():
            record_step("first", result=number, usage=Usage(number, 1))

        await asyncio.create_task(first())
        await asyncio.wait_for(everyone.wait(), 30)
        await asyncio.to_thread(record_step, "second", result=number, usage=Usage(number, 1))
        return number

    return target


@pytest.mark.parametrize("make_target", [interleaving_in_threads, interleaving_in_tasks])
def test_record_step_reaches_its_own_case(make_target):
    def noisy(output, expected):
        record_step("scorer")
        return True

    report = evaluate(make_target(), echoes(64), concurrency=16, scorers={"noisy": noisy})
    assert report.passed == 64
    for number, case in enumerate(report.cases):
        steps = [(step["name"], step["result"]) for step in case.trace]
        assert steps == [("first", number), ("second", number)]
        assert (case.tools_used, case.usage) == (["first", "second"], Usage(2 * number, 2))


@pytest.mark.parametrize("is_async", [False, True])
def test_a_case_that_times_out_keeps_its_steps(is_async):
    release = threading.Event()

    def hangs(number):
        record_step("find")
        release.wait(30)

    async def hangs_async(number):
        record_step("find")
        await asyncio.sleep(30)

    (case,) = evaluate(hangs_async if is_async else hangs, echoes(1), timeout=0.5).cases
    release.set()
    assert (case.status, case.trace) == ("errored", [{"type": "tool", "name": "find"}])


def test_an_unreadable_result_is_errored_and_its_repr_is_not_scored():
    class Reply:
        def __repr__(self):
            return "0"

    (case,) = evaluate(lambda number: Reply(), echoes(1)).cases
    assert (case.status, case.scores) == ("errored", {})
    assert "def target(question):" in case.error


RESCORED = """
from pytest_evals import Eval, tools_match, used_tool

def agent(question):
    open("calls", "a").write("x")
    call = {"id": "a", "function": {"name": "find", "arguments": '{"key": 1}'}}
    message = {"role": "assistant", "content": "Done"}
    return {
        "tool": [{"role": "assistant", "content": None, "tool_calls": [call]}, message],
        "none": [message],
        "unknown": {"object": "chat.completion", "choices": [{"message": message}]},
    }[question]

class Traced(Eval):
    class Meta:
        dataset = [
            {"input": kind, "calls": [{"name": "find", "arguments": {"key": 1}}]}
            for kind in ("tool", "none", "unknown")
        ]
        target = agent
        case_id_field, expected_field = "input", "calls"
        scorers = SCORERS
"""


def test_stored_traces_are_shown_and_scored_again(tmp_path):
    first = {"evals.py": RESCORED.replace("SCORERS", '{"never": lambda output, expected: 0}')}
    shown = run_evals(tmp_path, first, "--show-failures").output
    assert "find" in shown.partition("trace")[2]
    today = RESCORED.replace("SCORERS", '{"used": used_tool("find"), "match": tools_match()}')
    cases = run_evals(tmp_path, {"evals.py": today}, "--eval-rescore=latest").cases("Traced")
    assert cases["tool"]["scores"] == {"used": 1, "match": 1}
    assert cases["none"]["scores"] == {"used": 0, "match": 0}
    assert (cases["unknown"]["status"], cases["unknown"]["scores"]) == ("errored", {})
    assert (tmp_path / "calls").read_text() == "xxx"


def test_tau_bench_conversations(reference_data):
    lines = (reference_data / "tau_airline" / "gpt4o_trials.jsonl").read_bytes().splitlines()
    rows = list(map(json.loads, lines))
    tools = ["get_user_details", "cancel_reservation", "get_reservation_details"]
    report = evaluate(
        lambda messages: messages,
        rows,
        input_field="messages",
        expected_field="reward",
        scorers={tool: used_tool(tool) for tool in tools},
    )
    calls = [step for case in report.cases for step in case.trace if step["type"] == "tool"]
    assert (report.total, report.errored, len(calls)) == (200, 0, 1164)
    assert all(isinstance(call["arguments"], dict) for call in calls)
    assert [sum(case.scores[tool] for case in report.cases) for tool in tools] == [120, 46, 165]
    assert sum(case.output == "" for case in report.cases) == 42
    assert sum(case.tools_used == [] for case in report.cases) == 18


class TestScikitLearn:
    @pytest.fixture(scope="class")
    @staticmethod
    def iris():
        from sklearn.datasets import load_iris

        data = load_iris(as_frame=True)
        return data.data.iloc[::5], data.target_names[data.target][::5]

    @pytest.mark.filterwarnings("error::UserWarning:sklearn")
    @pytest.mark.parametrize("named", [True, False])
    @pytest.mark.parametrize("form", ["list", "array", "mapping"])
    def test_one_row_in_any_form(self, iris, named, form):
        from sklearn.linear_model import RidgeClassifier
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        frame, labels = iris
        table = frame if named else frame.to_numpy()
        model = make_pipeline(StandardScaler(), RidgeClassifier()).fit(table, labels)
        # With names to go by, the order of a mapping and its further keys do not matter.
        shuffled = frame.iloc[:, ::-1].assign(note="x") if named else frame
        inputs = {
            "list": frame.to_numpy().tolist(),
            "array": list(frame.to_numpy()),
            "mapping": shuffled.to_dict("records"),
        }[form]
        wanted = model.predict(table).tolist()
        report = evaluate(
            model, [{"input": x, "answer": y} for x, y in zip(inputs, wanted, strict=True)]
        )
        assert [case.output for case in report.cases] == wanted
        assert report.passed == 30

    def test_text_mappings_and_single_numbers(self):
        from sklearn.feature_extraction import DictVectorizer
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.linear_model import LinearRegression
        from sklearn.model_selection import GridSearchCV
        from sklearn.pipeline import make_pipeline

        numbers = [1, 2, 3, 4]
        for first, inputs in (
            (CountVectorizer(), ["word " * n for n in numbers]),
            (DictVectorizer(), [{"n": n, "kind": "a"} for n in numbers]),
            ("passthrough", [[n] for n in numbers]),
        ):
            pipeline = make_pipeline(first, LinearRegression())
            model = GridSearchCV(pipeline, {}, cv=2).fit(inputs, numbers)
            given = 3 if first == "passthrough" else inputs[2]
            report = evaluate(
                model, [{"input": given, "answer": 3}], scorers={"n": numeric_close()}
            )
            assert report.passed == 1, report.cases[0].error

    def test_features_that_would_be_misread_are_errors(self, iris):
        from sklearn.linear_model import RidgeClassifier

        frame, labels = iris
        row = frame.iloc[0].to_dict()
        rows = [{"input": x, "answer": labels[0]} for x in (row, dict(reversed(row.items())))]
        unnamed = evaluate(RidgeClassifier().fit(frame.to_numpy(), labels), rows)
        assert "order counts" in unnamed.cases[1].error
        named = evaluate(RidgeClassifier().fit(frame, labels), [{"input": {"a": 1}, "answer": "x"}])
        assert "sepal length" in named.cases[0].error
        with pytest.raises(DeclarationError, match="not fitted"):
            evaluate(RidgeClassifier, rows)
