"""The verdict, the exit code, and everything that a run writes."""

import json
import re

import jsonschema
import pytest
from doc_blocks import ROOT

NINE_OF_TEN = """
    class A(Base):
        class Meta:
            target = lambda n: min(n, 8)
"""
SCHEMA = json.loads((ROOT / "pytest_evals" / "run.schema.json").read_text())


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ((), 1),
        (("--min-pass-rate", "0.9"), 0),
        (("--min-pass-rate", "0.91"), 1),
        (("-o", "eval_min_pass_rate=0.9"), 0),
        (("--min-pass-rate", "0", "-k", "nothing"), 1),
    ],
)
def test_exit_code(sandbox, workers, arguments, code):
    sandbox.evals(NINE_OF_TEN)
    assert sandbox.run(*arguments, *workers).code == code
    assert sandbox.artifact()["gate"]["passed"] == (code == 0)


@pytest.mark.parametrize("table", ["tool.pytest.ini_options", "tool.pytest"])
def test_gate_as_a_toml_number(sandbox, table):
    if table == "tool.pytest" and pytest.version_tuple < (9,):
        pytest.skip("pytest 8 does not read this table")
    (sandbox.path / "pytest.ini").unlink()
    sandbox.write("pyproject.toml", f"[{table}]\neval_min_pass_rate = 0.9\n")
    sandbox.evals(NINE_OF_TEN)
    assert sandbox.run().code == 0


def test_each_eval_must_reach_both_bars_on_its_own(sandbox):
    sandbox.evals(f"""{NINE_OF_TEN}
            min_pass_rate = 0.5
    class Perfect(Base): pass
    """)
    assert sandbox.run().code == 0
    assert sandbox.run("--min-pass-rate=0.95").code == 1


@pytest.mark.parametrize(
    ("name", "code", "exit_code"),
    [
        ("test_it.py", "def test_it(): assert False", 1),
        ("test_it.py", "import nothing_of_that_name", 2),
        ("conftest.py", "def pytest_evals_case_finished(): 1 / 0", 3),
        ("conftest.py", "def pytest_evals_run_finished(): 1 / 0", 1),
        ("conftest.py", "FIXTURE\n    if '[3]' in request.node.name: 1 / 0\n    yield", 1),
        ("conftest.py", "FIXTURE\n    yield\n    if '[3]' in request.node.name: 1 / 0", 1),
    ],
    ids=["test", "collection", "case-hook", "run-hook", "setup", "teardown"],
)
def test_gate_hides_no_other_failure(sandbox, workers, name, code, exit_code):
    fixture = "import pytest\n@pytest.fixture(autouse=True)\ndef each(request):"
    sandbox.write(name, code.replace("FIXTURE", fixture))
    sandbox.evals(NINE_OF_TEN)
    assert sandbox.run("--min-pass-rate=0.5", *workers).code == exit_code


def test_pytest_exit_cannot_pass_a_cut_run(sandbox):
    sandbox.evals("""
        class A(Base):
            class Meta:
                target = lambda n: pytest.exit("bye", returncode=0) if n == 5 else n
    """)
    assert sandbox.run().code == 1
    assert sandbox.statuses() == ["passed"] * 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--evals --min-pass-rate 90", "Did you mean 0.9?"),
        ("--evals --min-pass-rate nan", "from 0 to 1"),
        ("--min-pass-rate 0.9", "Add --evals"),
        ("--evals --eval-concurrency many", "whole number"),
        ("--evals --eval-rate-limit 5", "600/min"),
        ("--evals --eval-shard 5/4", "2/4"),
        ("--evals --fail-on-regression any", "--eval-baseline"),
        ("--evals --eval-baseline nowhere", "is not a file"),
        ("--evals --eval-json evals.py", "needs the path of a file to write"),
        ("--evals --eval-json=-", "needs the path of a file to write"),
        ("--evals -n2 --dist each", "every case on every worker"),
    ],
)
def test_usage_errors(sandbox, arguments, message):
    sandbox.evals("class A(Base): pass")
    code, text = sandbox.pytest(*arguments.split())
    assert (code, sandbox.take_calls()) == (4, [])
    assert message in text


def test_path_after_a_flag_cannot_drop_the_ini_files_gate(sandbox):
    sandbox.write("pytest.ini", "[pytest]\neval_min_pass_rate = 0.9")
    sandbox.evals(NINE_OF_TEN)
    assert sandbox.run("--eval-json", "../out/run.json").code == 0
    code, text = sandbox.run("--eval-json", "../out/run.json")
    assert code == 4
    assert "--eval-json=../out/run.json" in text
    for _ in range(2):
        assert sandbox.run("--eval-json", "out/run.json").code == 0


