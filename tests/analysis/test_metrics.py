import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_runs import case, result, run
from sklearn import metrics as sklearn

from pytest_evals.analysis.metrics import DATASET_METRICS
from pytest_evals.analysis.verdict import conclude
from pytest_evals.store.files import run_json
from pytest_evals.store.records import Usage


def summary(cases, **declared):
    return run(result(cases, **declared)).evals[0]


def label_metrics(pairs, more=()):
    cases = [case(n, expected=left, output=right) for n, (left, right) in enumerate(pairs)]
    return summary([*cases, *more], metrics=DATASET_METRICS).metrics


def test_counts_and_pass_rate_leave_out_only_skipped_cases():
    made = summary("PPFEUS")
    counts = (made.total, made.passed, made.failed, made.errored, made.undecided, made.skipped)
    assert counts == (6, 2, 1, 1, 1, 1)
    assert made.pass_rate == 0.4
    assert (made.mean_scores, made.score_counts) == ({"exact": 2 / 3}, {"exact": 3})


def test_with_nothing_counted_figures_are_unknown():
    made = summary("SS", metrics=DATASET_METRICS, repeats=2, price=(1, 1))
    assert (made.pass_rate, made.interval) == (None, None)
    assert set(made.metrics.values()) == {None}


def test_cases_are_put_in_dataset_order():
    assert [item.id for item in summary([case(2), case(0), case(1)]).cases] == ["c0", "c1", "c2"]


def test_groups():
    cases = [case(n, letter, groups={"level": "ab"[n % 2]}) for n, letter in enumerate("PPFPS")]
    groups = summary(cases, group_by=("level",)).groups["level"]
    assert {value: (group.passed, group.total) for value, group in groups.items()} == {
        "a": (1, 2),
        "b": (2, 2),
    }
    assert groups["a"].interval == pytest.approx((0.0945, 0.9055), abs=1e-4)


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.tuples(st.integers(-1, 11), st.integers(-1, 11)), min_size=1, max_size=40))
def test_label_metrics_agree_with_scikit_learn(pairs):
    ours = label_metrics([(str(expected), output) for expected, output in pairs])
    sides = list(zip(*pairs, strict=True))
    assert ours["accuracy"] == pytest.approx(sklearn.accuracy_score(*sides))
    assert ours["macro_f1"] == pytest.approx(sklearn.f1_score(*sides, average="macro"))
    assert ours["confusion"]["matrix"] == sklearn.confusion_matrix(*sides).tolist()
    if len(ours["confusion"]["labels"]) == 1:
        assert ours["cohen_kappa"] is None
    else:
        assert ours["cohen_kappa"] == pytest.approx(sklearn.cohen_kappa_score(*sides))


@pytest.mark.parametrize(
    ("expected", "output"),
    [
        ("3", 3),
        ("3", 3.0),
        ("true", True),
        ("FALSE", False),
        (1, True),
        (" cat", "cat\n"),
        ("caf\u00e9", "cafe\u0301"),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
    ],
)
def test_spellings_of_one_label(expected, output):
    assert label_metrics([(expected, output)])["accuracy"] == 1


@pytest.mark.parametrize(("expected", "output"), [("007", 7), ("Cat", "cat"), ("1.10", "1.1")])
def test_different_labels(expected, output):
    assert label_metrics([(expected, output)])["accuracy"] == 0


def test_a_stray_answer_does_not_part_ones_from_trues():
    assert label_metrics([(True, 1.0), (False, 0.0), (True, 1), (True, 0.5)])["accuracy"] == 0.75


def test_a_case_without_an_answer_is_a_wrong_prediction():
    errored = [case(2, "E", expected="a"), case(3, "E", expected=None)]
    ours = label_metrics([("a", "a"), ("b", "b")], errored)
    assert ours["accuracy"] == 0.5
    assert ours["macro_f1"] == pytest.approx((2 / 3 + 1 + 0) / 3)
    assert ours["confusion"] == {
        "labels": ["a", "b", "null", "(no answer)"],
        "matrix": [[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0]],
    }


def test_free_text_keeps_the_confusion_matrix_small():
    confusion = label_metrics([("yes", f"{n} " + "word " * 99) for n in range(3000)])["confusion"]
    assert len(confusion["labels"]) == 51
    assert "yes" in confusion["labels"]
    assert max(map(len, confusion["labels"])) <= 80
    assert sum(map(sum, confusion["matrix"])) == 3000


def test_every_trial_is_a_prediction_but_intervals_count_cases():
    made = summary(["PPPF", "PPPP"], repeats=4, metrics=("accuracy",))
    assert made.metrics["accuracy"] == 7 / 8
    assert made.interval == summary("FP").interval


def test_trials_that_never_ran_did_not_pass():
    metrics = summary(["PP", "E"], repeats=2).metrics
    assert [metrics[name] for name in ("pass@1", "pass@2", "pass^2")] == [0.5] * 3


def test_latency_is_the_targets_share():
    cases = [case(n, latency=float(n), duration=500.0) for n in range(101)]
    metrics = summary(cases).metrics
    assert (metrics["latency_p50"], metrics["latency_p95"]) == (50, 95)


def test_usage_is_summed_with_the_judge_apart():
    spent = {"usage": Usage(10, 2), "cost_usd": 0.25, "judge_usage": Usage(7, 1)}
    metrics = summary([case(0, **spent), case(1, **spent)], price=(1, 1)).metrics
    del metrics["latency_p50"], metrics["latency_p95"]
    assert metrics == {
        "input_tokens": 20,
        "output_tokens": 4,
        "cost_usd": 0.5,
        "judge_input_tokens": 14,
        "judge_output_tokens": 2,
    }


def test_unknown_usage_is_not_zero_and_a_partial_sum_says_so():
    assert summary("PP").metrics["input_tokens"] is None
    metrics = summary([case(0, usage=Usage(10, 2)), case(1, "E")]).metrics
    assert (metrics["input_tokens"], metrics["trials_without_usage"]) == (10, 1)


def test_a_users_metrics_are_made_plain_and_masked(monkeypatch):
    import numpy as np

    monkeypatch.setenv("DEMO_API_KEY", "sk-0123456789abcdef")
    added = {"n": np.int64(3), "nan": np.float64("nan"), "text": "sk-0123456789abcdef"}
    metrics = run(result("P"), extra_metrics=lambda _: added).evals[0].metrics
    assert (type(metrics["n"]), metrics["nan"]) == (int, None)
    assert metrics["text"] == "[masked DEMO_API_KEY]"


def test_a_hook_that_raises_fails_the_gate_and_keeps_the_results():
    made = run(result("PP"), extra_metrics=lambda _: 1 / 0)
    conclude(made, extra_metrics=lambda _: 1 / 0)
    assert made.evals[0].passed == 2
    assert made.gate.reasons == [
        "Demo: pytest_evals_metrics raised ZeroDivisionError: division by zero"
    ]


def test_concluding_again_changes_nothing():
    made = run(
        result(["PF", "PP", "EP"], repeats=2),
        baseline=run(result(["PP", "FF", "PP"], repeats=2)),
        extra_metrics=lambda made: {"mine": made.passed},
        fail_on_regression="any",
    )
    first = list(run_json(made))
    conclude(made)
    assert list(run_json(made)) == first
