import numpy as np
import pytest
from made_runs import case, result, run

from pytest_evals import DeclarationError, EvalsError, MetricThreshold, Report
from pytest_evals.analysis import gate
from pytest_evals.store.records import MetricBound, Usage


def reasons(*evals, **fields):
    made = run(*evals, **fields)
    assert made.gate.passed == (not made.gate.reasons)
    return " ".join(made.gate.reasons)


def gated(cases, metric, minimum=None, maximum=None, **declared):
    return reasons(result(cases, gates=(MetricBound(metric, minimum, maximum),), **declared))


@pytest.mark.parametrize("letter", "FEU")
def test_with_no_gate_every_case_must_pass(letter):
    assert not reasons(result("PPS"))
    assert "1 of 3 cases did not pass" in reasons(result("PP" + letter))


@pytest.mark.parametrize(("passed", "total", "bar"), [(9, 10, 0.9), (3, 10, 0.1 + 0.2), (0, 3, 0)])
def test_a_rate_on_the_bar_meets_it(passed, total, bar):
    assert not reasons(result("P" * passed + "F" * (total - passed)), min_pass_rate=bar)


def test_a_near_miss_is_not_rounded_up_to_the_bar():
    assert reasons(result("P" * 8999 + "F" * 1001), min_pass_rate=0.9) == (
        "Demo: pass rate 0.8999 (8,999 of 10,000) is below the minimum 0.9."
    )


def test_both_bars_apply_and_each_eval_stands_alone():
    assert "minimum 0.8" in reasons(result("PPPF", min_pass_rate=0.8), min_pass_rate=0.5)
    assert "minimum 0.8" in reasons(result("PPPF", min_pass_rate=0.5), min_pass_rate=0.8)
    assert reasons(result("P" * 99), result("F", "Small"), min_pass_rate=0.5).startswith("Small:")
    assert reasons(result("PF", min_pass_rate=0.5), result("PF", "Bare")).startswith("Bare:")


def test_namesakes_are_told_apart():
    assert reasons(result("P", file="a.py"), result("F", file="b.py")).startswith("b.py::Demo:")


def test_skipped_evals_are_not_gated_but_a_bar_needs_a_scored_case():
    skipped = result("SS", "Off", min_pass_rate=1.0, gates=(MetricBound("nothing", 1),))
    assert not reasons(skipped, result("P"), min_pass_rate=0.9)
    for evals in ([skipped], [], [result("EU")]):
        assert "No case was scored" in reasons(*evals, min_pass_rate=0.0)


def test_missing_results_and_problems_never_pass():
    short = run(result("PP", fields={"selected": 3, "available": 3}), min_pass_rate=0.1)
    assert (short.status, short.gate.reasons) == (
        "incomplete",
        ["Demo: no result for 1 of 3 cases selected."],
    )
    stopped = run(result("PP"), problems=["Interrupted."])
    assert (stopped.status, stopped.gate.reasons) == ("incomplete", ["Interrupted."])


def test_a_shard_fails_only_for_what_it_lacks():
    assert not reasons(result("FE"), shard=(1, 2), min_pass_rate=0.9, fail_on_regression="any")
    assert "no result" in reasons(result("P", fields={"selected": 2}), shard=(1, 2))


def test_metric_gates():
    assert not gated("PPPF", "exact", 0.75, 0.75)
    assert "exact 0.75 is below the minimum 0.76" in gated("PPPF", "exact", 0.76)
    assert "latency_p95 0.1 is above the maximum 0.05" in gated("P", "latency_p95", maximum=0.05)
    assert "Did you mean 'exact'?" in gated("P", "exakt", 0)
    assert "cost_usd is unknown" in gated("P", "cost_usd", maximum=9, price=(1, 1))
    assert "not a number" in gated("P", "confusion", 0, metrics=("confusion",))
    assert "exact is unknown" in gated("EE", "exact", 0, scorers={"exact": "exact_match"})


def test_errors_cannot_carry_a_mean_through_its_gate():
    assert "exact 0.1 is below the minimum 0.9, counting 9 of 10 unscored cases as 0" in gated(
        "P" + "E" * 9, "exact", 0.9
    )
    assert "unscored cases as 1" in gated("F" + "E" * 9, "exact", maximum=0.1)
    assert "unscored" in gated([case(0, "PEEE", scores={"exact": 1.0})], "exact", 0.9, repeats=4)
    assert not gated("P" * 19 + "E", "exact", 0.9)


