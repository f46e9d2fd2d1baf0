import itertools
import json
import math
import runpy

import pytest
from doc_blocks import ROOT
from made_runs import case, result, run

from pytest_evals import EvalsError
from pytest_evals.analysis.compare import check_comparable, counterparts
from pytest_evals.store.records import ScoreChange


def against(before, after, rule=None, **fields):
    before, after = (result(side) if isinstance(side, str) else side for side in (before, after))
    return run(after, baseline=run(before), fail_on_regression=rule, **fields)


def test_cases_are_paired_by_id_not_by_place():
    before = result([case(0), case(1, "F"), case(2), case(3), case(4), case(5)])
    after = [case(1), case(0, "F", position=7), case(2, "E"), case(3, "F", digest="x"), case(5)]
    found = against(before, result([*after, case(9)], threshold=0.5)).evals[0].comparison
    assert (found.broke, found.fixed) == (["c2", "c0"], ["c1"])
    assert (found.added, found.removed, found.edited) == (["c9"], ["c4"], ["c3"])
    assert (found.paired, found.before, found.after) == (4, 0.75, 0.5)
    assert found.score_changes == {"exact": ScoreChange(2 / 3, 2 / 3, 3)}
    assert found.declaration_changes == {"threshold": (1.0, 0.5)}


def test_a_skipped_case_counts_as_absent():
    found = against("PPSS", "PSPS").evals[0].comparison
    assert (found.paired, found.broke, found.removed, found.added) == (1, [], ["c1"], ["c2"])


def test_a_narrowed_run_removes_nothing():
    made = against("PPP", result("P", fields={"available": 3}), "any", partial=True)
    assert (made.evals[0].comparison.removed, made.gate.passed) == ([], True)


@pytest.mark.parametrize("letter", "FEU")
def test_any_fails_for_one_broken_case_and_allows_old_failures(letter):
    assert against("PF", "PF", "any").gate.passed
    assert against("PFF", letter + "PP", "any").gate.reasons == [
        "Demo: 1 case broke since the baseline (c0)."
    ]


def test_significant_is_one_sided():
    assert against("P" * 20, "F" * 4 + "P" * 16, "significant").gate.passed
    assert not against("P" * 20, "F" * 5 + "P" * 15, "significant").gate.passed
    assert against("F" * 20, "P" * 20, "significant").gate.passed


def test_holm_corrects_across_evals():
    def verdict(broken):
        baseline = run(result("P" * 9), result("P", "Other"))
        evals = result("F" * broken + "P" * (9 - broken)), result("P", "Other")
        return run(*evals, baseline=baseline, fail_on_regression="significant").gate

    assert verdict(5).passed
    assert "p = 0.0469 after Holm's correction for 3 tests" in verdict(6).reasons[0]


@pytest.mark.parametrize("rule", ["any", "significant"])
def test_an_unpaired_case_may_fail_but_not_error(rule):
    assert against("P", "PF", rule).gate.passed
    assert against("PE", "PE", rule).gate.passed
    edited = result([case(0), case(1, "E", digest="x")])
    for before, after in (("P", "PE"), ("PP", edited), ("P", result("PE", "New"))):
        assert "no baseline errored (c1)" in " ".join(against(before, after, rule).gate.reasons)


def test_an_eval_that_the_baseline_lacks_falls_under_its_other_gates():
    def with_new(letters, **gates):
        evals = result("P"), result(letters, "Other")
        return run(*evals, baseline=run(result("P")), fail_on_regression="any", **gates)

    made = with_new("PF")
    assert (made.evals[1].new, made.evals[1].comparison) == (True, None)
    assert "every case must" in made.gate.reasons[0]
    assert with_new("PP").gate.passed
    assert with_new("PF", min_pass_rate=0.5).gate.passed


@pytest.mark.parametrize("selected", [2, 4])
def test_gaps_in_the_baseline_hide_no_regression(selected):
    before = result("PP", fields={"available": 4, "selected": selected})
    assert "2 cases could not be checked" in against(before, "PPFF", "any").gate.reasons[0]
    assert against(before, result("PP", fields={"available": 4}), "any").gate.passed


