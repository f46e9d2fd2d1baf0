import subprocess
import sys
import unicodedata
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st
from report_runs import HOSTILE, case, errored, trial

from pytest_evals.reports import figures
from pytest_evals.reports.cases import case_message, scores_line
from pytest_evals.reports.text import as_block, one_line, printable
from pytest_evals.store.records import Declaration

any_text = st.text(st.characters(exclude_categories=()))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a\x00b", r"a\x00b"),
        ("\x1b[31mred\x9b0m", r"\x1b[31mred\x9b0m"),
        ("over\rwrite\b", r"over\rwrite\x08"),
        ("\u202egnp.exe\u2066", r"\u202egnp.exe\u2066"),
        ("\ud83d\uffff", r"\ud83d\uffff"),
    ],
)
def test_what_could_act_on_a_terminal_is_spelt_out(text, shown):
    assert printable(text) == shown


@pytest.mark.parametrize(
    "text", ["two\n\tlines", "naïve 東京 שלום", "👩\u200d💻", "a\xa0b", "C:\\new"]
)
def test_ordinary_text_is_left_alone(text):
    assert printable(text) == text


@given(any_text)
def test_printable_text_has_no_control_codes_and_is_valid_xml(text):
    shown = printable(text)
    assert {c for c in shown if unicodedata.category(c) in ("Cc", "Cs")} <= {"\n", "\t"}
    assert (ElementTree.fromstring(f"<a>{escape(shown)}</a>".encode()).text or "") == shown


@given(any_text, st.integers(10, 40))
def test_one_line_is_one_line_within_its_length(text, longest):
    line = one_line(text, longest)
    assert len(line) <= longest
    assert len(line.splitlines()) <= 1


def test_shortening_keeps_both_ends():
    text = "start" + "x" * 1000 + "A: 18"
    assert one_line(text, 30) == "startxxxxxxxxxx ... xxxxxA: 18"
    assert as_block(text, 10) == "start\n[1,000 characters left out]\nA: 18"


@pytest.mark.parametrize(
    ("rate", "bar", "shown"),
    [
        (742 / 1319, 0.57, "56.3%"),
        (0.9, 0.9, "90.0%"),
        (0.89996, 0.9, "89.996%"),
        (0.99999, 0, "99.999%"),
        (0.00001, 0, "0.001%"),
        (None, 0.9, "unknown"),
    ],
)
def test_percent(rate, bar, shown):
    assert figures.percent(rate, [bar]) == shown


@given(st.integers(1, 1_000_000), st.integers(1, 1000), st.integers(-2, 2))
def test_a_rate_is_shown_on_its_own_side_of_the_bar(total, permille, offset):
    passed = min(total, max(0, total * permille // 1000 + offset))
    shown = float(figures.percent(passed / total, [permille / 1000])[:-1])
    assert (shown < permille / 10) == (passed * 1000 < permille * total)


def test_a_change_shows_as_many_digits_as_it_takes():
    assert figures.change(26 / 30, 26 / 30, figures.percent) == "86.7% -> 86.7%"
    assert figures.change(2 / 3, 0.5) == "0.667 -> 0.5"
    assert figures.change(0.73311, 0.73318) == "0.7331 -> 0.7332"


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("cost_usd", None, "unknown"),
        ("cost_usd", 0.00002, "$0.00002"),
        ("cost_usd", 1234.5, "$1,234.50"),
        ("latency_p50", 0.9999, "1.00 s"),
        ("latency_p95", 179.7, "3 min 0 s"),
        ("input_tokens", 1200000, "1,200,000"),
        ("cohen_kappa", -0.0001, "-0.0001"),
        ("mine", 100.0001, "100"),
        ("mine", True, "true"),
        ("mine", {"a": [1]}, '{"a": [1]}'),
    ],
)
def test_metric(name, value, shown):
    assert figures.metric(name, value) == shown


@pytest.mark.parametrize(
    ("outcome", "options", "first_line"),
    [
        (case(1, 0.5999), {"threshold": 0.6}, "the score is 0.5999, below the threshold 0.6"),
        (case(1, 0, scores={"a": 1, "b": 0}), {}, "mean score is 0.5, below the threshold 1"),
        (
            case(1, 0, scores={"a": 1, "b": 0}),
            {"threshold": 0.5, "required": ("b",)},
            "required score b is 0, below the threshold 0.5",
        ),
        (
            case(1, 0, scores=dict.fromkeys("abc", 0.7)),
            {"threshold": 0.7},
            "decide() failed the case",
        ),
        (
            case(1, 0.5, trials=[trial(1), trial(0)]),
            {"repeats": 2, "min_passes": 2},
            "1 of 2 trials passed, 2 needed",
        ),
        (errored(1), {}, "target error: ValueError: no route"),
        (case(1, status="undecided", note="no\nkey"), {}, r"no\nkey"),
    ],
)
def test_a_message_opens_with_why(outcome, options, first_line):
    assert case_message(outcome, Declaration(**options)).splitlines()[0] == first_line


def test_a_message_holds_the_evidence():
    failed = case(1, 0.25, output={"k": None}, reasons={"match": "too short"})
    assert case_message(failed, Declaration()).splitlines()[1:] == [
        "input: question 1",
        'output: {"k": null}',
        "expected: right answer",
        "scores: match=0.25",
        "  match: too short",
    ]
    assert scores_line(case(1, scores={"a": 1.0, "b": 2 / 3}), Declaration()) == "a=1, b=0.667"


def test_a_target_that_raised_has_a_traceback_and_no_output():
    message = case_message(errored(1), Declaration())
    assert 'File "agent.py", line 3' in message
    assert "output:" not in message
    assert "output: null" in case_message(case(1, 0, output=None), Declaration())


def test_a_message_is_short_and_printable_whatever_the_model_said():
    flood = HOSTILE * 5000
    message = case_message(errored(1, input=flood, output=flood, error=flood), Declaration())
    assert len(message) < 12_000
    assert printable(message) == message


def test_importing_the_terminal_report_loads_no_heavy_library():
    code = "import sys, pytest_evals.reports.terminal, pytest_evals.reports.export;"
    code += "print({'tabulate', 'jinja2', 'pandas', 'pytest'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
