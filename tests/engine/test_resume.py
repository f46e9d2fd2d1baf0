"""Which run a resume continues, what it reuses, and what it keeps for the next one."""

import json
import os
from datetime import datetime, timedelta
from pathlib import Path

import pytest

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")

FLAKY = """
    def target(n):
        called(n)
        assert n != 1 or Path("go").exists()
        return n
    def judge(output, expected):
        called(f"judge{output}")
        assert output != 2 or Path("go").exists()
        return output != 3
    def paid(output, expected):
        called(f"paid{output}")
        return True
    class A(Base):
        class Meta:
            dataset, target, scorers = "rows.csv", target, {"paid": paid, "judge": judge}
        def cases(self):
            return [{name: int(cell) for name, cell in case.items()} for case in super().cases()]
"""


@pytest.fixture
def flaky(sandbox):
    sandbox.evals(FLAKY)
    sandbox.write("rows.csv", "id,input,answer\n" + "".join(f"{n},{n},{n}\n" for n in range(5)))
    sandbox.write("prompt.txt", "Be brief.")
    sandbox.git("init", "-q")
    sandbox.git("add", ".")
    sandbox.git("commit", "-qm", "Start")
    sandbox.run()
    sandbox.take_calls()
    sandbox.write("go", "")
    return sandbox


def test_resume_redoes_only_what_errored_or_changed(flaky, workers):
    rows = flaky.path / "rows.csv"
    rows.write_text(rows.read_text().replace("4,4,4", "4,9,9"))
    flaky.run("--eval-resume", *workers)
    assert sorted(flaky.take_calls()) == ["1", "9", "judge1", "judge2", "judge9", "paid1", "paid9"]
    assert flaky.statuses() == ["passed", "passed", "passed", "failed", "passed"]
    assert flaky.cases()["2"]["scores"] == {"paid": 1, "judge": 1}


def test_narrowed_resume_keeps_the_rest_for_later(flaky):
    assert flaky.run("--eval-resume", "evals.py::A::case[1]").code == 0
    flaky.run("--eval-resume")
    assert flaky.take_calls() == ["1", "paid1", "judge1", "judge2"]


@posix_only
def test_finished_trials_of_an_unfinished_case_are_kept(sandbox):
    sandbox.evals("""
        class A(Base):
            class Meta:
                dataset, repeats = numbers(1), 4
            def predict(self, case):
                if echo(self.trial) == 3 and not Path("go").exists():
                    os.kill(os.getpid(), 9)
                return case.input
    """)
    sandbox.run()
    sandbox.write("go", "")
    assert sandbox.run("--eval-resume").code == 0
    assert sandbox.take_calls() == [*"01233"]


def test_resume_after_a_rescore(flaky):
    flaky.run("--eval-rescore=latest")
    flaky.take_calls()
    flaky.run("--eval-resume")
    assert flaky.take_calls() == ["1", "paid1", "judge1"]
    assert "Nothing to resume" in flaky.run("--eval-resume").text


@pytest.mark.parametrize("changed", [("large", "cold"), ("small", "hot")])
def test_resume_notices_another_constant_or_argument(sandbox, changed):
    declare = """
        import functools
        MODEL = %r
        def ask(n, mood): return 1 // n and MODEL
        class A(Base):
            class Meta:
                target = functools.partial(ask, mood=%r)
    """
    sandbox.evals(declare % ("small", "cold"))
    sandbox.run()
    sandbox.evals(declare % changed)
    code, text = sandbox.run("--eval-resume")
    assert (code, "has changed since" in text) == (4, True)


TWO_EVALS = """
    class A(Base):
        class Meta:
            dataset = numbers(3)
        def predict(self, case):
            called(f"{type(self).__name__}{case.input}")
            assert case.input == 0 or Path("go").exists()
            return case.input
    class B(A): pass
"""


def test_a_killed_rescore_of_a_file_is_resumed_with_that_file(sandbox):
    sandbox.evals("""
        def judge(output, expected):
            return echo(output) < 2 or not Path("die").exists() or os._exit(9)
        class A(Base):
            class Meta:
                dataset, target, scorers = numbers(4), int, {"judge": judge}
    """)
    sandbox.run("--eval-dir=elsewhere", "--eval-json=ci.json")
    die = sandbox.write("die", "")
    sandbox.run("--eval-rescore=ci.json")
    die.unlink()
    sandbox.take_calls()
    code, text = sandbox.run("--eval-resume")
    assert (code, "with --eval-rescore" in text) == (4, True)
    assert sandbox.run("--eval-resume", "--eval-rescore=ci.json").code == 0
    assert sandbox.take_calls() == ["2", "3"]


