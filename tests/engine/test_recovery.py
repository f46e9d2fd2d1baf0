"""No paid result is lost: signals, crashes, disks and rescoring."""

import os
import signal
import time

import pytest
from sandbox import once_each

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")

# Until the file "go" exists, every other case of 20 hangs, the first among them.
HALF_HANG = """
    def target(n):
        called(n)
        if n % 4 < 2 and not Path("go").exists():
            time.sleep(999)
        return n
    class A(Base):
        class Meta:
            dataset, target, concurrency = numbers(20), target, 20
"""
FINISHING = sorted(str(n) for n in range(20) if n % 4 >= 2)


def send(process, name, *, to_group):
    (os.killpg if to_group else os.kill)(process.pid, getattr(signal, name))


@posix_only
@pytest.mark.parametrize("to_group", [True, False], ids=["group", "process"])
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_signal_loses_nothing_and_resume_does_the_rest(sandbox, workers, name, to_group):
    sandbox.evals(HALF_HANG)
    sandbox.write("out.json", '{"gate": {"passed": true}}')
    process = sandbox.start("-m", "pytest", "--evals", "--eval-json=out.json", *workers)
    sandbox.wait_for_results(10)
    send(process, name, to_group=to_group)
    assert sandbox.wait(process).code == (-signal.SIGKILL if name == "SIGKILL" else 2)
    run = sandbox.store.load("latest")
    assert (run.status, run.gate.passed) == ("incomplete", False)
    assert sorted(case.id for case in run.evals[0].cases) == FINISHING
    if name == "SIGKILL":
        assert not (sandbox.path / "out.json").exists()
    else:
        assert sandbox.artifact("out.json")["status"] == "incomplete"
    sandbox.take_calls()
    sandbox.write("go", "")
    assert sandbox.run("--eval-resume", *workers).code == 0
    assert sorted(sandbox.take_calls() + FINISHING) == once_each(20)
    assert sorted(i for i, case in sandbox.cases().items() if case.get("reused")) == FINISHING
    assert "Nothing to resume" in sandbox.run("--eval-resume", *workers).text


@posix_only
@pytest.mark.parametrize(
    "command",
    [
        "-m pytest --evals",
        "-m pytest --evals -n1",
        "-c __import__('evals').A.evaluate()",
        "-c __import__('asyncio').run(__import__('evals').A.aevaluate())",
    ],
)
def test_ctrl_c_does_not_wait_for_a_serial_sync_call(sandbox, command):
    sandbox.evals("""
        class A(Base):
            class Meta:
                dataset = numbers(20)
                target = lambda n: time.sleep(999) if echo(n) == 10 else n
    """)
    process = sandbox.start(*command.split())
    sandbox.wait_for_results(10)
    time.sleep(0.2)
    send(process, "SIGINT", to_group=False)
    assert sandbox.wait(process).code != 0
    assert sandbox.statuses() == ["passed"] * 10
    assert sandbox.artifact()["status"] == "incomplete"
    assert len(sandbox.take_calls()) <= 11


@posix_only
@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("-m pytest --evals", "SIGTERM"),
        ("-m pytest --evals", "SIGINT"),
        ("-m pytest --evals -n1", "SIGTERM"),
        ("-m pytest --evals -n1", "SIGINT"),
        ("-c __import__('evals').A.evaluate()", "SIGINT"),
    ],
)
@pytest.mark.parametrize("to_group", [False, True])
def test_a_bare_except_does_not_swallow_a_signal(sandbox, command, name, to_group):
    sandbox.evals("""
        def stubborn(n):
            try:
                if echo(n) == 3:
                    time.sleep(999)
            except:
                pass
            return n
        class A(Base):
            class Meta:
                target = stubborn
    """)
    process = sandbox.start(*command.split())
    sandbox.wait_for_results(3)
    while "3" not in sandbox.take_calls():
        time.sleep(0.01)
    send(process, name, to_group=to_group)
    assert sandbox.wait(process).code == (2 if "pytest" in command else -signal.SIGINT)
    assert (sandbox.statuses(), sandbox.take_calls()) == (["passed"] * 3, [])
    assert sandbox.artifact()["status"] == "incomplete"


