import json
import random
from decimal import Decimal
from itertools import permutations

import pydantic
import pytest

from pytest_evals import (
    AgentRun,
    DeclarationError,
    exact_match,
    json_equals,
    json_subset,
    tools_match,
    unordered,
)
from pytest_evals.scoring.differences import Matcher
from pytest_evals.scoring.score import ScorerError

ANY_ORDER, ANY_ORDER_SUBSET = unordered(json_equals), unordered(json_subset)


@pytest.mark.parametrize("scorer", [json_equals, json_subset, exact_match, ANY_ORDER_SUBSET])
@pytest.mark.parametrize(
    ("output", "expected", "reason"),
    [
        ({"a": [1, {"b": 3}]}, {"a": [1, {"b": 4}]}, "a.1.b is 3, not 4"),
        ({"a": {"b": "1"}}, {"a": {"b": 1}}, "a.b is '1', not 1"),
        ({"a": {}}, {"a": {"b": None}}, "a.b is missing"),
        ({"a": [1, 2]}, {"a": [1]}, "a.1 was not expected"),
        ({"a": []}, {"a": {}}, "a is a list, not a dict"),
    ],
)
def test_the_first_path_that_differs(scorer, output, expected, reason):
    assert scorer(output, expected).reason == reason


def test_other_reasons():
    assert json_equals({"a": 1, "b": 2}, {"a": 1}).reason == "b was not expected"
    assert json_equals([1], [1, 2]).reason == "1 is missing"
    assert json_equals("1", 2).reason == "the output is 1, not 2"
    assert ANY_ORDER({"a": [2, 1]}, {"a": [1, 5, 2]}).reason == "a lacks the reference's item 1, 5"


def test_the_reason_comes_from_the_nearest_reading_of_a_model():
    class Line(pydantic.BaseModel):
        unit_price: Decimal = pydantic.Field(alias="unitPrice")
        count: int

    line = Line(unitPrice="19.90", count=1)
    assert json_equals(line, {"unitPrice": "19.90", "count": 2}).reason == "count is 1, not 2"


def test_a_value_that_its_key_shows_to_be_secret_stays_out_of_the_reason():
    reason = json_equals({"api_key": "dummy9fK2xQ7pLm4Zr8Tb1Vw"}, {"api_key": "a"}).reason
    assert reason == "api_key is [masked], not 'a'"


@pytest.mark.parametrize("order", ["exact", "subsequence", "any"])
def test_tools_match_names_the_argument(order):
    def book(name, seat):
        return {"name": "book", "arguments": {"name": name, "seats": [seat]}}

    run = AgentRun("x", steps=[book("Bo", "1A"), book("Ann", "4B")])
    reason = tools_match(order)(run, [book("Bo", "1A"), book("Ann", "4A")]).reason
    assert reason.endswith("other arguments than expected: seats.0 is '4B', not '4A'")


def test_unordered():
    assert ANY_ORDER('{"a": [[2, 1], [3]]}', {"a": [[3], [1, 2.0]]})
    assert not ANY_ORDER([1, 1, 2], [1, 2, 2])
    assert not ANY_ORDER([True], [1])
    # The first item of the reference fits both, and must leave the first for the second.
    assert ANY_ORDER_SUBSET(
        [{"a": 1, "b": 2, "c": 3}, {"a": 1, "c": 3}], [{"a": 1}, {"a": 1, "b": 2}]
    )
    assert ANY_ORDER_SUBSET({"a": [2, 1], "b": [1, 2]}, {"a": [1, 2], "b": [1]}) == 0.5
    assert repr(ANY_ORDER) == "unordered(json_equals)"
    with pytest.raises(ScorerError, match="needs a reference"):
        ANY_ORDER([])
    with pytest.raises(DeclarationError, match="json_equals or json_subset"):
        unordered(exact_match)


def brute_force(got, wanted, is_subset):
    if type(got) is not type(wanted) or not isinstance(wanted, dict | list):
        return json.dumps(got) == json.dumps(wanted)
    if isinstance(wanted, dict):
        has_keys = wanted.keys() <= got.keys() if is_subset else wanted.keys() == got.keys()
        return has_keys and all(brute_force(got[key], wanted[key], is_subset) for key in wanted)
    return len(got) == len(wanted) and any(
        all(brute_force(*pair, is_subset) for pair in zip(order, wanted, strict=True))
        for order in permutations(got)
    )


@pytest.mark.parametrize("is_subset", [False, True])
def test_unordered_agrees_with_brute_force(is_subset):
    rng = random.Random(0)

    def item(depth):
        if depth and rng.random() < 0.15:
            return [item(depth - 1) for _ in range(rng.randint(0, 2))]
        return {key: rng.choice([1, 1, 1, True]) for key in "abc" if rng.random() < 0.7}

    def near(value):
        if isinstance(value, list):
            return [near(one) for one in rng.sample(value, len(value))]
        if rng.random() < 0.15:
            return item(0)
        return {key: part for key, part in value.items() if not is_subset or rng.random() < 0.6}

    matcher, verdicts = Matcher(is_subset, ignores_order=True), []
    for _ in range(1500):
        got = [item(2) for _ in range(rng.randint(1, 5))]
        wanted = near(got)
        verdicts.append(brute_force(got, wanted, is_subset))
        assert matcher.matches(got, wanted) == verdicts[-1]
        assert (matcher.count_differences(got, wanted) == 0) == verdicts[-1]
    assert 300 < sum(verdicts) < 1200


def test_a_long_list_is_not_compared_pair_by_pair(monkeypatch):
    calls, matches = [], Matcher.matches
    monkeypatch.setattr(Matcher, "matches", lambda *given: calls.append(1) or matches(*given))
    wanted = [{"kind": "line", "id": number} for number in range(2000)]
    assert ANY_ORDER_SUBSET([item | {"more": 1} for item in reversed(wanted)], wanted) == 1
    assert len(calls) < 4 * len(wanted)


@pytest.mark.parametrize("scorer", [ANY_ORDER, ANY_ORDER_SUBSET, json_equals, json_subset])
def test_the_deepest_lists_are_compared_and_explained(scorer):
    got, wanted = (json.loads("[" * 200 + digit + "]" * 200) for digit in "12")
    assert scorer(got, got) == 1
    assert scorer(got, wanted).reason.endswith("is 1, not 2")