@pytest.mark.parametrize("mishap", ["1 / 0", "os._exit(9)"])
def test_resuming_a_rescore_finishes_its_scoring_and_calls_no_target(sandbox, workers, mishap):
    sandbox.evals("class A(Base):\n    class Meta: dataset = numbers(3)")
    sandbox.run()
    sandbox.evals(f"""
        def judge(output, expected):
            called(f"judge{{output}}")
            return output < 2 or Path("go").exists() or {mishap}
        class A(Base):
            class Meta:
                dataset, target, scorers = numbers(3), lambda n: echo(-1), {{"judge": judge}}
    """)
    sandbox.run("--eval-rescore=latest")
    sandbox.take_calls()
    sandbox.write("go", "")
    assert sandbox.run("--eval-resume", *workers).code == 0
    assert sandbox.take_calls() == ["judge2"]
    assert [case["output"] for case in sandbox.cases().values()] == [0, 1, 2]


@pytest.mark.parametrize(
    "target", ["Bot('%s')", "bot", "Bot(model=os.environ['MODEL'])", "lambda n: MODEL[0 // n]"]
)
def test_resume_notices_a_target_that_is_made_differently(sandbox, target):
    for model, flags in (("large", ()), ("small", ("--eval-resume",))):
        sandbox.env["MODEL"] = model
        sandbox.evals(f"""
            class Bot:
                def __init__(self, size=None, model=None): self.model = model
                def __call__(self, n): return 1 // n
            bot = Bot({model!r})
            MODEL = os.environ["MODEL"]
            class A(Base):
                class Meta:
                    target = {target.replace("%s", model)}
        """)
        code, text = sandbox.run(*flags)
    assert (code, "has changed since" in text) == (4, True)


def test_a_cut_off_run_is_finished_and_not_filled_from_an_older_one(sandbox):
    sandbox.evals("""
        class A(Base):
            class Meta:
                dataset = numbers(3)
                target = lambda n: echo(n) and Path("die").exists() and os._exit(9) or 1 // n
    """)
    sandbox.run()
    die = sandbox.write("die", "")
    sandbox.run("-k", "not case[0]")
    die.unlink()
    sandbox.take_calls()
    sandbox.run("-k", "not case[0]", "--eval-resume")
    assert sandbox.take_calls() == ["1", "2"]


@pytest.mark.parametrize(
    ("narrowed", "calls"),
    [
        (["evals.py::A"], "B1 B2"),
        (["evals.py::A::case[1]"], "A2 B1 B2"),
        (["evals.py::B", "evals.py::A::case[1]"], "A2"),
    ],
)
def test_narrowed_resumes_pay_for_no_case_twice(sandbox, narrowed, calls):
    sandbox.evals(TWO_EVALS)
    sandbox.run()
    sandbox.write("go", "")
    for argument in narrowed:
        assert sandbox.run("--eval-resume", argument).code == 0
    sandbox.take_calls()
    assert sandbox.run("--eval-resume").code == 0
    assert sandbox.take_calls() == calls.split()
    code, text = sandbox.run("--eval-resume")
    assert (code, "Nothing to resume" in text, "--eval-resume-from" in text) == (4, True, False)


def test_only_the_latest_run_is_drawn_on(sandbox):
    sandbox.evals(TWO_EVALS)
    sandbox.run("evals.py::A")
    sandbox.run("evals.py::B")
    sandbox.write("go", "")
    sandbox.take_calls()
    assert sandbox.run("--eval-resume").code == 0
    assert sandbox.take_calls() == ["A0", "A1", "A2", "B1", "B2"]


def test_an_eval_that_was_run_since_is_not_kept_from_the_older_run(sandbox):
    sandbox.evals(TWO_EVALS)
    sandbox.run()
    sandbox.write("go", "")
    sandbox.run("evals.py::B")
    sandbox.run("--eval-resume", "evals.py::A")
    assert "Nothing to resume" in sandbox.run("--eval-resume", "evals.py::B").text


