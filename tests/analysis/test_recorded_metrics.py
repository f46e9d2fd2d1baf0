"""The figures of recorded numbers and of conversations, and the gates on them."""

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_runs import case, result, run

from pytest_evals.analysis.baseline import encode_baseline
from pytest_evals.analysis.verdict import conclude
from pytest_evals.store.records import MetricBound, Run, Usage

SPENT = Usage(10, 1)


def measured(*values, name="depth"):
    return [case(n, metrics={name: value}) for n, value in enumerate(values)]


def metrics(cases, **declared):
    return run(result(cases, **declared)).evals[0].metrics


def reasons(cases, name, minimum=None, maximum=None, **declared):
    """Why the gate fails. Unless a test says otherwise, no case has to pass."""
    declared = {"min_pass_rate": 0, "gates": (MetricBound(name, minimum, maximum),)} | declared
    return " ".join(run(result(cases, **declared)).gate.reasons)


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=30))
def test_the_figures_are_numpys_in_any_order(values):
    figures = metrics(measured(*values))
    found = [figures[f"depth_{kind}"] for kind in ("mean", "p50", "p95")]
    assert found == pytest.approx([np.mean(values), *np.percentile(values, [50, 95])], abs=1e-6)
    assert metrics(measured(*reversed(values))) == figures
    assert "trials_without_depth" not in figures


def test_each_trial_counts_and_a_skipped_case_does_not():
    repeated = case(0, "PP", metrics={"depth": 1})
    repeated.trials[0].metrics, repeated.trials[1].metrics = {"depth": 1}, {"depth": 2}
    figures = metrics([repeated, case(1, "S")], repeats=2)
    assert figures["depth_mean"] == 1.5
    assert "trials_without_depth" not in figures


def test_a_gate_on_a_figure():
    assert not reasons(measured(1, 3), "depth_mean", 2, 2)
    assert "depth_p95 2.9 is above the maximum 2" in reasons(measured(1, 3), "depth_p95", None, 2)


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("dept_p95", "No trial recorded 'dept' with record_metric(). Did you mean 'depth_p95'?"),
        ("depth", "Gate depth_mean, depth_p50 or depth_p95"),
        ("depth_p99", "Did you mean 'depth_p95'?"),
        ("time_to_first_token_p50", "returns a stream"),
        ("user_input_tokens", "Meta.user"),
        ("conversations_at_max_turns", "Meta.user"),
    ],
)
def test_a_gate_on_what_was_never_measured_fails(name, fix):
    said = reasons(measured(1), name, maximum=9)
    assert f"there is no metric {name!r}" in said
    assert fix in said


@pytest.mark.parametrize("limits", [(0, None), (None, 9)])
@pytest.mark.parametrize(
    ("other", "is_a_gap"),
    [
        (case(2), True),
        (case(2, "E"), True),
        (case(2, "E", errored_in="user"), True),
        (case(2, "E", errored_in="environment", latency=0.1), True),
        (case(2, "E", errored_in="environment"), False),
        (case(2, "E", errored_in="fixture"), False),
    ],
)
def test_trials_that_lack_a_value_fail_its_gate_as_they_do_that_of_tokens(other, is_a_gap, limits):
    cases = [case(n, metrics={"depth": 1}, usage=SPENT) for n in range(2)] + [other]
    figures = metrics(cases)
    assert figures["depth_mean"] == 1
    assert figures.get("trials_without_depth", 0) == is_a_gap
    assert figures.get("trials_without_usage", 0) == is_a_gap
    expected = "Demo: depth is unknown for 1 of the trials, so depth_p50 meets no gate."
    assert reasons(cases, "depth_p50", *limits) == (expected if is_a_gap else "")


@pytest.mark.parametrize(
    "name",
    [
        *("depth_mean", "time_to_first_token_p95", "trials_without_rare"),
        *("user_input_tokens", "conversations_at_max_turns"),
    ],
)
def test_such_a_gate_leaves_the_every_case_rule_in_force(name):
    fields = {"user_usage": SPENT, "ended": "user"}
    recorded = {"depth": 1, "time_to_first_token": 1}
    cases = [case(0, metrics=recorded | {"rare": 1}, **fields)]
    cases.append(case(1, "F", metrics=recorded, **fields))
    assert not reasons(cases, name, maximum=99, user="simulated")
    said = reasons(cases, name, maximum=99, user="simulated", min_pass_rate=None)
    assert said.startswith("Demo: 1 of 2 cases did not pass")


