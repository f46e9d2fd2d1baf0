"""The README, the tutorial, the reference and the support example, run as they are written."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from doc_blocks import ROOT, blocks
from mock_llm import MockLLM

from pytest_evals import plugin
from pytest_evals.declare.options import Options

PROGRAMS = {"pytest": ["-m", "pytest"], "pytest-evals": ["-m", "pytest_evals"], "python": []}


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def copy_example(sandbox):
    shutil.copytree(ROOT / "examples" / "support", sandbox.path / "examples" / "support")


def test_readme_shows_the_examples_real_output(sandbox):
    copy_example(sandbox)
    ((name, code),) = blocks("README.md")
    sandbox.write(name, code)
    command, shown = re.search(r"\$ (pytest --evals .*)\n((?s:.*?))```", page("README.md")).groups()
    outcome = sandbox.pytest(*command.split()[1:])
    assert outcome.code == 0
    for line in shown.splitlines():
        assert line == "..." or line in outcome.text


def test_tutorial(sandbox):
    ran = 0
    for kind, body in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page("docs/tutorial.md")):
        if kind != "console":
            name, _, code = body.partition("\n")
            sandbox.write(name.removeprefix("# "), code)
        for command, code in re.findall(r"(?m)^\$ (.*?) +# exit (\d)$", body):
            program, *arguments = shlex.split(command)
            assert sandbox.python(*PROGRAMS[program], *arguments).code == int(code), command
            ran += 1
    assert ran == page("docs/tutorial.md").count("\n$ ")


def test_reference(sandbox):
    for name, code in blocks("reference.md"):
        sandbox.write(name, code)
    assert sandbox.run().code == 0
    assert sandbox.artifact()["evals"][0]["metrics"]["longest_output"] == 3
    for name in (*Options.__struct_fields__, *plugin._FLAGS, *plugin._SWITCHES):
        assert f"`{name}" in page("docs/reference.md")


@pytest.mark.parametrize(
    "path", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda path: path.name
)
def test_links_lead_somewhere(path):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", path.read_text(encoding="utf-8"))
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        file = path.parent / target if target else path
        assert file.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", file.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_support_example_against_a_server(sandbox):
    copy_example(sandbox)
    with MockLLM() as server:
        sandbox.env["SUPPORT_BASE_URL"] = server.url.removesuffix("/v1") + "/v1"
        sandbox.run()
    grounded, judged = sandbox.artifact()["evals"]
    assert (grounded["errored"], judged["errored"], judged["total"]) == (0, 0, 30)
    assert [step["type"] for step in grounded["cases"][0]["trace"]] == ["tool", "model"]
    assert judged["metrics"]["judge_input_tokens"] > 0


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(sandbox, tmp_path, source):
    copy = tmp_path / "source"
    shutil.copytree(ROOT / "pytest_evals", copy / "pytest_evals")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--wheel", copy], check=True)
        (requirement,) = (copy / "dist").iterdir()
    else:
        for command in ("init -q", "add .", "commit -qm Release"):
            sandbox.git("-C", str(copy), *command.split())
        requirement = f"git+{copy.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    tools = tmp_path / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
    subprocess.run([tools / "pip", "install", "-q", requirement], check=True)
    copy_example(sandbox)
    environment = {k: v for k, v in sandbox.env.items() if not k.startswith("PYTEST_")}
    for command in (
        "pytest --evals --min-pass-rate 0.8 -n2 --eval-html=r.html",
        "pytest-evals list",
    ):
        program, *arguments = command.split()
        subprocess.run([tools / program, *arguments], cwd=sandbox.path, env=environment, check=True)
    assert sandbox.statuses().count("passed") == 26
