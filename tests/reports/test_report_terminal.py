import re
from types import SimpleNamespace

import pytest
from report_runs import case, errored, hostile_runs, result, run_of, scored, trial

from pytest_evals.analysis.baseline import encode_baseline
from pytest_evals.reports.terminal import render_cases, render_diff, render_list, render_run
from pytest_evals.reports.text import printable
from pytest_evals.store.files import decode_run
from pytest_evals.store.records import Usage


def rows(text):
    """Each line with its cells one space apart."""
    return [" ".join(line.split()) for line in text.splitlines()]


def test_a_run_ends_with_its_table_the_verdict_and_the_path():
    run = scored(*[1] * 9, 0, min_pass_rate=0.95)
    text = render_run(run, path="out/run.json")
    assert "10 9 1 0 90.0% 59.6% to 98.2% 95%" in rows(text)
    assert rows(text)[-3:] == [
        "Gate FAILED",
        f"- {run.gate.reasons[0]}",
        "Run 0123abcd is stored in out/run.json",
    ]
    assert text.isascii()
    assert max(map(len, text.splitlines())) <= 80


def test_a_passing_run_says_which_gate_it_met():
    assert re.search(r"Gate PASSED\n.*at least 0.5", render_run(scored(1, 0, min_pass_rate=0.5)))


def test_a_mean_comes_with_the_count_behind_it():
    cases = [case(0), *map(errored, range(1, 10)), case("s", status="skipped", scores={})]
    shown = rows(render_run(run_of(result(cases, scorers={"match": "", "never": ""}))))
    assert "match 1 (1 of 10 scored)" in shown
    assert "never unknown (0 of 10 scored)" in shown


def test_a_rate_that_misses_its_bar_is_not_rounded_up_to_it():
    text = render_run(scored(*[1] * 2699, *[0] * 300, min_pass_rate=0.9))
    assert " 89.997% " in text
    assert "90.0%" not in text


def test_only_the_first_failures_are_shown_and_no_eval_hides_another():
    many = result([case(n, 0) for n in range(50)] + [errored("late")], "Many")
    run = run_of(many, result([case("only", 0)], "One"))
    text = render_run(run)
    assert re.findall(r"^[A-Z]+ evals.py::(\S+)", text, re.MULTILINE) == [
        "Many::case[late]",
        "Many::case[0]",
        "One::case[only]",
    ]
    assert "... and 49 more; --show-failures" in text
    assert render_run(run, show_failures=True).count("evals.py::") == 52


def test_a_failure_in_full():
    trace = [
        {"type": "tool", "name": "find", "arguments": {"q": 1}, "error": "down", "mine": 0},
        {"type": "model", "content": "Sorry"},
    ]
    judged = {"reasons": {"match": "weak"}, "judge_replies": {"match": "Hm"}}
    failed = case(1, 0, output="a" * 300 + "\nb", trace=trace, unreadable=("match",), **judged)
    failed.usage, failed.retries, failed.altered = Usage(1200, 5), 2, ("masked", "retyped")
    run = run_of(result([failed]))
    shown = rows(render_cases(run, [(run.evals[0], failed)]))
    assert shown[2:] == [
        "FAILED evals.py::Quiz::case[1]",
        "why | the score is 0, below the threshold 1",
        "input | question 1",
        "output | " + "a" * 300,
        "| b",
        "expected | right answer",
        "scores | match=0",
        "reason | match: weak",
        "judge | match (unreadable): Hm",
        "trace | 1. tool find",
        '| arguments: {"q": 1}',
        "| error: down",
        "| mine: 0",
        "| 2. model",
        "| Sorry",
        "took | 250 ms; tokens 1,200 in, 5 out; 2 retries; a secret is masked",
    ]
    assert rows(render_run(run, show_failures=True))[:16] == shown[2:]


def test_repeats_show_each_trial_and_pass_at_k():
    trials = [trial(1), trial(0, trial=1, output="second try")]
    run = run_of(result([case(1, 0.5, trials=trials)], repeats=2, min_passes=2))
    expected = {"trial 0 | passed", "output | second try", "pass@k 0.5 1", "pass^k 0.5 0"}
    assert expected <= set(rows(render_run(run, show_failures=True)))


def test_usage_is_unknown_rather_than_zero_and_gaps_are_owned_up_to():
    assert "tokens unknown" in rows(render_run(scored(1)))
    paid = case(0, usage=Usage(1000, 20), cost_usd=0.5, judge_usage=Usage(7, 1), reused=True)
    text = render_run(run_of(result([paid, case(1, 0, unreadable=("match",))], price=(1, 2))))
    assert {
        "tokens 1,000 in, 20 out",
        "judge tokens 7 in, 1 out",
        "cost $0.5000",
        "The target's totals leave out 1 trial of unknown usage.",
        "1 judge reply unreadable, counted as 0.",
        "1 result reused from an earlier run.",
    } <= set(rows(text))


def test_groups_and_confusion():
    cases = [
        case(0, 1, expected="cat", output="cat", groups={"level": "007"}),
        case(1, 0, expected="cat", output="dog", groups={"level": "007"}),
    ]
    run = run_of(result(cases, group_by=("level",), metrics=("accuracy", "confusion")))
    assert {
        "007 1 of 2 50.0% 9.5% to 90.5%",
        "accuracy 0.5",
        "expected \\ output cat dog",
        "cat 1 1",
        "dog 0 0",
    } <= set(rows(render_run(run)))


