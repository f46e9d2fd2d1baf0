import asyncio
from collections import namedtuple
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pydantic
import pytest

from pytest_evals import (
    AgentRun,
    DeclarationError,
    Eval,
    best_of,
    correctness,
    exact_match,
    json_equals,
    json_schema,
    select,
    used_tool,
    wants_run,
)
from pytest_evals.scoring.binding import bind
from pytest_evals.scoring.bound import BoundScorer
from pytest_evals.scoring.builtin import Scorer
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.score import ScorerError

Point = namedtuple("Point", "x y")


class Line(pydantic.BaseModel):
    unit_price: object = pydantic.Field(alias="unitPrice")


class Invoice(pydantic.BaseModel):
    lines: list[Line]


@dataclass
class Holder:
    part: object


INVOICE = Invoice(lines=[Line(unitPrice=Decimal("19.90"))])


@pytest.mark.parametrize(
    ("output", "path"),
    [
        ({"a": [{"b": 1}, {"b": 3}]}, "a.1.b"),
        ({"a": [1, 3]}, "a.-1"),
        ({"a.b": 3, "a": {"b": 1}}, "a.b"),
        ({"Unit Price": 3}, "unit_price"),
        ('```json\n{"a": {"b": 3}}\n```', "a.b"),
        ({"arguments": '{"b": 3}'}, "arguments.b"),
        ([3], "0"),
        ({1: 3}, "1"),
        (Holder(Point(3, 1)), "part.x"),
        (Holder(Point(3, 1)), "part.0"),
        (Line(unitPrice=3), "unit_price"),
        (Line(unitPrice=3), "unitPrice"),
        ({"a": 3, "client": object()}, "a"),
    ],
)
@pytest.mark.parametrize("scorer", [exact_match, lambda output, expected: output == expected])
def test_paths(scorer, output, path):
    assert select(scorer, output=path)(output, 3) == 1
    assert select(scorer, output=path)(output, 4) == 0


@pytest.mark.parametrize("output", [{"a": {}}, {"a": None}, {"a": [1]}, "Sorry.", None, 3])
def test_a_missing_path_scores_zero_without_the_scorer(output):
    score = select(lambda output, expected: 1 / 0, output="a.b")(output)
    assert score == 0
    assert "has no 'a.b'" in score.reason


def test_a_part_is_read_as_a_whole_output_would_be():
    assert select(exact_match, output="lines.0.unit_price")(INVOICE, "19.90")
    for line in ({"unit_price": 19.9}, {"unit_price": "19.90"}, {"unitPrice": "19.90"}):
        assert select(json_equals, output="lines.0")(INVOICE, line)
    assert select(lambda line, _: isinstance(line, Line), output="lines.0")(INVOICE)
    assert select(json_schema({"type": "array"}), output="lines")(INVOICE)


def test_the_reference():
    scorer = select(best_of(exact_match), expected="gold.names")
    assert scorer("b", "a", case={"gold": {"names": ["c", "b"]}})
    for case, message in [
        (None, "pass case="),
        ({"gold": {}}, "no field 'gold.names'"),
        ({"gold": {"names": None}}, "no value for 'gold.names'"),
    ]:
        with pytest.raises(ScorerError, match=message):
            scorer("b", case=case)


def test_the_rest_of_the_context_is_passed_on():
    seen = []
    spy = Scorer(lambda: BoundScorer(seen.append, "spy"))
    context = TrialContext(AgentRun({"a": 1}, ["find"]), 2, "q", {"b": 3}, env="shop")
    bind("s", select(spy, output="a")).call(context)
    bind("s", select(spy, expected="b")).call(context)
    assert [(c.run.output, c.expected, c.env, c.is_part) for c in seen] == [
        (1, 2, "shop", True),
        ({"a": 1}, 3, "shop", False),
    ]
    reads_run = wants_run(lambda run: (run.output, run.tools_used) == (1, ["find"]))
    assert select(reads_run, output="a")(context.run)
    assert select(used_tool("find"), output="a")(context.run)


def test_an_async_judge_sees_only_the_part():
    async def judge(prompt):
        return int("Oslo" in prompt and "Bergen" not in prompt)

    scorer = select(correctness(judge), output="city")
    assert asyncio.run(scorer({"city": "Oslo", "other": "Bergen"}, "x")) == 1
    assert asyncio.run(scorer({}, "x")) == 0


def test_declaring():
    assert repr(select(exact_match, "a", "b")) == "select(exact_match, output='a', expected='b')"
    for options in ({}, {"output": ""}, {"expected": 3}):
        with pytest.raises(DeclarationError, match="select"):
            select(exact_match, **options)


@pytest.mark.parametrize(
    ("output", "scorer", "reference", "is_refused"),
    [
        ('{"a": 1}', select(exact_match, "a"), 1, False),
        ({"a": [1]}, select(lambda part, _: part == [1], "a"), 1, False),
        (Holder(date(2024, 1, 31)), select(exact_match, "part"), "2024-01-31", False),
        (Holder(Holder(3)), select(select(exact_match, "part"), "part"), 3, False),
        (Line(unitPrice="x"), select(exact_match, "unitPrice"), "x", False),
        (INVOICE, select(json_equals, "lines"), [{"unitPrice": "19.90"}], False),
        (INVOICE, select(exact_match, "lines.0.unit_price"), "19.90", True),
        (INVOICE, select(select(exact_match, "unit_price"), "lines.0"), "19.90", True),
        (Holder(Point(1, 2)), select(exact_match, "part.x"), 1, True),
        (Holder((1,)), select(lambda part, _: part == (1,), "part"), 1, True),
    ],
)
def test_a_rescore_gives_the_live_score_or_an_error(
    tmp_path, output, scorer, reference, is_refused
):
    class Parts(Eval):
        class Meta:
            dataset, expected_field = [{"input": 1, "answer": reference}], "answer"
            target, scorers = lambda _: output, {"part": scorer}

    assert Parts.evaluate(eval_dir=tmp_path).cases[0].scores == {"part": 1}
    [again] = Parts.evaluate(eval_dir=tmp_path, rescore="latest").cases
    assert again.scores == ({} if is_refused else {"part": 1})
    assert ("Run the target" in str(again.error)) == is_refused


def test_a_missing_field_is_reported_before_any_call(sandbox, workers):
    sandbox.evals("""
        class Parts(Eval):
            class Meta:
                dataset, target = numbers(3), echo
                scorers = {"same": select(exact_match, expected="anwser")}
    """)
    outcome = sandbox.run(*workers)
    assert outcome.code != 0
    assert "Scorer 'same' wants the field 'anwser'" in outcome.text
    assert sandbox.take_calls() == []
