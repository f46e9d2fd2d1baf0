"""What summaries, CSV and pandas say of conversations, retrieval and recorded metrics."""

import csv
import io

import pytest
from report_runs import case, long_conversation, result, retrieval, run_of, scored, trial

from pytest_evals.reports import notebook
from pytest_evals.reports.frame import to_frame
from pytest_evals.reports.html.page import render_html
from pytest_evals.reports.markdown import render_markdown
from pytest_evals.reports.spreadsheet import render_csv
from pytest_evals.reports.terminal import render_run
from pytest_evals.store.records import MetricBound, Usage

METRICS = {"time_to_first_token": 0.25, "latency_ms": 300.0}


def support_run():
    talk = long_conversation(3, user_usage=Usage(4000, 30), metrics=METRICS)
    other = case(2, 0, trace=[retrieval("=a", 7)], user_usage_unknown=True)
    options = {"environment": "shop", "user": "simulated(gpt)", "opentelemetry": True}
    run = run_of(result([talk, other], **options))
    figures = {f"{name}_{of}": METRICS[name] for name in METRICS for of in ("mean", "p50", "p95")}
    figures |= {"user_input_tokens": 4000, "user_output_tokens": 30, "trials_without_user_usage": 1}
    figures |= {f"trials_without_{name}": 1 for name in METRICS}
    run.evals[0].metrics |= figures | {"conversations_at_max_turns": 1}
    return run


@pytest.mark.parametrize("render", [render_run, render_markdown, render_html, notebook.render])
def test_every_summary_words_the_new_figures(render):
    text = render(support_run()).replace("\\_", "_")
    for shown in (
        "1 conversation hit the turn limit, and was scored as it stood.",
        "4,000 in, 30 out",
        "totals leave out 1 trial of unknown usage",
        "mean 250 ms, p50 250 ms, p95 250 ms (1 of 2 trials)",
        "mean 300, p50 300, p95 300 (1 of 2 trials)",
        "Environment: shop",
        "User: simulated(gpt)",
        "read from OpenTelemetry spans",
    ):
        assert shown in text
    for raw in ("conversations_at_max_turns", "user_input_tokens", "trials_without", "_p95"):
        assert raw not in text


def test_nothing_is_said_of_what_an_eval_does_not_have():
    run = run_of(result([long_conversation(2, ended="user")], user="scripted_user()"))
    run.evals[0].metrics |= {"conversations_at_max_turns": 0, "user_input_tokens": None}
    text = render_run(run)
    assert not any(word in text for word in ("limit", "max_turns", "user tokens", "Environment"))


def test_a_simulated_user_that_gave_no_count_is_unknown():
    text = render_run(run_of(result([case(1, user_usage_unknown=True)])))
    assert ["user", "tokens", "unknown"] in map(str.split, text.splitlines())


def test_a_recorded_figure_is_not_rounded_onto_its_gate():
    run = run_of(result([case(1)], gates=(MetricBound("time_to_first_token_p95", maximum=0.5),)))
    run.evals[0].metrics |= {f"time_to_first_token_{of}": 0.50001 for of in ("mean", "p50", "p95")}
    assert "mean 500 ms, p50 500 ms, p95 0.50001 s" in render_run(run)


def test_a_case_shows_its_own_metrics_and_with_repeats_their_mean():
    text = render_run(support_run(), show_failures=True)
    assert "user tokens 4,000 in, 30 out; time_to_first_token 250 ms; latency_ms 300" in text
    trials = [trial(0, metrics={"hops": 1}), trial(0, metrics={"hops": 4}), trial(0)]
    run = run_of(result([case(1, 0, trials=trials, metrics={"hops": 1})], repeats=3))
    lines = render_run(run, show_failures=True).splitlines()
    assert [line.split()[-1] for line in lines if "hops " in line][:3] == ["1", "4", "2.5"]


def test_csv_gains_columns_at_its_end_and_only_for_a_run_that_has_them():
    [plain] = csv.DictReader(io.StringIO(render_csv(scored(1))))
    talk, other = csv.DictReader(io.StringIO(render_csv(support_run())))
    assert list(plain)[-1] == "cost_usd"
    assert list(talk)[: len(plain)] == list(plain)
    assert {name: (talk[name], other[name]) for name in talk if name not in plain} == {
        "turns": ("3", ""),
        "ended": ("max_turns", ""),
        "user_input_tokens": ("4000", ""),
        "user_output_tokens": ("30", ""),
        "retrieved": ("", '["=a", "7"]'),
        "metric.time_to_first_token": ("0.25", ""),
        "metric.latency_ms": ("300.0", ""),
    }


def test_the_frame_keeps_counts_whole_and_ids_as_lists():
    pytest.importorskip("pandas")
    frame = to_frame(support_run())
    types = [str(frame[name].dtype) for name in ("turns", "user_input_tokens", "metric.latency_ms")]
    assert types == ["Int64", "Int64", "float64"]
    assert frame["retrieved"].tolist() == [None, ["=a", "7"]]


def test_a_notebook_lists_failures_with_the_columns_that_they_have():
    shown = notebook.render(support_run())
    assert all(f">{cell}<" in shown for cell in ("turns", "max_turns", "retrieved", "250 ms"))
    assert ">turns<" not in notebook.render(scored(0))