def test_a_score_given_to_some_cases_only_is_gated_on_those():
    assert not gated([case(0, scores={"cited": 1.0}), case(1)], "cited", 1)


def test_timeouts_cannot_carry_latency_through_its_gate():
    cases = [case(0), case(1, "E", duration=30.0), case(2, "E", duration=30.0)]
    assert "timed out" in gated(cases, "latency_p50", maximum=1)


def test_a_partial_sum_can_meet_a_minimum_but_not_a_maximum():
    cases = [case(0, usage=Usage(5, 5), cost_usd=0.01), case(1)]
    assert "unknown for 1 of the trials" in gated(cases, "cost_usd", maximum=1, price=(1, 1))
    assert not gated(cases, "input_tokens", minimum=5)
    judged = [case(0, judge_usage=Usage(5, 5)), case(1, judge_replies={"judge": "1"})]
    assert "unknown for 1" in gated(judged, "judge_input_tokens", maximum=100)


def test_met_says_why_a_run_passed():
    made = run(result("PPPF", gates=(MetricBound("exact", 0.5, 1),)), min_pass_rate=0.7)
    assert gate.met(made) == [
        "Demo: pass rate 0.75 (3 of 4) is at least 0.7.",
        "Demo: exact 0.75 is at least 0.5 and at most 1.",
    ]


@pytest.mark.parametrize("value", [90, "90", "90%"])
def test_a_percentage_suggests_the_fraction(value):
    with pytest.raises(EvalsError, match=r"--bar must be .* Did you mean 0\.9\?"):
        gate.check_rate(value, "--bar")


@pytest.mark.parametrize("value", [-0.1, 101, float("nan"), "inf", "high", "", True, None, [1]])
def test_what_is_no_rate_is_refused(value):
    with pytest.raises(EvalsError, match="from 0 to 1"):
        gate.check_rate(value, "--bar")


def test_a_threshold_guards_any_mapping():
    guard = MetricThreshold("loss", minimum=0, maximum=0.3)
    guard({"loss": np.float32(0.25)})
    guard({"loss": 0.1 + 0.2})
    for metrics in ({"loss": 0.31}, {"loss": -1}, {"loss": np.nan}, {"loss": "0.1"}, {"los": 0}):
        with pytest.raises(AssertionError, match="loss"):
            guard(metrics)


@pytest.mark.parametrize(
    "arguments", [("a",), ("a", 2, 1), ("a", "1"), ("a", float("nan")), ("a", True), (0.5, 1)]
)
def test_a_threshold_that_makes_no_sense_is_refused(arguments):
    with pytest.raises(DeclarationError):
        MetricThreshold(*arguments)


def test_report_figures():
    report = Report(run(result("PPFEU")))
    assert (report.total, report.passed, report.failed, report.errored) == (5, 2, 1, 1)
    assert (report.pass_rate, report.mean_scores()) == (0.4, {"exact": 2 / 3})
    assert [item.id for item in report.failures()] == ["c2", "c3", "c4"]
    assert repr(report) == "<Report Demo: 2 of 5 passed>"


def test_check_raises_and_leaves_the_run_alone():
    report = Report(run(result("PPPF")))
    report.check(min_pass_rate=0.75)
    assert (report.run.min_pass_rate, report.run.gate.passed) == (None, False)
    with pytest.raises(AssertionError, match="every case must"):
        report.check()
    with pytest.raises(AssertionError, match=r"below the minimum 0\.8"):
        report.check(min_pass_rate=0.8)
    with pytest.raises(EvalsError, match=r"0\.9\?"):
        report.check(min_pass_rate=90)


def test_report_of_variants():
    small, large = result("PF", fields={"variant": "small"}), result("PP", fields={"variant": "l"})
    report = Report(run(small, large))
    assert (report.total, report.pass_rate, len(report.cases)) == (4, 0.75, 4)
    assert report.variants["small"].mean_scores() == {"exact": 0.5}
    report.variants["l"].check()
    with pytest.raises(EvalsError, match=r"report.variants\['small'\].metrics"):
        _ = report.metrics


@pytest.mark.parametrize(
    ("metric", "option"), [("accuracy", "metrics"), ("pass^2", "repeats"), ("cost_usd", "price")]
)
def test_a_gate_on_a_metric_that_is_not_measured_names_its_option(metric, option):
    (reason,) = run(result("PP", gates=(MetricBound(metric, minimum=0),))).gate.reasons
    assert f"no metric {metric!r}" in reason
    assert f"Meta.{option}" in reason
