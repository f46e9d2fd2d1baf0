"""The examples in docs/agents.md and docs/mlango.md, and the latter's claims about both tools."""

import json
import re
import subprocess
import sys

import pytest
from agent_projects import run_evals
from doc_blocks import ROOT, blocks
from mock_llm import MockLLM

import pytest_evals.scorers
from pytest_evals import EvalsError

PAGE = (ROOT / "docs" / "mlango.md").read_text(encoding="utf-8")
SCORES = re.findall(r"^\| `(.+?)` \| ([\d.]+) \| ([\d.]+|error) \|", PAGE, re.MULTILINE)

IN_BOTH_TOOLS = """
import json
import mlango.evals, pytest_evals
from mlango.agents import Agent
from mlango.data import Dataset, InMemorySource

class One(Dataset):
    class Meta:
        source = InMemorySource([{"input": "use now"}])

def now() -> str:
    "The time."
    return "noon"

class Hurried(Agent):
    class Meta:
        tools, max_steps = [now], 1

def gives(value):
    return lambda output, expected: value

situations = {
    "low": {"scorers": {"a": gives(0.01)}},
    "rounding": {"scorers": dict.fromkeys("abc", gives(0.7)), "threshold": 0.7},
    "seven": {"scorers": {"a": gives(7)}},
    "steps": {"scorers": {"a": gives(1)}, "target": Hurried},
    "dict": {"scorers": {"a": lambda out, _: out == {"k": 1}}, "target": lambda _: {"k": 1}},
    "raises": {"scorers": {"a": gives(1)}, "target": lambda _: 1 / 0},
    "model": {"dataset": project.Reviews, "target": project.Sentiment, "input_field": "text",
              "expected_field": "label", "scorers": {"a": lambda out, label: out == label}},
}
counts = {}
for name, options in situations.items():
    for tool in (mlango.evals, pytest_evals):
        meta = type("Meta", (), {"dataset": One, "target": str.upper} | options)
        body = {"Meta": meta, "__module__": __name__}
        report = type(tool.Eval)(name.title(), (tool.Eval,), body).evaluate()
        counts.setdefault(name, []).append([report.passed, report.failed, report.errored])
print(json.dumps(counts))
"""


def test_the_examples_for_each_sdk(tmp_path):
    files = dict(blocks("agents.md"))
    with MockLLM() as server:
        outcome = run_evals(tmp_path, files, environment=server.environment)
    assert outcome.code == 0, outcome.output
    assert len(outcome.evals) == len(files) - 1 == 8
    assert outcome.evals["WithOpenAI"]["metrics"]["input_tokens"] == 117 + 217 + 118 + 218


@pytest.fixture(scope="module")
def mlango_project(tmp_path_factory):
    """The page's project with its model trained, and each tool's counts in each situation."""
    folder = tmp_path_factory.mktemp("mlango")
    (folder / "project.py").write_text(dict(blocks("mlango.md"))["project.py"])
    train = "import project\nproject.Sentiment().train()\n"
    (folder / "both.py").write_text(train + IN_BOTH_TOOLS)
    done = subprocess.run([sys.executable, "both.py"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder, json.loads(done.stdout.splitlines()[-1])


@pytest.mark.xdist_group("mlango-project")
def test_an_mlango_model_and_dataset_under_pytest(mlango_project):
    outcome = run_evals(mlango_project[0], dict(blocks("mlango.md")))
    assert (outcome.code, outcome.evals["Accuracy"]["passed"]) == (0, 20), outcome.output


@pytest.mark.xdist_group("mlango-project")
def test_verdicts_differ_from_mlangos_as_listed(mlango_project):
    passed, failed, errored = [1, 0, 0], [0, 1, 0], [0, 0, 1]
    assert mlango_project[1] == {
        "low": [passed, failed],
        "rounding": [failed, passed],
        "seven": [passed, errored],
        "steps": [passed, errored],
        "dict": [failed, passed],
        "raises": [[0, 1, 1], errored],
        "model": [[20, 0, 0], [20, 0, 0]],
    }


def test_every_row_of_scores_is_checked():
    assert len(SCORES) == PAGE.partition("## Verdicts")[0].count("\n| `")


@pytest.mark.parametrize(("call", "theirs", "ours"), SCORES)
def test_scores_differ_from_mlangos_as_listed(call, theirs, ours):
    import mlango.evals.scorers

    def value(scorers):
        return round(float(eval(call, dict(vars(scorers)))), 2)

    assert value(mlango.evals.scorers) == float(theirs)
    if ours == "error":
        with pytest.raises(EvalsError):
            value(pytest_evals.scorers)
    else:
        assert value(pytest_evals.scorers) == float(ours)