@posix_only
def test_half_written_record_and_a_second_kill(sandbox):
    sandbox.evals(HALF_HANG)
    for arguments in ((), ("--eval-resume",)):
        process = sandbox.start("-m", "pytest", "--evals", *arguments)
        sandbox.wait_for_results(10)
        assert "still in progress" in sandbox.run("--eval-resume").text
        send(process, "SIGKILL", to_group=True)
        sandbox.wait(process)
        journal = sandbox.store.find("latest")
        journal.write_bytes(journal.read_bytes()[:-20])
        run = sandbox.store.load("latest")
        assert run.evals[0].total == 9
        assert any("half-written" in reason for reason in run.gate.reasons)
    sandbox.take_calls()
    sandbox.write("go", "")
    assert sandbox.run("--eval-resume").code == 0
    assert len(sandbox.take_calls()) <= 11


@pytest.mark.parametrize(
    ("concurrency", "dist"), [(1, "load"), (8, "load"), (8, "loadfile"), (8, "worksteal")]
)
def test_only_the_case_that_kills_its_worker_is_errored(sandbox, concurrency, dist):
    sandbox.evals(f"""
        def target(n):
            called(n)
            time.sleep({{0: 1.0, 8: 0.1}}.get(n, 0.02))
            if n == 8:
                os._exit(1)
            return n
        class A(Base):
            class Meta:
                dataset, target, concurrency = numbers(30), target, {concurrency}
    """)
    code, text = sandbox.run("-n2", f"--dist={dist}", "--min-pass-rate=0.9", "--junitxml=junit.xml")
    assert sandbox.statuses() == ["passed"] * 8 + ["errored"] + ["passed"] * 21
    assert sandbox.cases()["8"]["input"] == 8
    assert (code, "29 passed, 1 error" in text) == (0, True)
    assert [sandbox.junit().get(count) for count in ("tests", "errors")] == ["30", "1"]
    assert len(sandbox.take_calls()) <= 30 + concurrency


def test_a_crash_keeps_the_finished_trials_of_its_case(sandbox):
    sandbox.evals("""
        class A(Base):
            class Meta:
                dataset, repeats = numbers(1), 3
            def predict(self, case):
                called(self.trial)
                if self.trial == 2 and not Path("mended").exists():
                    os._exit(1)
                return case.input
    """)
    assert sandbox.run("-n2").code == 1
    trials = sandbox.cases()["0"]["trials"]
    assert [trial["status"] for trial in trials] == ["passed", "passed", "errored"]
    sandbox.take_calls()
    sandbox.write("mended", "")
    assert (sandbox.run("--eval-resume").code, sandbox.take_calls()) == (0, ["2"])


def test_after_a_crash_each_case_has_its_own_time_and_is_announced_once(sandbox):
    hook = "def pytest_evals_case_finished(result): print(result.id, file=open('calls.log', 'a'))"
    sandbox.write("conftest.py", hook)
    sandbox.evals("""
        async def target(n):
            await asyncio.sleep(0.05 if n == 2 else 0.8)
            if n == 0 and not Path("once").exists():
                Path("once").mkdir()
                os._exit(1)
            return n
        class A(Base):
            class Meta:
                dataset, target = numbers(12), target
    """)
    assert sandbox.run("-n2", "-p", "timeout", "--timeout=3").code == 0
    assert sorted(map(int, sandbox.take_calls())) == list(range(12))


def test_crash_without_restarts_never_passes(sandbox):
    sandbox.evals("""
        class A(Base):
            class Meta:
                target = lambda n: os._exit(0) if n == 5 else n
    """)
    assert sandbox.run("-n1", "--max-worker-restart=0", "--min-pass-rate=0.1").code == 1
    assert sandbox.statuses() == ["passed"] * 5 + ["errored"]


