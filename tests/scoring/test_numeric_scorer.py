import random
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_evals.errors import DeclarationError
from pytest_evals.scorers import numeric_close
from pytest_evals.scoring.number_text import find_numbers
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
        ("3/4", [0.75]),
        ("nan inf ² - .", []),
    ],
)
def test_reading(text, numbers):
    assert [float(number.value) for number in find_numbers(text)] == numbers


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *((text, 0.5) for text in (r"\frac{1}{2}", r"\boxed{\dfrac{1}{2}}", r"$\frac12$", "½")),
        *((text, 0.5) for text in ("1/2", "1 / 2", "1⁄2", r"is \tfrac{ 1 }{ 2 }")),
        *((text, -0.5) for text in (r"-\frac{1}{2}", r"\frac{-1}{2}", r"\frac{1}{-2}", "-½")),
        *((text, 1.5) for text in (r"1\frac{1}{2}", "1 1/2", "1½")),
        ("-1 1/2", -1.5),
        *((text, 12_500) for text in (r"12,\!500", r"12{,}500", r"12\,500", r"\$12,\!500")),
        *((text, 36) for text in ("36 cm^2", "36cm²", r"36 \text{ cm}^2", r"36\,\mathrm{m}^{3}")),
        *((text, 36) for text in ("36 m/s^2", "36 m s⁻¹", r"36^\circ", r"36^{\circ}", r"36\%")),
        *((text, 36) for text in ("$36/hour", "36/h", "36m", "36 K", "36 square feet", "36th")),
        *((text, 36) for text in ("**36**", "* 36", "- 36", "Total - 36", "36!", "(36)", "_36_")),
        *((text, 36) for text in ("<b>36</b>", "x = 36", "-> 36", r"\approx 36", r"\(36\)")),
        *((text, 36) for text in ("36 - a lot", "a 36-year-old", "4 * 9 = 36", "<<4*9=36>>36")),
        *((text, 36) for text in (r"\boxed{\textbf{36}}", "#### 36", "36 (six sixes)", "36 times")),
        *((text, 3e8) for text in (r"3 \times 10^{8}", "3×10⁸", "3 x 10^8 m/s", r"3\cdot10^8")),
        *((text, 3e8) for text in ("3*10^(8)", "300 million", "$0.3B", "0.3bn", "3亿")),
        (r"1.5 \times 10^{-3}", 0.0015),
        ("10^3", 1000),
        ("5k", 5000),
        ("2 hundred thousand", 200_000),
        (r"2 \text{ million}", 2_000_000),
        ("2 millionaires", 2),
    ],
)
def test_one_number_in_any_spelling(text, value):
    assert numeric_close(0, pick="last")(f"Step 7 gives:\n{text}", value) is True
    if "=" not in text:
        assert numeric_close(0)(text, value) is True
        assert numeric_close(0)(value, text) is True


@pytest.mark.parametrize(
    "text",
    [
        *(r"\sqrt{2}", r"\boxed{\sqrt{2}}", r"\sqrt2", "√2", "sqrt(2)", r"\sqrt[3]{8}"),
        *(r"2\sqrt{3}", r"\sqrt{\frac{1}{4}}", "the square root of 2", "5 squared", "minus 5"),
        *(r"2\pi", "2π", r"\frac{\pi}{2}", r"\frac{1}{x}", r"\frac{\sqrt{3}}{2}", "π/2", "x/2"),
        *("2^3", "2^{10}", "2**3", "2³", "x^2", "e^2", "2^n", "3x^2", "10^2.5", "(2)^3", "110^2"),
        *("3 + 4", "3+4", "3 - 4", "3 -4", "3 * 4", "3 x 4", r"3 \times 4", "3 ÷ 4", "3 plus 4"),
        *("2x", "2x + 1", "x - 1", "3 + 4i", "$3 + $4", "5 ± 2", "2(3)", "-(5)", "3  +  4"),
        *(r"\log 2", "ln(2)", r"\sin(30)", r"\binom{5}{2}", "x_1", "f(2)", r"0.\overline{3}"),
        *("x > 5", r"x \le 5", "x ≥ 5", "(3, 4)", "[0, 1)", "10-20", "10%-20%", "3:30"),
        *(r"1 + \pi", r"1 - \sqrt{x}", r"\pi/2", "pi/2", "2/x", "1 + a", "2θ", "5M", "5 % 3"),
        *(r"\left(\frac{1}{2}\right)^{n}", r"\sqrt{ 2 }", r"\sqrt{\left(2\right)}", "2 y"),
        *("1,5", "1.250.000", "1 250", "1'250", "1/2/2024", "2024-05-20", "3万5000", "1/0"),
    ],
)
def test_a_piece_of_an_expression_is_never_the_number(text):
    for pick in (None, "first", "last"):
        assert numeric_close(1e9, pick=pick)(f"The answer is {text}.", 1) == 0
    with pytest.raises(ScorerError, match="one number"):
        numeric_close()("2", text)


