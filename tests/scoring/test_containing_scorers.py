import pytest
from hypothesis import given
from hypothesis import strategies as st

import pytest_evals
from pytest_evals.scorers import contains, contains_all, contains_word, not_contains


@pytest.mark.parametrize("scorer", [contains, contains_word], ids=repr)
class TestNumbers:
    @pytest.mark.parametrize(
        ("output", "expected"),
        [
            *((text, "5") for text in ("15", "51", "-5", "−5", "x=-5", "-$5", "是-5", "05")),
            *((text, "5") for text in ("0.5", ".5", "5.5", "5.01", "5,000", "1e5", "5e3", "3,5")),
            *((text, "5") for text in ("5/8", "1/5", "10^5", "5²", "5½", "1.5.2", "5.0.1")),
            *((text, "250") for text in ("1,250", "250,000", "1\u202f250", "1'250", r"1{,}250")),
            ("₹1,25,000", "25,000"),
            ("1.250,50", "50"),
            ("10.0", "1"),
            ("5.00", "0"),
            ("100", "10"),
            ("5.05", "5.0"),
            ("10-5", "-5"),
            ("$50", "$5"),
            ("-$5", "$5"),
            ("150%", "50%"),
            ("in 130 days", "30 days"),
            ("GPT-4.1", "gpt-4"),
            (15, 5),
            ({"total": -5}, 5),
        ],
    )
    def test_a_number_is_not_found_inside_another(self, scorer, output, expected):
        score = scorer(output, expected)
        assert score == 0
        assert "only as part of" in score.reason
        assert contains_all(str(expected))(output) == 0

    @pytest.mark.parametrize(
        ("output", "expected"),
        [
            *((text, "5") for text in ("5", "$5.00", "It is 5.", "5, then 6", "(5)", "5%", "+5")),
            *((text, "5") for text in ("15 or 5", "3-5", "- 5", "4,5,6", "[4,5]", "No.5", "是5个")),
            ("COVID-19", "19"),
            ("$1,250.00", "1,250"),
            ("$5.50", "5.5"),
            ("5.00", "5.0"),
            ("It is -5.", "-5"),
            ("12/25/2024", "2024"),
            ("2024-05-20", "2024"),
            ("3/4 cup", "3/4"),
            ("Well...5", "5"),
            ([4, 5], 5),
        ],
    )
    def test_a_whole_number_is_found(self, scorer, output, expected):
        assert scorer(output, expected) is True

    @given(st.integers(-3000, 3000), st.integers(-3000, 3000), st.sampled_from(["", ","]))
    def test_an_integer_is_found_only_in_itself(self, scorer, said, wanted, grouping):
        output = f"It is {said:{grouping}}."
        assert bool(scorer(output, f"{wanted:{grouping}}")) == (said == wanted)
        for digit in set(str(abs(said))):
            assert bool(scorer(output, digit)) == (str(said) == digit)

    @pytest.mark.parametrize("piece", ["1", "11,", "1.", "11/", "11,111", "-", "11 "])
    def test_a_very_long_run_of_near_misses(self, scorer, piece):
        assert scorer(piece * 50_000 + "21 or 1", "1")


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("It is unsafe.", "safe"),
        ("safety", "safe"),
        ("I do not know", "no"),
        ("I can’t", "can"),
        ("I'd pick B", "D"),
        ("non-toxic", "toxic"),
        ("not_spam", "spam"),
        ("spam_free", "spam"),
        ("un\u00adsafe", "safe"),
        ("небезопасно", "безопасно"),
        ("कमी", "कम"),
        ("New Yorker", "New York"),
        ("CO2", "2"),
    ],
)
def test_only_contains_finds_part_of_a_word(output, expected):
    assert contains(output, expected) is True
    assert contains_word(output, expected) == 0
    assert contains_all(expected)(output) == 1
    assert contains_all(expected, whole_words=True)(output) == 0


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        *((text, "safe") for text in ("SAFE.", "**safe**", "_safe_", "'safe'", "unsafe or safe")),
        ("✔️safe", "safe"),
        ("Oslo's harbour", "Oslo"),
        ("Oslo-based", "Oslo"),
        ("l'eau", "eau"),
        ("I use C++17", "C++"),
        ("首都是北京市", "北京"),
        ("首都是Oslo市", "Oslo"),
        ("東京タワーです", "タワー"),
        ("서울입니다", "서울"),
        ("เมืองหลวงคือกรุงเทพ", "กรุงเทพ"),
    ],
)
def test_a_whole_word_is_found(output, expected):
    assert contains_word(output, expected) is True


def test_the_reason_shows_what_the_reference_is_part_of():
    assert pytest_evals.contains_word("It is unsafe.", "safe").reason == (
        "'safe' occurs only as part of 'unsafe'"
    )


@given(st.text("ab é,.-15", max_size=12), st.text("abé,.-15", min_size=1, max_size=3))
def test_each_rule_is_stricter_than_the_one_before(output, needle):
    assert contains_word(output, needle) <= contains(output, needle) <= (needle in output)
    assert not_contains(needle)(output) is (needle not in output)
    if not any(map(str.isdigit, needle)):
        assert contains(output, needle) is (needle in output)


def test_a_key_is_no_answer_unless_it_is_asked_for():
    output = {"safe": False, "notes": [{"city": "Oslo"}]}
    assert "only in a key" in contains_word(output, "safe").reason
    assert contains_all("safe", "city", "oslo")(output) == 1 / 3
    assert contains(output, '"safe": false')
    assert not not_contains("safe")(output)


@pytest.mark.parametrize("output", ["I\ncannot", "I\u00a0cannot", "I  can\u200bnot", "AI cannot"])
def test_not_contains_sees_through_spacing(output):
    assert not_contains("I cannot")(output) is False


def test_not_contains_can_look_for_spacing():
    assert [not_contains("\n\n")(text) for text in ("a b", "a\n\nb")] == [True, False]
