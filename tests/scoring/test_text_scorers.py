import datetime
import enum
import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_evals.agents.run import AgentRun
from pytest_evals.errors import DeclarationError, EvalsError
from pytest_evals.scorers import (
    contains,
    contains_all,
    edit_similarity,
    exact_match,
    iexact_match,
    json_equals,
    json_subset,
    length_between,
    not_contains,
    numeric_close,
    regex_match,
    token_f1,
)
from pytest_evals.scoring.score import ScorerError
from pytest_evals.scoring.values import nfc

COMPARISONS = [
    *(exact_match, iexact_match, contains, token_f1, edit_similarity),
    *(json_equals, json_subset, numeric_close()),
]


class Label(enum.StrEnum):
    SPAM = "spam"


class Level(enum.Enum):
    HIGH = 3


@dataclass
class Place:
    city: str


class PlaceModel(pydantic.BaseModel):
    city: str


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (" Paris\n", "Paris"),
        ("cafe\u0301", "café"),
        (3, "3"),
        ("3", 3),
        (3.0, "3"),
        (3.0, "3.0"),
        (3.0, 3),
        (np.int64(3), "3"),
        (np.float64(3), "3"),
        (np.float32(0.1), "0.1"),
        (np.str_("spam"), "spam"),
        (np.True_, "true"),
        (False, "FALSE"),
        (Label.SPAM, "spam"),
        (Level.HIGH, "3"),
        (Decimal("12.50"), "12.50"),
        (Decimal("12.50"), 12.5),
        (datetime.date(2024, 5, 20), "2024-05-20"),
        (b"spam", "spam"),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (Place("Oslo"), '{"city":"Oslo"}'),
        (PlaceModel(city="Oslo"), {"city": "Oslo"}),
        (("a", "b"), ["a", "b"]),
        (np.array([1, 2]), [1, 2]),
        (None, ""),
        (AgentRun("Paris"), "Paris"),
        ([{"role": "assistant", "content": "Paris"}], "Paris"),
    ],
)
def test_exact_matches(output, expected):
    assert exact_match(output, expected) is True
    assert iexact_match(output, expected) is True


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("dog bites man", "man bites dog"),
        ("Paris.", "Paris"),
        ("New  York", "New York"),
        ("cafe", "café"),
        (7, "007"),
        ("3.0", "3"),
        (3.5, "3"),
        (True, 1),
        (0, False),
        (2**53 + 1, float(2**53)),
        (None, "None"),
        ({"a": True}, {"a": 1}),
        (["a", "b"], ["b", "a"]),
        ("Paris", ["Paris"]),
    ],
)
def test_near_misses(output, expected):
    assert not exact_match(output, expected)
    assert not iexact_match(output, expected)


@pytest.mark.parametrize(
    ("output", "expected"), [("PARIS", "paris"), ("STRASSE", "Straße"), (["A"], ["a"])]
)
def test_only_iexact_match_ignores_case(output, expected):
    assert iexact_match(output, expected)
    assert not exact_match(output, expected)


@pytest.mark.parametrize("scorer", COMPARISONS, ids=repr)
class TestEveryComparison:
    @pytest.mark.parametrize("missing", [None, float("nan"), np.float64("nan")])
    def test_a_missing_reference_is_an_error(self, scorer, missing):
        with pytest.raises(ScorerError, match="expected_field"):
            scorer(str(missing), missing)

    def test_no_output_scores_zero(self, scorer):
        assert scorer(None, "None 1") == 0

    def test_a_repr_is_never_scored(self, scorer):
        class Client:
            def __repr__(self):
                return "secret 1"

        for output, expected in [(Client(), "1"), ({"a": Client()}, "1"), ("1", Client())]:
            with pytest.raises(EvalsError, match="Client") as caught:
                scorer(output, expected)
            assert "secret" not in str(caught.value)

    def test_a_list_of_references_points_to_best_of(self, scorer):
        try:
            score = scorer("1", ["1", "2"])
        except ScorerError as error:
            score, reason = 0, str(error)
        else:
            reason = score.reason
        assert score == 0
        assert "best_of" in reason

    def test_a_lone_surrogate_is_text(self, scorer):
        assert scorer("\ud83d\x00 1", "\ud83d\x00 1") == 1


def test_a_value_that_holds_itself_is_an_error():
    loop = []
    loop.append(loop)
    with pytest.raises(ScorerError, match="200 levels"):
        exact_match({"a": loop}, "x")


def test_contains():
    assert contains("It is in PARIS.", "paris")
    assert contains("There are 42.", 42)
    assert contains("zero: 0", 0)
    assert not contains("Par is", "Paris")
    assert not contains("cafe\u0301", "cafe")


@pytest.mark.parametrize("blank", ["", " \n"])
def test_contains_refuses_an_empty_reference(blank):
    with pytest.raises(ScorerError, match="empty"):
        contains("anything at all", blank)


def test_text_inside_a_structure_is_searched_without_escapes():
    assert contains(Place('São "Paulo"'), 'são "paulo"')
    assert not contains({"a": "game\nover"}, "no")
    assert not not_contains("a\\b")({"path": "a\\b"})


def test_contains_all_gives_the_fraction_and_names_what_is_missing():
    scorer = contains_all("Refund", "30 days", "receipt", "manual/")
    assert scorer("REFUND within 30 days, with a receipt: manual/7") == 1
    assert scorer("refund in 30 days") == 0.5
    assert scorer("refund in 30 days").reason == "missing 'receipt', 'manual/'"
    assert scorer(None) == 0


@pytest.mark.parametrize("needle", ["I can't", "I can’t"])
@pytest.mark.parametrize("output", ["Sorry, i CAN'T.", "Sorry, I can’t.", "I canʼt"])
def test_not_contains_sees_through_apostrophes(needle, output):
    assert not_contains("unable", needle)(output) is False
    assert not_contains("unable", needle)("I can.") is True


def test_no_output_does_not_spell_none():
    assert not_contains("none")(None)
    assert not regex_match("None")(None)
    assert length_between(0, 0)(None)


def test_regex_match():
    assert regex_match(r"\d{3}")("code 404 here")
    assert not regex_match("abc")("ABC")
    assert regex_match("abc", re.IGNORECASE)("ABC")
    assert regex_match(re.compile("a.c", re.IGNORECASE), re.DOTALL)("A\nC")
    assert regex_match("^cafe\u0301$")("café")
    assert regex_match("^caf.$")("cafe\u0301")


def test_length_between_includes_both_ends():
    assert [length_between(2, 3)("x" * n) for n in range(1, 5)] == [False, True, True, False]
    assert length_between(1)("x" * 10_000)
    assert length_between(maximum=4)("cafe\u0301")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (contains_all, "nothing to look for"),
        (lambda: contains_all(["a", "b"]), r"unpack a list with \*"),
        (lambda: not_contains("a", ""), "not empty"),
        (lambda: regex_match("("), "not a regular expression"),
        (lambda: regex_match(b"a"), "must be text"),
        (lambda: regex_match("a", "i"), "flags"),
        (lambda: length_between(-1), "minimum"),
        (lambda: length_between(5, 4), "maximum must be 5 or"),
    ],
)
def test_bad_options_are_refused(make, message):
    with pytest.raises(DeclarationError, match=message):
        make()


@given(st.text())
def test_composed_and_decomposed_text_are_the_same(text):
    decomposed = unicodedata.normalize("NFD", text)
    assert nfc(decomposed) == unicodedata.normalize("NFC", text)
    for scorer in (exact_match, iexact_match, token_f1, edit_similarity):
        assert scorer(decomposed, text) == 1