def test_a_newer_complete_run_leaves_nothing_to_resume(flaky, workers):
    older = flaky.artifact()["uuid"]
    assert flaky.run().code == 1
    flaky.take_calls()
    code, text = flaky.run("--eval-resume", *workers)
    assert (code, flaky.take_calls()) == (4, [])
    assert "Nothing to resume" in text
    assert f"--eval-resume-from: {older[:8]}" in text
    flaky.run(f"--eval-resume-from={older[:8]}", *workers)
    assert sorted(flaky.take_calls()) == ["1", "judge1", "judge2", "paid1"]
    assert flaky.artifact()["resumed_from"] == older


def test_a_damaged_latest_run_is_not_resumed_past(flaky):
    flaky.run()
    for file in flaky.store.find("latest").parent.iterdir():
        file.write_text("{")
    code, text = flaky.run("--eval-resume")
    assert (code, "damaged" in text) == (4, True)


@posix_only
@pytest.mark.parametrize("how", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "killed"])
def test_a_resume_that_dies_while_it_copies_loses_nothing(sandbox, how):
    sandbox.evals("""
        class A(Base):
            class Meta:
                dataset = numbers(300)
                target = lambda n: n if echo(n) < 297 or Path("go").exists() else 1 // 0
    """)
    sandbox.run()
    first = sandbox.artifact()["uuid"]
    sandbox.write("go", "")
    sandbox.take_calls()
    limited = f"""if True:
        import resource, signal, sys, pytest
        sys.dont_write_bytecode = True
        signal.signal(signal.SIGXFSZ, signal.{how})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        sys.exit(pytest.main(["--evals", "--eval-resume"]))
    """
    assert sandbox.python("-c", limited).code not in (0, 1)
    assert sandbox.artifact()["uuid"] == first
    assert sandbox.run("--eval-resume").code == 0
    assert sandbox.take_calls() == ["297", "298", "299"]
    sandbox.store.prune(2)
    assert len(os.listdir(sandbox.path / ".evals/runs")) == 2


def test_the_latest_run_is_the_newer_one_after_the_clock_steps_back(flaky):
    folder = flaky.store.find("latest").parent
    stamp, _, uuid = folder.name.partition("-")
    ahead = datetime.strptime(stamp, "%Y%m%dT%H%M%S%f") + timedelta(hours=1)
    folder.rename(folder.with_name(f"{ahead:%Y%m%dT%H%M%S%f}-{uuid}"))
    flaky.run("--eval-name=newer")
    assert flaky.artifact()["name"] == "newer"
    assert "Nothing to resume" in flaky.run("--eval-resume").text


def test_force_scores_stored_outputs_again_and_runs_the_rest(flaky, workers):
    flaky.evals(FLAKY.replace("output != 3", "output != 44"))
    code, text = flaky.run("--eval-resume", *workers)
    assert (code, "changed since: evals.py" in text) == (4, True)
    code, text = flaky.run("--eval-force-resume", *workers)
    scored = [f"{scorer}{n}" for scorer in ("judge", "paid") for n in range(5)]
    assert (code, sorted(flaky.take_calls())) == (0, ["1", *scored])
    assert "Resumed by force: it holds outputs from before a change to evals.py." in text
    assert flaky.artifact()["resumed_despite"] == ["evals.py"]


@pytest.mark.parametrize("repeats", ["--eval-repeats=1", "--eval-repeats=2"])
def test_what_follows_from_a_forced_run_has_no_old_score_and_is_no_baseline(flaky, repeats):
    (flaky.path / "go").unlink()
    flaky.run(repeats)
    flaky.write("go", "")
    flaky.evals(FLAKY.replace("output != 3", "output != 44"))
    flaky.run("--eval-force-resume", "evals.py::A::case[1]", repeats)
    flaky.take_calls()
    for flag in ("--eval-resume", "--eval-rescore=latest"):
        code, text = flaky.run(flag, repeats)
        assert (code, "Resumed by force" in text) == (0, True)
        assert not any(map(str.isdigit, flaky.take_calls()))
        code, text = flaky.python("-m", "pytest_evals", "baseline", "latest", "-o", "base.json")
        assert (code, "--eval-force-resume" in text) == (4, True)


