import random
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_evals.errors import DeclarationError
from pytest_evals.scorers import numeric_close
from pytest_evals.scoring.numeric import read_numbers
from pytest_evals.scoring.score import ScorerError


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("-8", [-8]),
        ("−8", [-8]),
        ("+8", [8]),
        ("x=-8", [-8]),
        ("- 8", [8]),
        ("1e-3", [0.001]),
        ("$1,250.00", [1250]),
        ("-$5", [-5]),
        ("$-5", [-5]),
        (r"\boxed{1{,}250}", [1250]),
        ("-.5", [-0.5]),
        ("It is 42.", [42]),
        ("Well...5", [5]),
        ("Rs.500", [500]),
        ("Rs500", [500]),
        ("USD1,250.50", [1250.5]),
        ("a loss of -EUR 40", [-40]),
        ("₹1,25,000 or Rs. 1,00,00,000.50", [125_000, 10_000_000.5]),
        ("INR 12,500", [12_500]),
        ("5,10,100", [5, 10_100]),
        ("XYZ1,250 in AUTOCAD2020", []),
        ("5kg", [5]),
        ("5eggs", [5]),
        ("答案是-４２。", [-42]),
        ("CO2 is at 400 in v1.2", [400]),
        ("COVID-19", [19]),
        ("10-20", [10, 20]),
        ("(4)-3", [4, 3]),
        ("1,5", [1, 5]),
        ("0,125", [0, 125]),
        ("1,2345", [1, 2345]),
        ("1, 234", [1, 234]),
        ("1.250.000", [1.25, 0]),
        ("3/4", [3, 4]),
        ("nan inf ² - .", []),
    ],
)
def test_reading(text, numbers):
    assert [float(number) for number in read_numbers(text)] == numbers


@pytest.mark.parametrize(
    ("output", "expected", "close"),
    [
        ("17", "7", False),
        ("8", "-8", False),
        ("$1,250.00", "1250", True),
        ("1250", "1,250", True),
        ("The total is 18 dollars.", 18, True),
        (0.1 + 0.2, "0.3", True),
        (1e-9, 0, True),
        (np.float32(0.5), Decimal("0.5"), True),
        (np.int8(-3), "-3", True),
        ({"total": 42}, 42, True),
        ("9007199254740993", "9007199254740992", False),
        ("1e999", "2e999", False),
        ("1e" + "9" * 30, 1, False),
        ("9" * 5000, 1, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_closeness(output, expected, close):
    assert numeric_close()(output, expected) is close


@pytest.mark.parametrize("output", ["no idea", "", None, True, float("nan"), float("inf")])
def test_no_number_scores_zero(output):
    score = numeric_close(tolerance=1e9)(output, 1)
    assert (score, score.reason) == (0, "the output has no number")


def test_several_numbers_need_a_pick():
    score = numeric_close()("3 + 4 = 7", 7)
    assert not score
    assert "3 numbers (3, 4, 7)" in score.reason
    assert numeric_close(pick="last")("3 + 4 = 7", 7)
    assert numeric_close(pick="first")("3 + 4 = 7", 3)
    assert numeric_close(pick="first")("3 + 4 = 7", 7).reason == "the first number is 3"


def test_the_bound_is_included_without_float_error():
    assert numeric_close(0.1)("1.1", 1)
    assert not numeric_close(0.1)("1.1000001", 1)
    assert numeric_close(0)("1.0", 1)
    within = numeric_close(0.05, relative=True)
    assert [within(n, -200) for n in (-211, -210, -190, -189)] == [False, True, True, False]
    assert not within(1e-12, 0)


@pytest.mark.parametrize("reference", ["", "many", "3/4", True, float("inf")])
def test_a_reference_must_be_one_number(reference):
    with pytest.raises(ScorerError, match="one number"):
        numeric_close(pick="last")("4", reference)


@pytest.mark.parametrize(
    "options",
    [
        {"tolerance": -1},
        {"tolerance": "1"},
        {"tolerance": float("nan")},
        {"relative": 0.05},
        {"pick": "max"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(DeclarationError, match=next(iter(options))):
        numeric_close(**options)


@given(st.integers() | st.floats(allow_nan=False, allow_infinity=False))
def test_any_number_is_read_back_however_it_is_formatted(number):
    for text in (str(number), f"{number:,}", f"The answer is ${number:,}.", f"**{number}**"):
        assert numeric_close(0)(text, number) is True
        assert numeric_close(0)(text, -number) is (number == 0)


def test_fuzz_everything_read_is_a_number():
    chance = random.Random(0)
    pieces = [*"0019٣４²,,..--−–+eE$ x\n\ud83d", "{,}", ",000", "e" + "9" * 25, "\u202f"]
    scorer = numeric_close(0.1, relative=True, pick="last")
    for _ in range(20_000):
        text = "".join(chance.choices(pieces, k=chance.randrange(10)))
        assert all(float(number) == float(number) for number in read_numbers(text))
        assert scorer(text, 1) in (0, 1)