def test_statuses(sandbox, workers):
    sandbox.evals("""
        @pytest.fixture
        def picky(request):
            if "[0]" in request.node.name:
                pytest.skip("by a fixture")
        class A(Base):
            class Meta:
                dataset = numbers(5)
            def predict(self, case, picky):
                if case.id == 1:
                    pytest.skip("by the case")
                return {2: 2, 3: -1}[case.id]
        @pytest.mark.xfail
        class Known(Base):
            class Meta:
                target = lambda n: -1
        @pytest.mark.skipif(True, reason="no key")
        class Off(Base): pass
    """)
    code, text = sandbox.run("--min-pass-rate=0.25", "--junitxml=junit.xml", *workers)
    assert sandbox.statuses() == ["skipped", "undecided", "passed", "failed", "errored"]
    assert sandbox.statuses(1) == ["failed"] * 10
    assert sandbox.statuses(2) == ["skipped"] * 10
    assert sandbox.artifact()["evals"][0]["pass_rate"] == 0.25
    assert "1 failed, 1 passed, 12 skipped, 10 xfailed, 1 error" in text
    assert (code, sandbox.take_calls()) == (1, [])
    # No failing testcase shows why Known missed its gate.
    gate = sandbox.junit().find("testcase[@name='gate']/failure")
    assert "Known: pass rate 0" in gate.text
    assert sandbox.junit().get("tests") == "26"


def test_junit(sandbox, workers):
    sandbox.evals("""
        async def target(n):
            await asyncio.sleep(0.2)
            return {7: -1, 8: None}.get(n, n) + 0
        class A(Base):
            class Meta:
                target = target
    """)
    sandbox.run("--junitxml=junit.xml", "-W", "error", *workers)
    suite = sandbox.junit()
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["10", "1", "1"]
    cases = {case.get("name"): case for case in suite.iter("testcase")}
    assert "below the threshold" in cases["case[7]"].find("failure").get("message")
    assert "TypeError" in cases["case[8]"].find("error").text
    assert "exact=1" in cases["case[0]"].find("system-out").text
    assert all(float(case.get("time")) >= 0.19 for case in cases.values())
    assert suite.find("properties/property[@name='A.pass_rate']").get("value") == "0.8"
    assert suite.find("testcase/properties") is None


def test_hostile_output_in_the_last_case(sandbox, workers):
    sandbox.evals(r"""
        import numpy
        BAD = "\ud83d \0 \x1b[31mred\x1b[0m \ufffe ]]>"
        async def target(n):
            if n == 9:
                import logging; logging.warning(BAD)
            return BAD if n == 9 else numpy.int64(n)
        class A(Base):
            class Meta:
                target = target
                scorers = {"s": lambda o, e: Score(numpy.float64(o == e), BAD)}
    """)
    code, text = sandbox.run("--junitxml=junit.xml", "--show-failures", *workers)
    assert (code, "1 failed, 9 passed" in text) == (1, True)
    assert not re.search("[\0\x1b]", text)
    assert sandbox.junit().get("failures") == "1"
    assert sandbox.cases()["9"]["output"].startswith("\\ud83d \0")


def test_artifact(sandbox, workers):
    sandbox.evals("""
        class A(Base):
            class Meta:
                target = lambda n: float("nan") if n == 9 else n
                scorers = {"s": lambda o, e: o if o != o else 1}
    """)
    sandbox.write(".gitignore", "__pycache__\nout.json")
    sandbox.git("init", "-q")
    sandbox.git("add", ".")
    sandbox.git("commit", "-qm", "Start")
    labels = ["--eval-name=n", "--eval-tag=a", "--eval-tag=b", "--eval-notes=why"]
    text = sandbox.run("--eval-json=out.json", *labels, *workers).text
    run = sandbox.artifact("out.json")
    assert run == sandbox.artifact()
    assert str(sandbox.store.find("n").relative_to(sandbox.path)) in text
    jsonschema.validate(run, SCHEMA)
    assert (run["format"], run["status"]) == (1, "complete")
    assert (run["name"], run["tags"], run["notes"]) == ("n", ["a", "b"], "why")
    assert run["git"] == {"commit": sandbox.git("rev-parse", "HEAD"), "dirty": False}
    assert run["evals"][0]["mean_scores"] == {"s": 1.0}
    assert sandbox.git("status", "--porcelain") == ""
    sandbox.write("pytest.ini", "[pytest]\n# changed")
    sandbox.run()
    assert sandbox.artifact()["git"]["dirty"]


def test_first_failures_are_shown_and_all_on_request(sandbox):
    sandbox.evals("""
        class A(Base):
            class Meta:
                dataset = numbers(30)
                target = lambda n: f"wrong-{n}"
    """)
    assert 0 < sandbox.run().text.count("wrong-") < 10
    assert sandbox.run("--show-failures").text.count("wrong-") == 30


def test_no_process_gives_failed_cases_to_pytests_quadratic_summary(sandbox, workers):
    sandbox.evals(NINE_OF_TEN)
    sandbox.write(
        "conftest.py",
        """
        def pytest_terminal_summary(terminalreporter):
            print(len(terminalreporter.getreports("failed")), file=open("calls.log", "a"))
        """,
    )
    assert "1 failed" in sandbox.run(*workers).text
    assert set(sandbox.take_calls()) == {"0"}


