"""Meta options and overridable methods, through evaluate()."""

import asyncio
import dataclasses
import functools
import itertools
import sys

import numpy
import pydantic
import pytest

from pytest_evals import (
    AgentRun,
    DeclarationError,
    Eval,
    Score,
    contains_all,
    exact_match,
    json_equals,
    numeric_close,
    used_tool,
    wants_run,
)

ROWS = [{"id": n, "input": n, "answer": n} for n in range(10)]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Echo(Eval):
    class Meta:
        dataset = ROWS
        target = abs
        expected_field = "answer"
        case_id_field = "id"
        scorers = {"exact": exact_match}


def constant(value):
    return lambda output, expected: value


def first_case(cls=Echo, **options):
    return cls.evaluate(max_cases=1, **options).cases[0]


def test_report():
    report = Echo.evaluate(target=lambda n: 1 // (n - 9) * 0 + min(n, 6))
    assert (report.total, report.passed, report.failed, report.errored) == (10, 7, 2, 1)
    assert report.pass_rate == 0.7
    assert report.mean_scores() == {"exact": pytest.approx(7 / 9)}
    assert [case.id for case in report.failures()] == ["7", "8", "9"]
    assert "ZeroDivisionError" in report.cases[9].error
    assert "pytest_evals" not in report.cases[9].error
    report.check(min_pass_rate=0.7)
    with pytest.raises(AssertionError, match="below"):
        report.check(min_pass_rate=0.71)


@pytest.mark.parametrize(
    ("scores", "options", "status"),
    [
        ([0.7, 0.7, 0.7], {"threshold": 0.7}, "passed"),
        ([numpy.float32(0.7)], {"threshold": 0.7}, "passed"),
        ([0.69999], {"threshold": 0.7}, "failed"),
        ([0.01], {}, "failed"),
        ([0.4, 1], {"threshold": 0.7}, "passed"),
        ([0.4, 1], {"threshold": 0.7, "required": ["s0"]}, "failed"),
        ([numpy.float32(1), numpy.True_, Score(1, "fine")], {}, "passed"),
    ],
)
def test_threshold(scores, options, status):
    scorers = {f"s{index}": constant(score) for index, score in enumerate(scores)}
    assert first_case(scorers=scorers, **options).status == status


@pytest.mark.parametrize("value", [7, float("nan"), "yes", None, -0.1])
def test_bad_score_errors_the_case_and_keeps_the_rest(value):
    case = first_case(scorers={"bad": constant(value), "good": constant(0.5)})
    assert (case.status, case.output, case.scores) == ("errored", 0, {"good": 0.5})
    assert "'bad'" in case.error


def test_mean_is_shown_with_its_count():
    report = Echo.evaluate(scorers={"rare": lambda output, expected: [1][output]})
    assert (report.pass_rate, report.errored) == (0.1, 9)
    assert "1 of 10 scored" in str(report)


@pytest.mark.parametrize("concurrency", [1, 4])
def test_async_code_behind_plain_functions_is_awaited(concurrency):
    async def later(value):
        await asyncio.sleep(0)
        return value

    scorers = {"same": lambda output, expected: later(output == expected)}
    report = Echo.evaluate(target=lambda n: later(n), scorers=scorers, concurrency=concurrency)
    assert report.passed == 10


def test_one_loop_serves_every_case_and_run():
    loops = set()

    async def target(n):
        loops.add(asyncio.get_running_loop())
        return n

    for form in (target, lambda n: target(n), functools.partial(target)):
        assert Echo.evaluate(target=form).passed == 10
    assert len(loops) == 1


def test_inside_a_running_loop():
    async def notebook():
        mine = asyncio.get_running_loop()

        async def target(n):
            return n if asyncio.get_running_loop() is mine else None

        return Echo.evaluate(), await Echo.aevaluate(target=target), await Echo.aevaluate()

    assert [report.passed for report in asyncio.run(notebook())] == [10, 10, 10]


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize(
    "error", [SystemExit(3), asyncio.CancelledError(), StopIteration(), GeneratorExit()]
)
def test_any_exception_only_errors_its_case(error, concurrency):
    def target(n):
        if n == 3:
            raise error
        return n

    report = Echo.evaluate(target=target, concurrency=concurrency)
    assert (report.passed, report.errored) == (9, 1)
    assert type(error).__name__ in report.cases[3].error


def test_sys_exit_in_async_target():
    async def target(n):
        return await asyncio.create_task(leave()) if n == 3 else n

    async def leave():
        sys.exit(1)

    assert Echo.evaluate(target=target).passed == 9


def test_agent_class_is_fresh_for_each_case():
    class Forgetful:
        def __init__(self):
            self.seen = []

        def run(self, n):
            self.seen.append(n)
            return AgentRun(sum(self.seen), steps=[{"type": "tool", "name": "add"}])

    report = Echo.evaluate(target=Forgetful, scorers={"n": exact_match, "t": used_tool("add")})
    assert report.passed == 10
    assert report.cases[0].trace == [{"type": "tool", "name": "add"}]


def test_what_scorers_are_given():
    seen = {}

    def plain(output, expected, input, case):
        seen["plain"] = output, expected, input, case.id, case["id"]
        return True

    @wants_run
    def whole(run, expected):
        seen["run"] = run.tools_used
        return True

    first_case(target=lambda n: AgentRun("a", tools_used=["t"]), scorers={"p": plain, "w": whole})
    assert seen == {"plain": ("a", 0, 0, 0, 0), "run": ["t"]}


def test_structured_outputs_are_scored_as_they_are_and_stored_as_json():
    class Model(pydantic.BaseModel):
        k: int

    @dataclasses.dataclass
    class Record:
        k: int

    rows = [{"id": 0, "input": 0, "answer": {"k": 2}}]
    for output in ({"k": 2}, Model(k=2), Record(2)):
        case = first_case(dataset=rows, target=lambda n, o=output: o, scorers={"j": json_equals})
        assert (case.status, case.output) == ("passed", {"k": 2})


def test_unknown_object_is_never_scored():
    case = first_case(target=lambda n: object(), scorers={"any": constant(1)})
    assert (case.status, case.scores) == ("errored", {})
    assert "def " in case.error


def test_target_cannot_change_the_case():
    def meddle(messages):
        messages.append("mine")
        return len(messages)

    rows = [{"id": 0, "input": ["hi"], "answer": 2}]
    case = first_case(dataset=rows, target=meddle, repeats=3)
    assert (case.status, case.input, rows[0]["input"]) == ("passed", ["hi"], ["hi"])


def test_all_four_methods():
    class Custom(Eval):
        class Meta:
            max_cases = 4

        def cases(self):
            return ({"items": n} for n in itertools.count())

        async def predict(self, case):
            assert not hasattr(self, "state")
            self.state = case.items
            return object() if case["items"] == 3 else case.items

        async def score(self, case, output):
            if self.state == 2:
                pytest.skip("not this one")
            return {"even": output == 0, "known": isinstance(output, int)}

        def decide(self, scores):
            return scores["even"] if scores["known"] else None

    report = Custom.evaluate()
    assert [case.status for case in report.cases] == ["passed", "failed", "undecided", "undecided"]
    assert report.pass_rate == 0.25


def test_overrides_can_build_on_the_defaults():
    async def slow(output, expected):
        return 0.5

    class Extended(Echo):
        def cases(self):
            return [case for case in super().cases() if case.id > 7]

        def predict(self, case):
            return super().predict(case) + 0

        def score(self, case, output):
            return {**super().score(case, output), "extra": Score(0.25, "why")}

    report = Extended.evaluate(scorers={"exact": exact_match, "slow": slow})
    assert [case.scores for case in report.cases] == [{"exact": 1, "slow": 0.5, "extra": 0.25}] * 2
    assert report.cases[0].reasons == {"extra": "why"}


def test_ids_without_a_field_survive_an_insertion():
    def ids(inputs):
        rows = [{"input": text, "answer": text} for text in inputs]
        return [case.id for case in Echo.evaluate(dataset=rows, case_id_field=None).cases]

    a, b, again = ids("aba")
    assert again == f"{a}-2"
    assert ids("caba")[1:] == [a, b, again]


def test_an_iterator_gives_the_same_rows_each_time():
    class Endless(Echo):
        class Meta:
            dataset = ({"id": n, "input": n, "answer": n} for n in itertools.count())
            max_cases = 2

    assert [[case.id for case in Endless.evaluate().cases] for _ in "ab"] == [["0", "1"]] * 2


def test_predict_can_use_a_target_that_is_not_callable():
    class Prompts(Echo):
        class Meta:
            variants = {"plain": "{}", "loud": "{}!"}

        def predict(self, case):
            return self.target.format(case.input)

    assert {name: one.passed for name, one in Prompts.evaluate().variants.items()} == {
        "plain": 10,
        "loud": 0,
    }


def test_fail_fast_stops_at_an_error_not_at_a_low_score():
    report = Echo.evaluate(target=lambda n: 1 // (n - 3), fail_fast=True)
    assert [case.status for case in report.cases] == ["failed"] * 3 + ["errored"]
    assert report.run.status == "incomplete"
    with pytest.raises(AssertionError):
        report.check(min_pass_rate=0)


def test_output_past_a_megabyte_is_scored_whole_and_stored_cut():
    case = first_case(target=lambda n: "é" * 2**20 + "end", scorers={"c": contains_all("end")})
    assert (case.status, case.altered) == ("passed", ("cut",))
    assert len(case.output.encode()) <= 2**20


def nested(levels):
    return functools.reduce(lambda inner, _: [inner], range(levels), 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treshold": 0.5}, "Did you mean 'threshold'"),
        ({"threshold": 70}, "0.7"),
        ({"min_pass_rate": -1}, "-1"),
        ({"max_cases": 0}, "is 0, but must be a whole number"),
        ({"concurrency": True}, "whole number"),
        ({"timeout": "10"}, "seconds"),
        ({"rate_limit": 600}, "600/min"),
        ({"repeats": 2, "min_passes": 3}, "Lower min_passes"),
        ({"metrics": ["acuracy"]}, "Did you mean 'accuracy'"),
        ({"price": 3}, "per million"),
        ({"expected_field": "anwser"}, "Did you mean 'answer'"),
        ({"expected_field": None}, "needs a reference"),
        ({"group_by": "topic"}, "'topic'"),
        ({"scorers": [exact_match]}, "a dict"),
        ({"scorers": {}}, "no scorer"),
        ({"scorers": {"n": numeric_close}}, "not called"),
        ({"required": ["exakt"]}, "Did you mean 'exact'"),
        ({"target": abs, "variants": {"a": abs}}, "Keep one"),
        ({"target": None}, "no target"),
        ({"dataset": None}, "no dataset"),
        ({"dataset": []}, "empty"),
        ({"dataset": [*ROWS, {"id": "3", "input": 0, "answer": 0}]}, "Rows 4 and 11"),
        ({"dataset": [*ROWS, {"id": 10, "answer": 0}]}, "row 11 does not have"),
        ({"dataset": [{"id": 0, "input": 0, "answer": None}]}, "needs a reference"),
        ({"dataset": [{"id": None, "input": 0, "answer": 0}]}, "Give every row an id"),
        ({"dataset": [{"id": 0, "input": "x" * 2**24, "answer": 0}]}, "16 MB"),
        ({"dataset": [{"id": 0, "input": nested(201), "answer": 0}]}, "200 levels"),
        ({"dataset": [{"id": 0, "input": nested(5000), "answer": 0}]}, "200 levels"),
        ({"dataset": lambda: itertools.repeat(ROWS[0])}, "1,000,000"),
    ],
)
def test_bad_declaration_names_the_eval_the_value_and_the_fix(options, message, tmp_path):
    broken = type("Broken", (Echo,), {"Meta": type("Meta", (), options)})
    with pytest.raises(DeclarationError, match=f"Broken: .*{message}"):
        broken.evaluate()
    assert not (tmp_path / ".evals").exists()


def test_deepest_allowed_row_is_stored_whole():
    rows = [{"id": 0, "input": nested(198), "answer": 0}]
    case = first_case(dataset=rows, target=lambda value: value, scorers={"any": constant(1)})
    assert case.input == case.output == nested(198)


def test_an_option_outside_meta_is_not_ignored():
    class Misplaced(Echo):
        min_pass_rate = 0.9

    with pytest.raises(DeclarationError, match="Move it into `class Meta:`"):
        Misplaced.evaluate()


def test_fixtures_need_pytest():
    class WithFixture(Echo):
        def predict(self, case, tmp_path): ...

    with pytest.raises(DeclarationError, match="'tmp_path', and fixtures need pytest"):
        WithFixture.evaluate()
