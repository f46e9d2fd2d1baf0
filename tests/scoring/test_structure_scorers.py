import json
import sys
import threading
from dataclasses import dataclass
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import TypedDict

import attrs
import msgspec
import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_evals.errors import DeclarationError
from pytest_evals.scorers import exact_match, iexact_match, json_equals, json_schema, json_subset
from pytest_evals.scoring.score import ScorerError


@dataclass
class Record:
    k: int


@attrs.define
class Attributes:
    k: int


class Model(pydantic.BaseModel):
    k: int


class Structure(msgspec.Struct):
    k: int


class Typed(TypedDict):
    k: int


SCHEMA = {"type": "object", "properties": {"k": {"type": "integer"}}, "required": ["k"]}


@pytest.mark.parametrize(
    "form",
    [
        {"k": 2},
        {"k": 2.0},
        {"k": np.int64(2)},
        {"k": Decimal(2)},
        ' {"k":2}\n',
        '{"\\u006b": 2}',
        '```json\n{"k": 2}\n```',
        '```{"k": 2}```',
        'Here you are:\n```JSON\n{"k": 2}\n```\nAnything else?',
        *(kind(k=2) for kind in (Record, Attributes, Model, Structure)),
    ],
    ids=str,
)
def test_every_form_of_an_object_is_equal(form):
    assert json_equals(form, {"k": 2}) is True
    assert json_equals('{"k": 2}', form) is True
    assert json_subset(form, {"k": 2}) == 1
    assert json_schema(SCHEMA)(form) is True


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (None, {"k": 2}),
        ("sorry", {"k": 2}),
        ("{'k': 2}", {"k": 2}),
        ('{"k": 2} or not', {"k": 2}),
        ('{"k": 1, "k": 2}', {"k": 2}),
        ('```json\n{"k": 1}\n```\n```json\n{"k": 2}\n```', {"k": 2}),
        ('{"k": true}', {"k": 1}),
        ({"k": [0]}, {"k": [False]}),
        ({"k": "2"}, {"k": 2}),
        ({"k": []}, {"k": {}}),
        ({}, {"k": None}),
        ([1, 2], [2, 1]),
        ([1, 2, 3], [1, 2]),
        ('{"k": NaN}', {"k": float("nan")}),
        pytest.param("[" * 100_000, [], id="unclosed"),
        pytest.param("[" * 300 + "]" * 300, [], id="deep"),
        pytest.param("1" * 10_000, 1, id="long"),
    ],
)
def test_near_misses(output, expected):
    assert not json_equals(output, expected)
    assert not json_subset(output, expected)


def test_fences_inside_strings_and_decomposed_text():
    assert json_equals('```json\n{"a": "```"}\n```', {"a": "```"})
    assert json_equals('{"cafe\\u0301": 1}', {"café": 1})
    assert json_equals({1: "a"}, '{"1": "a"}')
    assert json_equals("```\ntrue\n```", True)


@pytest.mark.parametrize("scorer", [json_equals, json_subset])
def test_a_broken_reference_is_an_error(scorer):
    with pytest.raises(ScorerError, match="not valid JSON"):
        scorer("{'k': 2}", "{'k': 2}")


def test_json_subset_counts_top_level_keys():
    expected = {"a": 1, "b": {"c": [{"d": 1}]}, "e": None, "f": {"g": 1, "h": 2}}
    output = {"a": 1, "b": {"c": [{"d": 1, "x": 0}], "x": 0}, "f": {"g": 1}, "x": 0}
    score = json_subset(output, expected)
    assert (score, score.reason) == (0.5, "e is missing; also missing or different: f")
    assert not json_equals({"a": 1, "x": 0}, {"a": 1})
    with pytest.raises(ScorerError, match="no keys"):
        json_subset({"a": 1}, {})


def test_the_deepest_allowed_value_is_compared():
    deep = json.loads('{"a":' * 200 + "1" + "}" * 200)
    assert all(s(deep, deep) for s in (json_equals, json_subset, exact_match, iexact_match))


leaves = st.none() | st.booleans() | st.integers(0, 1) | st.sampled_from(["1", "a", "```"])
keys = st.sampled_from("abc")
values = st.recursive(leaves, lambda v: st.lists(v, max_size=2) | st.dictionaries(keys, v))
objects = st.dictionaries(keys, values, min_size=1)


@given(objects, objects)
def test_json_equals_agrees_with_sorted_dumps(first, second):
    same = json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)
    assert json_equals(first, json.dumps(second)) == same
    assert json_equals(f"```json\n{json.dumps(first, indent=1)}\n```", first)
    assert json_subset(second | first, first) == 1


@pytest.mark.parametrize("schema", [SCHEMA, Model, Record, Structure, Typed])
def test_json_schema(schema):
    scorer = json_schema(schema)
    assert scorer('{"k": 2}') is True
    assert scorer(Model(k=2)) is True
    for wrong in ({"k": "two"}, "{}", "[]", None, "not json"):
        assert scorer(wrong) == 0
    assert "$.k" in scorer({"k": "two"}).reason


def test_prose_is_not_json_even_for_a_schema_that_allows_anything():
    assert "not JSON" in json_schema({"required": ["k"]})("Sorry, I cannot.").reason
    assert not json_schema({"required": ["k"]})(None)


def test_an_instance_of_the_model_is_valid_despite_aliases():
    class Aliased(pydantic.BaseModel):
        user_id: int = pydantic.Field(alias="userId")

    assert json_schema(Aliased)(Aliased(userId=1))


@pytest.mark.parametrize("schema", [{"type": "int"}, "schema.json", threading.Thread, Model(k=1)])
def test_a_bad_schema_is_refused(schema):
    with pytest.raises(DeclarationError, match="json_schema"):
        json_schema(schema)


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "jsonschema", None)
    with pytest.raises(DeclarationError, match="pip install jsonschema"):
        json_schema(SCHEMA)


def test_a_remote_ref_is_not_fetched():
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        scorer = json_schema({"$ref": f"http://127.0.0.1:{server.server_port}/schema.json"})
        with pytest.raises(ScorerError, match=r"\$defs"):
            scorer({})
        server.shutdown()
    assert requests == []


@pytest.mark.parametrize(
    ("name", "valid"),
    [
        ("date", "2024-02-29"),
        ("date-time", "2024-02-29T10:00:00Z"),
        ("time", "10:00:00Z"),
        ("duration", "P1Y2M3DT4H"),
        ("duration", "PT5M"),
        ("email", "kim@a.example"),
        ("uri", "https://a.example/x?y=%20"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000"),
    ],
)
def test_json_schema_checks_formats(name, valid):
    scorer = json_schema({"items": {"format": name}})
    assert [scorer([value]) for value in (valid, None, "next Friday")] == [1, 1, 0]


def test_a_format_that_cannot_be_checked_is_an_error(monkeypatch):
    monkeypatch.setattr("jsonschema.FormatChecker.checkers", {})
    with pytest.raises(ScorerError, match="format-nongpl"):
        json_schema({"items": {"format": "hostname"}})(["not a host"])