def test_a_rule_without_a_baseline_fails():
    assert "no whole baseline" in run(result("P"), fail_on_regression="any").gate.reasons[0]


def test_all_cases_edited_is_an_error_unless_narrowed():
    edited = [case(0, digest="x")]
    assert "no case is in common" in against("P", result(edited)).gate.reasons[0]
    assert not against("PS", result([*edited, case(1, "S")]), "any").gate.passed
    assert against("PP", result(edited, fields={"available": 2})).gate.passed


def test_no_id_in_common_is_refused_before_the_run():
    baseline, planned = run(result("PP")), result("", fields={"available": 2})
    check_comparable(baseline, [(planned, ["c1", "x"])])
    check_comparable(baseline, [(planned, ["x"])])
    with pytest.raises(EvalsError, match=r"no case in common.*'c0'.*'x'"):
        check_comparable(baseline, [(planned, ["x", "y"])])


def test_a_moved_eval_is_found_but_a_namesake_is_not():
    baseline, moved = run(result("PP", file="old.py")), result("PF", file="new.py")
    assert counterparts(baseline, [moved])[moved.key] is baseline.evals[0]
    assert not counterparts(baseline, [result([case(0, digest="x")], file="new.py")])
    both = run(result("PP", file="old.py"), moved, baseline=baseline)
    assert [made.new for made in both.evals] == [False, True]


def test_too_small():
    def too_small(before, after):
        return against(before, after).evals[0].comparison.too_small

    assert too_small("P" * 20, "P" * 20)
    assert not too_small("P" * 20, "F" * 20)
    assert not too_small("P" * 60, "P" * 60)
    assert too_small("PF" * 10 + "P" * 40, "FP" * 10 + "P" * 40)


def test_repeats_are_tested_on_trials_even_where_no_case_flips():
    before, after = result(["PPPF"] * 8, repeats=4), result(["PFFF"] * 8, repeats=4)
    found = against(before, after).evals[0].comparison
    assert (found.test, found.broke, found.p_worse) == ("sign-flip", [], 1 / 256)


def test_more_repeats_alone_are_no_regression():
    after = result(["PPPF"] * 6 + ["PPPP"] * 14, repeats=4)
    assert against("P" * 20, after, "significant").gate.passed


def test_variants_are_compared_with_the_first_of_their_class():
    evals = [
        result(letters, name, fields={"variant": variant})
        for name, variant, letters in [("A", "x", "PF"), ("A", "y", "FP"), ("B", "y", "PP")]
    ]
    first, second, other = (made.variant_comparison for made in run(*evals).evals)
    assert (first, other) == (None, None)
    assert (second.against, second.broke, second.fixed) == ("x", ["c0"], ["c1"])


def test_no_pair_of_tau_bench_trials_is_a_significant_regression(reference_data):
    trials = [[], [], [], []]
    with (reference_data / "tau_airline/gpt4o_trials.jsonl").open(encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            trials[row["trial"]].append(case(row["task_id"], "P" if row["reward"] else "F"))
    for before, after in itertools.permutations(trials, 2):
        assert against(result(before), result(after), "significant").gate.passed
        assert not against(result(before), result(after), "any").gate.passed


@pytest.fixture(scope="module")
def alarm_rate():
    power = runpy.run_path(str(ROOT / "benchmarks/power.py"))
    return lambda *suite, **settings: power["alarm_rate"](power["Suite"](*suite), **settings)


@pytest.mark.parametrize(
    ("suite", "runs"), [((50, 1), 600), ((50, 10), 200), ((8, 13), 300), ((50, 6, True), 300)]
)
@pytest.mark.parametrize("repeats", [1, 4])
def test_an_unchanged_noisy_system_rarely_raises_the_alarm(alarm_rate, suite, runs, repeats):
    rate = alarm_rate(*suite, repeats=repeats, drop=0, runs=runs)
    assert rate <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / runs)


@pytest.mark.parametrize("suite", [(1000, 1), (8, 125)])
@pytest.mark.parametrize("repeats", [1, 4])
def test_a_real_drop_raises_it(alarm_rate, suite, repeats):
    assert alarm_rate(*suite, repeats=repeats, drop=0.12, runs=10) == 1
