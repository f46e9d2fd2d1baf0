"""Baselines, repeats, variants, metrics and shards, through real runs."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from doc_blocks import ROOT, blocks

from pytest_evals.cli.main import main

SUITE = """
import os
from pytest_evals import Eval, MetricThreshold, exact_match

def flawed(every):
    def answer(number, trial=0):
        with open("calls", "a") as calls:
            calls.write("x")
        if os.environ.get("DOWN") and (number, trial) == (4, 1):
            raise ConnectionError("down")
        wrong = (number + trial) % every == 0 or number < int(os.environ.get("BROKEN", 0))
        return (number + wrong) % 2
    return answer

TARGETS = {"small": flawed(3), "large": flawed(8)}

class Parity(Eval):
    class Meta:
        dataset = [{"input": n, "label": str(n % 2), "size": n // 12} for n in range(24)]
        variants = TARGETS
        expected_field = "label"
        case_id_field = "input"
        scorers = {"exact": exact_match}
        repeats = 2
        concurrency = 4
        group_by = "size"
        metrics = ["accuracy", "confusion"]
        gates = [MetricThreshold("pass@2", minimum=0.5)]

    def predict(self, case):
        return TARGETS[self.variant](case.input, self.trial)
"""

GSM8K = """
import os
from pytest_evals import Eval, numeric_close

class Maths(Eval):
    class Meta:
        dataset = os.environ["EVALS_REFERENCE_DATA"] + "/gsm8k/cases.jsonl"
        input_field = "question"
        expected_field = "answer"
        case_id_field = "id"
        scorers = {"right": numeric_close(pick="last")}

    def predict(self, case):
        return case[os.environ["MODEL"] + "_output"]
"""

TAU = """
import json, os
from pytest_evals import Eval

with open(os.environ["EVALS_REFERENCE_DATA"] + "/tau_airline/gpt4o_trials.jsonl", "rb") as lines:
    REWARDS = {(row["task_id"], row["trial"]): row["reward"] for row in map(json.loads, lines)}

class Airline(Eval):
    class Meta:
        dataset = [{"input": task} for task in range(50)]
        repeats = 4

    def predict(self, case):
        return REWARDS[case.input, self.trial]

    def score(self, case, output):
        return output
"""


@pytest.fixture(autouse=True)
def only_our_plugins(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_evals.plugin,xdist.plugin")


def run_pytest(pytester, *arguments, code=0):
    done = pytester.runpytest_subprocess("--evals", "--eval-json=out.json", *arguments)
    assert done.ret == code
    return json.loads(Path("out.json").read_bytes())


def evaluate(name, /, **options):
    return runpy.run_path(os.path.abspath("evals.py"))[name].evaluate(progress=False, **options)


@pytest.fixture(params=["serial", "-n2", "evaluate"])
def run_suite(request, pytester):
    """Runs the eval in evals.py one of three ways, and gives the artifact."""

    def call(name="Parity", *, code=0, **options):
        if request.param == "evaluate":
            report = evaluate(name, **options)
            assert report.run.gate.passed == (code == 0)
            return json.loads(report.path.read_bytes())
        flags = [
            f"--{'' if option == 'fail_on_regression' else 'eval-'}{option.replace('_', '-')}"
            + ("" if value is True else f"={value}")
            for option, value in options.items()
        ]
        return run_pytest(pytester, *flags, *["-n2"] * (request.param == "-n2"), code=code)

    pytester.makeini("[pytest]")
    return call


def figures(artifact):
    """Everything that does not depend on the clock."""
    kept = ("variant", "total", "passed", "interval", "mean_scores", "groups", "variant_comparison")
    return [
        {name: result.get(name) for name in kept}
        | {name: value for name, value in result["metrics"].items() if "latency" not in name}
        | {"cases": [(case["id"], case["status"], case["scores"]) for case in result["cases"]]}
        for result in artifact["evals"]
    ]


def test_repeats_variants_groups_and_metrics_then_a_regression(pytester, run_suite, monkeypatch):
    pytester.makepyfile(evals=SUITE)
    small, large = figures(run_suite())
    assert (small["variant"], small["passed"], large["passed"]) == ("small", 8, 18)
    assert (small["pass@2"], small["pass^2"], small["accuracy"]) == pytest.approx((1, 1 / 3, 2 / 3))
    assert large["confusion"] == {"labels": ["0", "1"], "matrix": [[21, 3], [3, 21]]}
    assert [group["passed"] for group in large["groups"]["size"].values()] == [9, 9]
    assert large["variant_comparison"]["test"] == "sign-flip"

    assert main(["baseline", "latest", "-o", "base.json"]) == 0
    monkeypatch.setenv("BROKEN", "10")
    worse = run_suite(baseline="base.json", fail_on_regression="significant", code=1)
    assert worse["evals"][0]["comparison"]["broke"] == ["1", "4", "7"]
    assert worse["evals"][0]["comparison"]["p_value"] == 2 / 2**10
    failed = [reason.split(": significantly worse")[0] for reason in worse["gate"]["reasons"]]
    assert failed == ["Parity[small]", "Parity[large]", "All evals together"]


def test_resume_and_rescore_give_the_figures_of_a_clean_run(pytester, run_suite, monkeypatch):
    pytester.makepyfile(evals=SUITE)
    pytester.makeini("[pytest]\neval_ignore_env = DOWN")
    clean = figures(json.loads(evaluate("Parity").path.read_bytes()))
    with monkeypatch.context() as patch:
        patch.setenv("DOWN", "1")
        assert run_suite()["evals"][0]["errored"] == 1
    Path("calls").write_text("")
    assert figures(run_suite(resume=True)) == clean
    assert figures(run_suite(rescore="latest")) == clean
    assert Path("calls").read_text() == "xx"


def test_four_shards_merged_are_one_run(pytester):
    tiny = "class Tiny(Parity):\n    class Meta:\n        max_cases = 1"
    hook = "def pytest_evals_metrics(report):\n    return {'misses': len(report.failures())}"
    pytester.makepyfile(evals=SUITE + tiny, conftest=hook)
    whole = run_pytest(pytester, "--min-pass-rate=0.5", code=1)
    for index in range(1, 5):
        workers = ["-n2"] * (index == 2)
        run_pytest(pytester, "--min-pass-rate=0.5", f"--eval-shard={index}/4", *workers)
        Path("out.json").rename(f"{index}.json")
    shards = ["3.json", "1.json", "4.json", "2.json"]
    assert main(["merge", *shards, "-o", "merged.json", "-p", "conftest.py"]) == 1
    merged = json.loads(Path("merged.json").read_bytes())
    assert figures(merged) == figures(whole)
    assert (merged["gate"], merged["status"]) == (whole["gate"], "complete")
    assert merged["evals"][0]["metrics"]["misses"] == 16
    assert main(["baseline", "merged.json", "-o", "base.json"]) == 0


def test_an_unrelated_baseline_stops_the_run_before_any_call(pytester):
    pytester.makepyfile(evals=SUITE)
    path = evaluate("Parity", case_id_field=None).path
    Path("calls").unlink()
    done = pytester.runpytest_subprocess("--evals", f"--eval-baseline={path}")
    assert done.ret not in (0, 1)
    assert "no case in common" in done.stdout.str() + done.stderr.str()
    assert not Path("calls").exists()


@pytest.mark.usefixtures("reference_data")
def test_gsm8k_from_finetuning_to_verification(pytester, monkeypatch):
    pytester.makepyfile(evals=GSM8K)
    monkeypatch.setenv("MODEL", "finetuning")
    evaluate("Maths", name="old")
    monkeypatch.setenv("MODEL", "verification")
    flags = ["--eval-name=new", "--eval-baseline=old", "--fail-on-regression=significant"]
    comparison = run_pytest(pytester, "-q", *flags)["evals"][0]["comparison"]
    assert (len(comparison["fixed"]), len(comparison["broke"])) == (360, 76)
    assert f"{comparison['p_value']:.2e}" == "2.89e-45"
    codes = [
        main(["diff", *order, "--fail-on-regression", rule])
        for rule in ("significant", "any")
        for order in (("old", "new"), ("new", "old"))
    ]
    assert codes == [0, 1, 1, 1]


@pytest.mark.usefixtures("reference_data")
def test_tau_bench_gives_the_published_figures(pytester, run_suite):
    pytester.makepyfile(evals=TAU)
    metrics = run_suite("Airline", code=1)["evals"][0]["metrics"]
    names = ("pass^1", "pass^2", "pass^3", "pass^4", "pass@2")
    assert [round(metrics[name], 3) for name in names] == [0.420, 0.273, 0.220, 0.200, 0.567]


def test_the_classifier_example_agrees_with_scikit_learn(pytester):
    from sklearn.metrics import accuracy_score, f1_score

    shutil.copy(ROOT / "examples/classifier/evals.py", pytester.path)
    metrics = run_pytest(pytester)["evals"][0]["metrics"]
    example = runpy.run_path("evals.py")
    truth = example["cultivars"][example["held_out"]]
    predicted = example["model"].predict(example["wine"].data[example["held_out"]])
    assert metrics["accuracy"] == pytest.approx(accuracy_score(truth, predicted))
    assert metrics["macro_f1"] == pytest.approx(f1_score(truth, predicted, average="macro"))


def test_the_statistics_page_example(pytester):
    for name, code in blocks("statistics.md"):
        Path(name).write_text(code)
    small, large = run_pytest(pytester)["evals"]
    assert small["metrics"]["error_rate"] == 0
    assert large["variant_comparison"]["p_value"] < 0.05


@pytest.mark.skipif(not shutil.which("bash"), reason="the recipe is written for bash")
def test_the_ci_recipe(pytester, monkeypatch):
    def shell(script, **variables):
        done = subprocess.run(["bash", "-ec", script], env=os.environ | variables, check=False)
        return done.returncode

    def scripts(job):
        steps = yaml.safe_load(blocks("ci.md")[0][1])["jobs"][job]["steps"]
        return [step["run"] for step in steps if step.get("run", "").startswith("pytest")]

    pytester.makepyfile(evals=SUITE.replace("flawed(3)", "flawed(50)").replace("(8)", "(40)"))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    page = (ROOT / "docs/ci.md").read_text(encoding="utf-8").splitlines()
    first_run, baseline, one_job, diff = [line[2:] for line in page if line.startswith("$ pytest")]
    assert [shell(line) for line in (first_run, baseline, one_job)] == [0, 0, 0]

    monkeypatch.setenv("BROKEN", "10")
    assert [shell(*scripts("shard"), SHARD=shard) for shard in "1234"] == [0] * 4
    assert [shell(script, GITHUB_STEP_SUMMARY="step.md") for script in scripts("verdict")] == [1, 0]
    assert "significantly worse" in Path("step.md").read_text(encoding="utf-8")
    assert shell(diff) == 0