def test_force_with_no_change_is_a_plain_resume(flaky):
    flaky.run("--eval-force-resume")
    assert sorted(flaky.take_calls()) == ["1", "judge1", "judge2", "paid1"]
    assert flaky.python("-m", "pytest_evals", "baseline", "latest", "-o", "base.json").code == 0


def test_a_run_with_no_record_of_what_it_read_needs_force(flaky):
    old = flaky.artifact()
    del old["inputs"]
    flaky.store.find("latest").write_text(json.dumps(old))
    code, text = flaky.run("--eval-resume")
    assert (code, "no record of what it read" in text) == (4, True)
    flaky.run("--eval-force-resume")
    assert [call for call in flaky.take_calls() if call.isdigit()] == ["1"]


@pytest.mark.parametrize(("flags", "is_killed"), [("-n0", False), ("-n2", False), ("-n0", True)])
def test_a_run_with_a_module_clash_is_never_reused(sandbox, flags, is_killed):
    for folder in "ab":
        sandbox.write(f"{folder}/src/agent.py", "run = int")
        code = f"""
            @pytest.fixture(autouse=True)
            def path(monkeypatch): monkeypatch.syspath_prepend(os.path.abspath("{folder}/src"))
            class A(Base):
                def predict(self, case): import agent; return agent.run(case.input)
        """
        sandbox.evals(code, f"{folder}/evals/evals.py")
    if is_killed:
        sandbox.write("test_last.py", "def test_kills(): import os; os._exit(9)")
    assert ("two modules are named" in sandbox.run(flags).text) != is_killed
    for flag in ("--eval-resume", "--eval-force-resume", "--eval-rescore=latest"):
        code, text = sandbox.run(flag)
        assert (code, "may come from the wrong code" in text) == (4, True)


def test_an_output_that_was_journalled_before_its_scores_is_only_scored(sandbox):
    sandbox.evals("class A(Base):\n    class Meta: dataset = numbers(2)")
    sandbox.run()
    run, artifact = sandbox.artifact(), sandbox.store.find("latest")
    cases, run["evals"][0]["cases"] = run["evals"][0]["cases"], []
    waiting = {"status": "errored", "errored_in": "scorer", "scores": {}}
    lines = [run, *({"spare": case | waiting} for case in cases)]
    for file in artifact.parent.iterdir():
        file.unlink()
    artifact.with_name("journal.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in lines))
    sandbox.take_calls()
    assert (sandbox.run("--eval-resume").code, sandbox.take_calls()) == (0, [])


def test_durations_are_read_once_for_all_evals(sandbox):
    classes = (f"class A{n}(Base):\n    class Meta: concurrency = 2\n" for n in range(5))
    sandbox.evals("".join(classes))
    sandbox.run()
    artifact = sandbox.store.find("latest")
    hook = f"""
        import sys
        def count(event, arguments):
            if event == "open" and str(arguments[0]) == {str(artifact)!r}:
                with open("reads", "a") as log:
                    log.write("x")
        sys.addaudithook(count)
    """
    sandbox.write("conftest.py", hook)
    assert sandbox.run().code == 0
    assert Path(sandbox.path, "reads").read_text() == "x"


@pytest.mark.parametrize("repeats", ["--eval-repeats=1", "--eval-repeats=2"])
def test_an_output_that_a_rescore_refused_is_not_work_left(sandbox, repeats):
    code = "import decimal\nclass A(Base):\n    class Meta: target = lambda n: decimal.Decimal(n)"
    sandbox.evals(code)
    sandbox.run(repeats)
    sandbox.evals(f"{code}  # Changed, so that the target cannot be called in its place.")
    assert sandbox.run("--eval-rescore=latest", repeats).code == 1
    assert "Nothing to resume" in sandbox.run("--eval-resume", repeats).text


def test_a_journal_is_read_without_the_early_outputs_of_finished_cases(sandbox):
    sandbox.evals("""
        class A(Base):
            class Meta: scorers = {"judge": lambda output, expected: output < 3 or os._exit(9)}
    """)
    sandbox.run()
    (result,) = sandbox.store.load("latest").evals
    assert [case.id for case in result.cases] == ["0", "1", "2"]
    assert [record.id for record in result.unfinished] == ["3"]