def test_many_groups_labels_and_variants_stay_compact():
    def variant(name):
        cases = [
            case(n, n % 2, expected=f"label{n % 40}", output="other", groups={"user": f"u{n}"})
            for n in range(1000)
        ]
        return result(cases, variant=name, group_by=("user",), metrics=("confusion",))

    text = render_run(run_of(*map(variant, "abcd"), min_pass_rate=0.5))
    assert "The 20 lowest of 1,000 groups." in text
    assert "label0 other 25" in rows(text)
    assert "match d 0.5 (1,000 of 1,000 scored)" in rows(text)
    assert max(map(len, text.splitlines())) <= 100


def test_variants_stand_side_by_side_with_the_paired_test():
    small = result([case(n, 0) for n in range(6)], variant="small")
    large = result([case(n, 1) for n in range(6)], variant="large")
    assert {
        "match 0 (6 of 6 scored) 1 (6 of 6 scored)",
        "large against small:",
        "0 broke, 6 fixed; pass rate 0.0% -> 100.0% on 6 paired cases",
        "p = 0.031 (exact McNemar, two-sided)",
    } <= set(rows(render_run(run_of(small, large))))


def test_a_run_says_when_it_is_not_the_whole_suite():
    unfinished = result([case(0)])
    unfinished.selected, unfinished.available = 4, 9
    text = render_run(run_of(unfinished, partial=True))
    assert "Incomplete run: results for 1 of 4 cases." in text
    assert "Partial run: judged only on the cases selected (4 of 9)." in text


def test_a_shard_is_not_said_to_have_passed():
    text = render_run(scored(0, shard=(2, 4)))
    assert "Shard 2 of 4" in text
    assert "Gate DEFERRED" in text


@pytest.fixture
def compared():
    old = [case("fix", 0), case("break"), case("gone"), case("edit", digest="1")]
    baseline = run_of(result(old), result([case(0)], "Dropped"), uuid="b" * 32)
    new = [case("fix"), case("break", 0.25), case("new"), case("edit", digest="2")]
    run = run_of(result(new, threshold=0.9), result([case(0)], "Fresh"), baseline=baseline)
    return run, baseline


def test_a_diff_opens_with_what_broke(compared):
    shown = rows(render_diff(*compared))
    assert shown[3:11] == [
        "BROKE evals.py::Quiz::case[break]",
        "why | the score is 0.25, below the threshold 0.9",
        "input | question break",
        "before | right answer",
        "after | wrong answer",
        "expected | right answer",
        "scores | match=0.25",
        "moved | match 1 -> 0.25",
    ]
    assert shown[12] == "FIXED evals.py::Quiz::case[fix]"


@pytest.mark.parametrize("render", [render_diff, lambda run, old: render_run(run, baseline=old)])
def test_a_comparison_accounts_for_every_case_and_eval(compared, render):
    assert {
        "broke: break",
        "fixed: fix",
        "too few paired cases to tell a real drop from noise",
        "match 0.5 -> 0.625 (2 scored on both sides)",
        "threshold changed: 1.0 -> 0.9",
        "1 added, not paired: new",
        "1 removed, not paired: gone",
        "1 edited, not paired: edit",
        "New: the baseline lacks this eval.",
        "Only in the baseline: Dropped.",
    } <= set(rows(render(*compared)))


def test_a_long_diff_is_cut_unless_all_is_asked_for():
    baseline = decode_run(encode_baseline(scored(*[1] * 25)), "baseline.json")
    run = scored(*[0] * 25, baseline=baseline)
    text = render_diff(run, baseline)
    assert "... and 15 more broke; --all" in text
    assert "before | right answer" in rows(text)
    assert "1970" not in text
    assert render_diff(run, baseline, show_all=True).count("BROKE") == 25


def test_the_list_of_runs():
    entries = [
        SimpleNamespace(summary=scored(1, 0, name="nightly", partial=True), in_progress=False),
        SimpleNamespace(summary=run_of(result([]), uuid="00001e10" * 4), in_progress=True),
    ]
    assert rows(render_list(entries))[2:] == [
        "0123abcd 2026-03-04 05:06 nightly Quiz failed, partial 1 of 2 50.0%",
        "00001e10 2026-03-04 05:06 Quiz running 0 of 0 -",
    ]
    assert render_list([]) == "No stored runs."


@pytest.mark.parametrize("full", [False, True])
def test_hostile_text_neither_acts_on_the_terminal_nor_starts_a_line(full):
    run, baseline = hostile_runs()
    for text in (
        render_run(run, baseline=baseline, show_failures=full),
        render_diff(run, baseline, show_all=full),
        render_cases(run, [(run.evals[0], run.evals[0].cases[0])]),
        render_list([SimpleNamespace(summary=run, in_progress=False)]),
    ):
        assert printable(text) == text
        assert not re.search(r"^\s*(::error|```)", text, re.MULTILINE)


def test_colour_adds_nothing_but_colour(compared):
    run, baseline = compared
    coloured = render_run(run, baseline=baseline, color=True)
    assert "\x1b[1;31mFAILED" in coloured
    assert re.sub("\x1b\\[[\\d;]+m", "", coloured) == render_run(run, baseline=baseline)
