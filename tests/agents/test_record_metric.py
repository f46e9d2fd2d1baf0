"""`record_metric`: what it takes, and that its figures survive shards, a resume and a rescore."""

import re
from decimal import Decimal

import numpy as np
import pytest
from doc_blocks import blocks

from pytest_evals import EvalsError, record_metric
from pytest_evals.agents.metrics import mean_metrics
from pytest_evals.agents.recording import Recording
from pytest_evals.values.secrets import Secrets


@pytest.mark.parametrize(
    "value", [1, 1.0, True, Decimal(1), np.float32(1), np.int64(1), np.True_, np.array(1.0)]
)
def test_any_number_is_stored_as_a_float(value):
    with Recording() as recording:
        record_metric("recall@5", value)
        record_metric("recall@5", 0)
    assert mean_metrics(recording.metrics, Secrets()) == {"recall@5": 0.5}
    assert type(recording.metrics["recall@5"][0]) is float


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("x", float("nan"), "not nan"),
        ("x", np.float32("nan"), "not nan"),
        ("x", -np.inf, "not -inf"),
        ("x", 1e308, "at most 1e+100"),
        ("x", "0.5", "type str"),
        ("x", None, "If the value is unknown, record nothing"),
        ("x", [1], "type list"),
        ("x", np.array([1, 2]), "type ndarray"),
        (0.5, "x", "takes a name first"),
        ("", 1, "cannot use the name ''"),
        ("two words", 1, "letters, digits"),
        ("x\n", 1, "letters, digits"),
        ("x" * 101, 1, "up to 100"),
        ("latency", 1, "latency_p50 is a built-in metric"),
        ("usage", 1, "trials_without_usage is a built-in metric"),
        ("time_to_first_token", 1, "Return the stream"),
    ],
)
def test_what_is_refused(name, value, complaint):
    with Recording() as recording, pytest.raises(EvalsError, match=re.escape(complaint)):
        record_metric(name, value)
    assert not recording.metrics
    record_metric(name, value)  # Outside an eval it must not disturb the application.


MEASURED = """
    async def measured(n):
        called(n)
        record_metric("depth", n)
        await asyncio.sleep(0)
        record_metric("depth", n + 0.2)
        if n == 3 and Path("target_is_down").exists():
            raise ValueError("down")
        return n

    def thorough(output, expected):
        if not Path("scorer_is_silent").exists():
            record_metric("checks", output * 2)
        if output == 4 and Path("scorer_is_down").exists():
            raise ValueError("down")
        return 1

    class Measured(Base):
        class Meta:
            target, scorers, repeats = measured, {"thorough": thorough}, 2
            gates = [
                MetricThreshold("depth_p95", maximum=10), MetricThreshold("checks_mean", minimum=9)
            ]
"""
FIGURES = {
    "checks_mean": 9,
    "checks_p50": 9,
    "checks_p95": 18,
    "depth_mean": 4.6,
    "depth_p50": 4.6,
    "depth_p95": 9.1,
}


def figures(sandbox, path=None):
    metrics = sandbox.artifact(path)["evals"][0]["metrics"]
    return {name: value for name, value in metrics.items() if re.search("depth|checks", name)}


def test_a_resume_and_a_rescore_give_the_figures_of_one_run(sandbox, workers):
    sandbox.evals(MEASURED)
    faults = [sandbox.write(name, "") for name in ("target_is_down", "scorer_is_down")]
    outcome = sandbox.run(*workers)
    assert outcome.code == 1
    assert "depth is unknown for 2 of the trials" in outcome.text
    for fault in faults:
        fault.unlink()
    sandbox.take_calls()
    assert sandbox.run("--eval-resume", *workers).code == 0
    resumed = figures(sandbox)
    assert resumed == pytest.approx(FIGURES)
    assert sandbox.run("--eval-rescore=latest", *workers).code == 0
    assert figures(sandbox) == resumed
    assert sandbox.take_calls() == ["3", "3"]


def test_merged_shards_give_the_figures_of_one_run(sandbox):
    sandbox.evals(MEASURED)
    assert sandbox.run().code == 0
    whole = figures(sandbox)
    for shard in (1, 2):
        sandbox.run(f"--eval-shard={shard}/2", f"--eval-json={shard}.json")
    merge = sandbox.python("-m", "pytest_evals", "merge", "1.json", "2.json", "-o", "all.json")
    assert merge.code == 0
    assert list(figures(sandbox, "all.json").items()) == list(whole.items())


def test_a_rescore_drops_what_earlier_scorers_recorded(sandbox):
    sandbox.evals(MEASURED)
    assert sandbox.run().code == 0
    sandbox.write("scorer_is_silent", "")
    outcome = sandbox.run("--eval-rescore=latest")
    assert outcome.code == 1
    assert "No trial recorded 'checks'" in outcome.text
    assert list(figures(sandbox)) == ["depth_mean", "depth_p50", "depth_p95"]


def test_a_scorer_cannot_replace_the_targets_value(sandbox):
    sandbox.evals(MEASURED.replace('record_metric("checks"', 'record_metric("depth"'))
    assert sandbox.run().code == 1
    assert "'depth' was recorded by more than one" in sandbox.cases()["0"]["error"]
    assert figures(sandbox)["depth_mean"] == pytest.approx(4.6)


def test_the_example(sandbox):
    sandbox.write("search.py", dict(blocks("statistics.md"))["search.py"])
    outcome = sandbox.run("search.py")
    assert outcome.code == 0
    assert "pages_mean 1 is at least 1" in outcome.text