def test_hooks_are_called_once_in_the_controller(sandbox, workers):
    sandbox.evals(NINE_OF_TEN)
    sandbox.write(
        "conftest.py",
        """
        import os, threading
        def log(event):
            assert threading.current_thread() is threading.main_thread()
            assert "PYTEST_XDIST_WORKER" not in os.environ
            print(event, file=open("calls.log", "a"))
        def pytest_evals_score(result, name, value): log(f"{result.id}:{name}={value}")
        def pytest_evals_case_finished(result): log(f"{result.id}:{result.status}")
        def pytest_evals_run_finished(run): log(f"run:{run.gate.passed}:{run.evals[0].total}")
        """,
    )
    sandbox.run(*workers)
    *events, last = sandbox.take_calls()
    assert last == "run:False:10"
    assert len(events) == len(set(events)) == 20
    assert {"9:exact=0.0", "9:failed", "0:passed"} < set(events)


def test_a_run_of_no_cases_cannot_disarm_the_regression_gate(sandbox):
    gate = ("--eval-baseline=latest", "--fail-on-regression=any")
    sandbox.write("test_it.py", "def test_it(): pass")
    sandbox.evals("class A(Base): pass\nclass B(Base): pass")
    assert sandbox.run().code == 0
    assert sandbox.run("-k", "test_it").code == 0
    assert len(sandbox.store.entries()) == 1
    assert sandbox.run("-k", "test_it", *gate).code == 1
    assert sandbox.run("evals.py::B").code == 0
    code, text = sandbox.run(*gate)
    assert (code, "A: there is no whole baseline" in text) == (1, True)


def test_hooks_in_a_subfolder(sandbox, workers):
    sandbox.write("desk/conftest.py", "def pytest_evals_metrics(report): return {'mine': 1}")
    gated = "class A(Base):\n    class Meta: gates = [MetricThreshold('mine', minimum=1)]"
    sandbox.evals(gated, "desk/evals.py")
    assert sandbox.run(*workers).code == 0


@pytest.mark.parametrize("body", ["1 / 0; yield", "yield; 1 / 0"], ids=["setup", "teardown"])
def test_xfail_does_not_hide_a_fixtures_error(sandbox, body):
    sandbox.evals(f"""
        @pytest.fixture(autouse=True)
        def broken(request):
            if "[3]" not in request.node.name:
                yield
                return
            {body}
        @pytest.mark.xfail
        class A(Base): pass
    """)
    assert sandbox.run("--min-pass-rate=0.5").code == 1


def test_no_output_flag_overwrites_a_dataset_or_another_output(sandbox):
    content = "id,input,answer\n1,1,1\n"
    rows = sandbox.write("rows.csv", content)
    sandbox.evals("class A(Base):\n    class Meta: dataset = 'rows.csv'")
    onto_rows = [f"--eval-{kind}=rows.csv" for kind in ("csv", "json", "html", "markdown")]
    for flags in (*onto_rows, "--eval-html=x --eval-csv=x"):
        code, text = sandbox.run(*flags.split())
        assert (code, "would overwrite" in text) == (4, True)
    outputs = [f"--eval-{kind}=out.{kind}" for kind in ("csv", "json", "html", "markdown")]
    assert sandbox.run(*outputs).code == 0
    assert sandbox.python("-m", "pytest_evals", "report", "latest", "--csv=rows.csv").code == 4
    assert rows.read_text() == content
    assert sandbox.run(*outputs, "--eval-timeout=0").code == 4
    assert not list(sandbox.path.glob("out.*"))


@pytest.mark.parametrize("metric", ["latency_p95", "output_tokens", "cost_usd"])
def test_a_gate_on_spending_alone_leaves_the_every_case_rule(sandbox, metric):
    sandbox.evals(f"""
        def target(n):
            record_step(usage=dict(input_tokens=1, output_tokens=1))
            return n if os.path.exists("mended") else -1
        class A(Base):
            class Meta:
                target, price = target, (1, 1)
                gates = [MetricThreshold({metric!r}, maximum=100)]
    """)
    code, text = sandbox.run()
    assert (code, "every case must" in text) == (1, True)
    sandbox.write("mended", "")
    assert sandbox.run().code == 0


def test_a_judge_that_cannot_be_read_meets_no_gate(sandbox, workers):
    sandbox.evals("""
        judge = llm_judge(lambda prompt: "Error 429", rubric="Right?")
        class A(Base):
            class Meta:
                scorers = {"exact": exact_match, "judge": judge}
                threshold = 0.5
    """)
    code, text = sandbox.run(*workers)
    assert (code, "most replies of the judge 'judge' were unreadable" in text) == (1, True)
    assert sandbox.python("-m", "pytest_evals", "baseline", "-o", "base.json").code == 4


@pytest.mark.parametrize("flag", ["--cache-show", "--fixtures", "--collect-only", "--markers"])
def test_a_command_that_runs_nothing_keeps_the_last_runs_files(sandbox, flag):
    sandbox.write("pytest.ini", "[pytest]\naddopts = --evals --eval-json=run.json")
    sandbox.evals("class A(Base): pass")
    sandbox.pytest()
    assert sandbox.pytest(flag).code == 0
    assert sandbox.artifact("run.json")["gate"]["passed"]
