"""Outputs and schemas with the field types that pydantic users have."""

import dataclasses
import json
from datetime import datetime, timedelta
from decimal import Decimal

import pydantic
import pytest

from pytest_evals import Eval, contains, exact_match, extract, json_equals, json_schema, json_subset

SAID = {"price": "19.90", "at": "2024-01-31T10:00:00Z", "url": "https://a.example/x", "wait": "P1D"}


class Order(pydantic.BaseModel):
    price: Decimal
    at: datetime
    url: pydantic.HttpUrl
    wait: timedelta


class Named(pydantic.BaseModel):
    first_name: str = pydantic.Field(alias="firstName")


@pytest.mark.parametrize("scorer", [json_equals, json_subset])
def test_a_model_matches_the_json_that_it_was_read_from(scorer):
    assert scorer(Order(**SAID), SAID) == scorer(json.dumps(SAID), Order(**SAID)) == 1
    assert scorer(Order(**SAID), SAID | {"price": "19.91"}) < 1
    for key in ("firstName", "first_name"):
        assert scorer(Named(firstName="Kim"), {key: "Kim"}) == 1


def test_a_model_matches_by_value_too():
    assert json_subset(Order(**SAID), {"price": 19.9}) == 1
    assert contains(Order(**SAID), "a.example/x")


def test_such_a_model_is_stored_whole_and_rescores_alike(tmp_path):
    class Orders(Eval):
        class Meta:
            dataset, expected_field = [{"input": SAID}], "input"
            target, scorers = Order.model_validate, {"same": json_equals}

    assert Orders.evaluate(eval_dir=tmp_path).passed == 1
    assert Orders.evaluate(eval_dir=tmp_path, rescore="latest").passed == 1


def test_json_schema_follows_pydantic_in_dataclasses():
    @pydantic.dataclasses.dataclass
    class Line:
        count: int = pydantic.Field(ge=1)

    @dataclasses.dataclass
    class Letter:
        to: Named

    lines = [{"count": 1}, {"count": -1}, {}]
    assert [json_schema(Line)(line, None) for line in lines] == [1, 0, 0]
    letters = [{"to": {"firstName": "Kim"}}, {"to": {}}]
    assert [json_schema(Letter)(letter, None) for letter in letters] == [1, 0]


@pytest.mark.parametrize(
    ("pattern", "text"), [(r"(.*)$", "Hm.\n42\n"), (r"(\d*)\.?$", "It is 42.")]
)
def test_extract_passes_over_an_empty_match_at_the_end(pattern, text):
    assert extract(pattern, exact_match)(text, "42")