def test_a_fraction_is_not_its_denominator():
    last = numeric_close(pick="last")
    assert last("The answer is 3/4", 4) == last(r"\boxed{\frac{1}{2}}", 2) == 0
    assert last(r"\sqrt{2}", 2).reason == "2 is only a piece of an expression"


def test_the_numbers_of_a_structure_are_its_values():
    assert numeric_close()({"step_1": 42}, {"part_2": 42}) is True
    assert numeric_close(pick="last")([3, 4], 4) is True


@given(st.integers(0, 999), st.sampled_from("+-*×÷^"), st.integers(0, 999), st.booleans())
def test_only_the_result_of_a_sum_is_read(left, operator, right, is_spaced):
    expression = (" " if is_spaced else "").join([str(left + 11), operator, str(right)])
    last = numeric_close(0, pick="last")
    assert last(expression, right) == 0
    assert last(f"{expression} = 7", 7) is True


@pytest.mark.parametrize(
    "piece", ["1", "1,", "1 ", "1/", "10^", " ", r"\frac{1", "²", "m^", "(1,", "1 million ", "a"]
)
def test_a_very_long_output(piece):
    assert numeric_close(pick="last")("é^\\ 1" + piece * 50_000 + "\nIt is 7", 7)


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
    assert numeric_close(pick="first")("3 now, 7 later", 3)
    assert numeric_close(pick="first")("3 now, 7 later", 7).reason == "the first number is 3"


def test_the_bound_is_included_without_float_error():
    assert numeric_close(0.1)("1.1", 1)
    assert not numeric_close(0.1)("1.1000001", 1)
    assert numeric_close(0)("1.0", 1)
    within = numeric_close(0.05, relative=True)
    assert [within(n, -200) for n in (-211, -210, -190, -189)] == [False, True, True, False]
    assert not within(1e-12, 0)


@pytest.mark.parametrize("reference", ["", "many", "3 or 4", True, float("inf")])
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


def test_fuzz_any_text_gets_a_verdict():
    chance = random.Random(0)
    pieces = [*"0019٣４²,,..--−–+eE$ x\n\ud83d", "{,}", ",000", "e" + "9" * 25, "\u202f"]
    pieces += ["/", "^", "10^", "½", "\\frac", "{", "}", " million", "k", "×"]
    scorer = numeric_close(0.1, relative=True, pick="last")
    for _ in range(20_000):
        text = "".join(chance.choices(pieces, k=chance.randrange(10)))
        assert scorer(text, 1) in (0, 1)


@pytest.mark.parametrize(
    ("output", "right", "wrong"),
    [
        ("**5** million", 5e6, 5),
        ("5\u202fmillion", 5e6, 5),
        ("$5 M", 5e6, 5),
        (r"\log_2 8", None, 8),
        ("It is 3x faster", 3, None),
        ("at least 18+ years", 18, None),
        (r"9 \times 2 = 18\checkmark", 18, 2),
    ],
)
def test_what_stands_beside_a_number(output, right, wrong):
    last = numeric_close(pick="last")
    assert right is None or last(output, right)
    assert wrong is None or not last(output, wrong)