def test_a_hooks_metric_with_such_a_name_still_gates_the_answers():
    gated = result("PF", gates=(MetricBound("grade_mean", 0.5),))
    assert run(gated, extra_metrics=lambda _: {"grade_mean": 0.5}).gate.passed


def test_a_baseline_holds_no_recorded_number():
    one, other = (encode_baseline(run(result(measured(value)))) for value in (0.25, 0.75))
    assert one == other
    assert msgspec.json.decode(one, type=Run).evals[0].metrics["depth_p50"] is None


def test_concluding_again_changes_nothing():
    cases = [*measured(1, 2), case(2, user_usage=SPENT, ended="user"), case(3, ended="max_turns")]
    made = run(result(cases, user="simulated"))
    before = msgspec.json.encode(made)
    conclude(made)
    assert msgspec.json.encode(made) == before


def test_the_users_tokens_are_counted_apart():
    assert not [name for name in metrics("PE", user="scripted") if "user" in name]
    cases = [case(n, user_usage=SPENT, usage=Usage(5, 5)) for n in range(2)]
    figures = metrics([*cases, case(2, "E", errored_in="environment")])
    assert (figures["user_input_tokens"], figures["user_output_tokens"]) == (20, 2)
    assert figures["input_tokens"] == 10
    assert "trials_without_user_usage" not in figures
    assert not reasons(cases, "user_input_tokens", maximum=20)


@pytest.mark.parametrize(
    "unknown",
    [
        case(1, user_usage_unknown=True),
        case(1, user_usage=SPENT, user_usage_unknown=True),
        case(1, "E", errored_in="user"),
    ],
)
def test_the_users_tokens_with_a_gap_meet_no_maximum(unknown):
    cases = [case(0, user_usage=SPENT), unknown]
    assert metrics(cases)["trials_without_user_usage"] == 1
    assert "unknown for 1 of the trials" in reasons(cases, "user_input_tokens", maximum=99)
    assert not reasons(cases, "user_input_tokens", minimum=10)


def test_the_users_tokens_are_unknown_if_no_call_gave_a_count():
    assert metrics([case(0, user_usage_unknown=True)])["user_input_tokens"] is None


def test_conversations_at_the_limit():
    name = "conversations_at_max_turns"
    cases = [case(0, ended="user"), case(1, ended="max_turns")]
    assert name not in metrics(cases)
    assert metrics(cases, user="u")[name] == 1
    assert metrics(cases[:1], user="u")[name] == 0
    assert metrics("E", user="u")[name] is None
    assert not reasons(cases, name, maximum=1, user="u")
    said = reasons([*cases, case(2, "E")], name, maximum=1, user="u")
    assert "2 is above the maximum 1, counting the 1 that did not end" in said


@pytest.mark.parametrize(("stage", "counts"), [("user", True), ("environment", False)])
def test_a_conversation_that_broke_off_does_not_improve_latency(stage, counts):
    cases = [case(0), case(1), case(2, "E", errored_in=stage, duration=60)]
    assert bool(reasons(cases, "latency_p95", maximum=1)) == counts


def test_an_answer_given_before_a_failed_teardown_is_a_prediction():
    teardown = case(0, "E", errored_in="environment", latency=0.1, output="right")
    set_up = case(1, "E", errored_in="environment")
    unfinished = case(2, "E", errored_in="user", output="right")
    figures = metrics([teardown, set_up, unfinished, case(3)], metrics=("accuracy",))
    assert figures["accuracy"] == 0.5


def test_a_threshold_for_each_scorer_in_baselines_and_comparisons():
    bars = {"exact": 1.0, "polite": 0.5}
    stored = encode_baseline(run(result("PP", threshold=bars)))
    assert stored == encode_baseline(run(result("PP", threshold=dict(reversed(bars.items())))))
    baseline = msgspec.json.decode(stored, type=Run)

    def changes(threshold):
        later = run(result("PP", threshold=threshold), baseline=baseline)
        return later.evals[0].comparison.declaration_changes

    assert changes(bars) == {}
    assert changes(0.5) == {"threshold": (bars, 0.5)}
    assert changes({"exact": 1.0}) == {"threshold": (bars, {"exact": 1.0})}