@posix_only
def test_full_disk_stops_the_spending_and_damages_nothing(sandbox, workers):
    sandbox.evals("""
        def target(n):
            time.sleep(0.02)
            return f"{echo(n)}{' ' * 2000}"
        class A(Base):
            class Meta:
                dataset, target = numbers(100), target
    """)
    sandbox.run("-k", "1")
    earlier = sandbox.store.find("latest")
    content = earlier.read_bytes()
    sandbox.take_calls()

    def fill_the_disk():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    sandbox.env["PYTHONDONTWRITEBYTECODE"] = "1"
    code, text = sandbox.run(*workers, preexec_fn=fill_the_disk)
    assert code in (1, 2)
    assert "Cannot store results" in text
    assert "Traceback" not in text
    assert len(sandbox.take_calls()) < 30
    kept = sandbox.store.load("latest").evals[0].total
    assert kept > 5
    assert earlier.read_bytes() == content
    assert sandbox.run("--eval-resume").code == 0
    assert len(sandbox.take_calls()) == 100 - kept


def test_store_that_cannot_be_written_costs_no_call(sandbox, workers):
    sandbox.evals("class A(Base): pass")
    # Permissions would not stop root.
    code, text = sandbox.run("--eval-dir=pytest.ini/store", *workers)
    assert (code, sandbox.take_calls()) == (4, [])
    assert "Cannot store runs" in text


def test_two_runs_at_once(sandbox):
    sandbox.evals("""
        def target(n):
            called(os.getpid())
            until(lambda: len(set(calls())) == 2)
            return n
        class A(Base):
            class Meta:
                target = target
    """)
    processes = [sandbox.start("-m", "pytest", "--evals", f"--eval-name={n}") for n in "ab"]
    assert [sandbox.wait(process).code for process in processes] == [0, 0]
    assert [sandbox.store.load(name).evals[0].passed for name in "ab"] == [10, 10]


def test_rescore(sandbox, workers):
    sandbox.env["SOME_TOKEN"] = "dummy-0123456789abcdef"
    declare = """
        def target(n):
            called(n)
            special = {1: "x" * 2**21, 2: os.environ["SOME_TOKEN"], 3: {"k": [1, 2]}}
            return special[n] if n in special else AgentRun(n // n, tools_used=["find"])
        class A(Base):
            class Meta:
                dataset, target = numbers(%d), target
            def score(self, case, output):
                return %s
    """
    sandbox.evals(declare % (5, "False"))
    sandbox.run("--eval-name=paid")
    sandbox.take_calls()
    sandbox.evals(declare % (6, "output == {'k': [1, 2]} or output.tools_used == ['find']"))
    sandbox.run("--eval-rescore=paid", *workers)
    assert sandbox.take_calls() == []
    assert sandbox.statuses() == ["errored"] * 3 + ["passed", "passed", "errored"]
    errors = [case["error"] for case in sandbox.cases().values()]
    for index, word in ((0, "ZeroDivision"), (1, "was cut"), (2, "was masked"), (5, "no output")):
        assert word in errors[index]
    assert sandbox.store.load("paid").evals[0].passed == 0


def test_rescore_keeps_every_trial_and_every_skip(sandbox):
    sandbox.evals("""
        @pytest.fixture
        def picky(request):
            if "[0]" in request.node.name:
                pytest.skip("by a fixture")
        class A(Base):
            def predict(self, case, picky):
                return case.input + self.trial
    """)
    sandbox.run("--eval-repeats=2")
    code, text = sandbox.run("--eval-rescore=latest")
    assert (code, "Add --eval-repeats 2" in text) == (4, True)
    assert sandbox.run("--eval-rescore=latest", "--eval-repeats=2").code == 1
    assert sandbox.statuses() == ["skipped"] + ["failed"] * 9


def test_a_killed_run_leaves_no_earlier_junit_file(sandbox):
    sandbox.evals("class A(Base): pass")
    assert sandbox.run("--junitxml=junit.xml").code == 0
    sandbox.evals("class A(Base):\n    class Meta: target = os._exit")
    sandbox.run("--junitxml=junit.xml")
    assert not (sandbox.path / "junit.xml").exists()
