"""Overlap is proved by cases that can only finish together, never by a clock."""

import os
import re
import socket
import subprocess
import sys
from itertools import pairwise

import pytest
from sandbox import once_each

TARGETS = {
    "async": """
        async def target(n):
            return await asyncio.to_thread(body, n)
    """,
    "sync": """
        def target(n):
            return body(n)
    """,
}


def with_body(sandbox, kind, body, options=""):
    sandbox.evals(f"""{body}{TARGETS[kind]}
        class A(Base):
            class Meta:
                target = target
                {options}
    """)


def peak(calls):
    level = most = 0
    for call in calls:
        level += {"+": 1, "-": -1}[call[0]]
        most = max(most, level)
    return most


@pytest.mark.parametrize("kind", TARGETS)
def test_exactly_as_many_in_flight_as_asked(sandbox, workers, kind):
    body = """
        def body(n):
            called(f"+{n}")
            until(lambda: len(calls()) >= 7)
            time.sleep(0.02)
            called(f"-{n}")
            return n
    """
    with_body(sandbox, kind, body, "dataset = numbers(40); concurrency = 2")
    assert sandbox.run("--eval-concurrency=7", *workers).code == 0
    calls = sandbox.take_calls()
    assert peak(calls) == 7
    assert sorted(call[1:] for call in calls if call[0] == "+") == once_each(40)


def test_one_slow_case_idles_no_other(sandbox, workers):
    body = """
        def body(n):
            if n == 0:
                until(lambda: len(calls()) == 199)
            return echo(n)
    """
    with_body(sandbox, "async", body, "dataset = numbers(200); concurrency = 4")
    assert sandbox.run(*workers).code == 0


def test_defaults_and_the_hint(sandbox):
    sandbox.evals("""
        def on_main_thread(n):
            time.sleep(0.15)
            return n if threading.current_thread() is threading.main_thread() else None
        class Sync(Base):
            class Meta:
                target = on_main_thread
        async def waits(n): return n
        class Async(Base):
            class Meta:
                target = waits
    """)
    code, text = sandbox.run()
    assert code == 0
    assert re.search(r"Sync ran one case at a time and mostly waited.* to about 0\.\d s", text)
    assert sandbox.artifact()["evals"][1]["concurrency"] == 16


def test_sync_scorers_overlap_and_stay_off_the_loop(sandbox):
    sandbox.evals("""
        together = threading.Barrier(10, timeout=30)
        async def target(n): return n
        class A(Base):
            class Meta:
                target = target
                scorers = {"judge": lambda output, expected: together.wait() >= 0}
    """)
    assert sandbox.run().code == 0


def test_every_interface_stores_the_same_results(sandbox):
    body = """
        def body(n):
            time.sleep(n * 7 % 5 / 200)
            record_step("look", arguments={"n": n})
            return n + (n % 3 == 0) + 0 // (n % 11)
    """
    with_body(sandbox, "async", body, "dataset = numbers(60); group_by = 'answer'")

    def stored():
        run = sandbox.artifact()
        cases = [case | {"duration": 0, "latency": 0} for case in run["evals"][0]["cases"]]
        return run["gate"], run["evals"][0]["mean_scores"], cases

    sandbox.run("--eval-concurrency=1")
    serial = stored()
    for arguments in ((), ("-n2",), ("-n2", "--dist=loadfile"), ("-n2", "--dist=worksteal")):
        sandbox.run(*arguments)
        assert stored() == serial
    sandbox.python("-c", "import evals; evals.A.evaluate()")
    assert stored() == serial


@pytest.mark.parametrize("dist", ["load", "loadscope", "loadgroup", "worksteal"])
def test_each_call_is_made_once_beside_ordinary_tests(sandbox, dist):
    with_body(sandbox, "async", "\n        body = echo", "dataset = numbers(60)")
    tests = "import pytest\n@pytest.mark.parametrize('n', range(25))\ndef test_it(n): pass"
    sandbox.write("a_test.py", tests)
    sandbox.write("z_test.py", tests)
    code, text = sandbox.run("-n3", f"--dist={dist}")
    assert (code, "110 passed" in text) == (0, True)
    assert sorted(sandbox.take_calls()) == once_each(60)
    assert ("may move cases between workers" in text) == (dist == "worksteal")


def test_cases_marked_to_be_skipped_are_never_called(sandbox, workers):
    with_body(sandbox, "async", "\n        body = echo")
    sandbox.write(
        "conftest.py",
        """
        import pytest
        def pytest_collection_modifyitems(items):
            items[0].add_marker(pytest.mark.skip)
            items[4].add_marker(pytest.mark.skipif(True, reason="no"))
            items[5].add_marker(pytest.mark.skipif(False, reason="yes"))
            items[6].add_marker(pytest.mark.xfail(run=False))
        """,
    )
    assert sandbox.run(*workers).code == 0
    assert sorted(sandbox.take_calls()) == list("1235789")


@pytest.mark.parametrize(
    ("arguments", "options"), [(["-x"], ""), ([], "fail_fast = True")], ids=["x", "fail_fast"]
)
def test_nothing_new_starts_after_a_stop(sandbox, workers, arguments, options):
    body = """
        def body(n):
            called(n)
            until(lambda: len(calls()) >= 4)
            if n == 3:
                raise ValueError
            time.sleep(1)
            return n
    """
    with_body(sandbox, "async", body, f"dataset = numbers(50); concurrency = 4; {options}")
    assert sandbox.run(*arguments, "--min-pass-rate=0", *workers).code in (1, 2)
    calls = sorted(sandbox.take_calls())
    # Under -x, another worker goes on with its own item until the failure is reported.
    assert calls == once_each(4) or (workers and arguments and len(calls) == 5)
    assert sorted(sandbox.cases()) == calls
    assert sandbox.artifact()["status"] == "incomplete"


def test_wide_fixtures_are_live_while_cases_overlap(sandbox, workers):
    sandbox.evals("""
        @pytest.fixture(scope="module")
        def server():
            state = {"up": True}
            yield state
            state["up"] = False
        @pytest.fixture(autouse=True)
        def each():
            raise AssertionError("left out")
        class A(Base):
            class Meta:
                autouse = False
            @pytest.fixture(scope="class")
            def offset(self, request):
                return len(request.cls.__name__)
            async def predict(self, case, server):
                called(case.id)
                await asyncio.to_thread(until, lambda: len(calls()) == 10)
                return case.input + 1 if server["up"] else None
            def score(self, case, output, offset):
                return output - offset == case.answer
    """)
    assert sandbox.run(*workers).code == 0


def test_function_scoped_fixtures_mean_one_at_a_time(sandbox, workers):
    sandbox.evals("""
        class A(Base):
            def __init__(self):
                self.made = True
            @pytest.fixture(autouse=True)
            def fresh(self, request, monkeypatch):
                monkeypatch.setenv("CURRENT", request.node.name)
                self.name = request.node.name
            async def predict(self, case):
                await asyncio.sleep(0.01)
                assert self.made and os.environ["CURRENT"] == self.name == f"case[{case.id}]"
                return case.input
        class B(Base):
            def predict(self, case, tmp_path, capsys, request):
                assert not list(tmp_path.iterdir())
                (tmp_path / "file").touch()
                print(case.input)
                return capsys.readouterr().out
    """)
    code, text = sandbox.run(*workers)
    assert code == 0
    assert len(re.findall(r"one case at a time.*'fresh'.*Meta\.autouse", text)) == 1


def test_unknown_fixture(sandbox):
    sandbox.evals("class A(Base):\n    def predict(self, case, nope): ...")
    code, text = sandbox.run("--min-pass-rate=0")
    assert code == 1
    assert "fixture 'nope' not found" in text


@pytest.mark.parametrize("kind", TARGETS)
def test_output_stays_with_its_case(sandbox, workers, kind):
    body = """
        import logging
        def body(n):
            for _ in range(20):
                print(f"out-{n}")
                print(f"err-{n}", file=sys.stderr)
                logging.warning(f"log-{n}")
                time.sleep(0.001 * n)
            return -1
    """
    with_body(sandbox, kind, body, "concurrency = 10")
    text = sandbox.run("--show-failures", *workers).text
    for case_id, case in sandbox.cases().items():
        lines = re.findall(r"(?:out|err|log)-\d", case["captured"])
        assert sorted(lines) == sorted([f"{s}-{case_id}" for s in ("out", "err", "log")] * 20)
    assert "out-" not in text.partition("= evals =")[0]
    assert "log-9" in text


def test_pdb_stops_in_the_target(sandbox):
    body = """
        def body(n):
            clue = n * 111
            return echo(n) // (n - 2)
    """
    with_body(sandbox, "async", body, "threshold = 0")
    text = sandbox.run("--pdb", typed="p clue\nquit\n").text
    assert "222" in text
    assert sandbox.take_calls() == ["0", "1", "2"]


HANGS = {
    "sync": ("def", "time.sleep(wait)"),
    "async": ("async def", "await asyncio.sleep(wait)"),
    "thread": ("async def", "await asyncio.to_thread(time.sleep, wait)"),
    "own-pool": ("def", "ThreadPoolExecutor().submit(time.sleep, wait).result()"),
    "deaf": ("async def", "while wait: await ignore_cancelling()"),
    "blocked-loop": ("async def", "time.sleep(wait)"),
}


@pytest.mark.parametrize("hang", HANGS)
def test_timeout_errors_one_case_and_the_process_exits(sandbox, workers, hang):
    sandbox.evals(f"""
        from concurrent.futures import ThreadPoolExecutor
        async def ignore_cancelling():
            try:
                await asyncio.sleep(999)
            except asyncio.CancelledError:
                pass
        {HANGS[hang][0]} target(n):
            record_step("before")
            wait = 999 if n == 3 else 0
            {HANGS[hang][1]}
            return n
        class A(Base):
            class Meta:
                target = target
                concurrency = 1
    """)
    assert sandbox.run("--eval-timeout=1", "--min-pass-rate=0.9", *workers).code == 0
    hung = sandbox.cases()["3"]
    assert "timed out after 1 s" in hung["error"]
    assert hung["trace"] == [{"type": "tool", "name": "before"}]


def test_timeout_in_a_scorer_keeps_the_output(sandbox):
    sandbox.evals("""
        class A(Base):
            class Meta:
                dataset = numbers(1)
                timeout = 0.5
                scorers = {"exact": exact_match, "hung": lambda o, e: time.sleep(999)}
    """)
    sandbox.run()
    case = sandbox.cases()["0"]
    assert (case["status"], case["output"], case["scores"]) == ("errored", 0, {"exact": 1})


@pytest.mark.parametrize("concurrency", [1, 8])
def test_rate_limit_holds_across_workers(sandbox, workers, concurrency):
    body = """
        def body(n):
            called(time.time())
            return n
    """
    with_body(sandbox, "sync", body, f"dataset = numbers(20); concurrency = {concurrency}")
    assert sandbox.run("--eval-rate-limit=1200/min", *workers).code == 0
    starts = sorted(map(float, sandbox.take_calls()))
    assert starts[-1] - starts[0] > 0.8


REFUSAL = """
        class Refused(Exception):
            def __init__(self, status=429, text="slow down", wait="0.05"):
                super().__init__(text)
                self.status_code, self.headers = status, {"retry-after": wait}
"""


@pytest.mark.parametrize("concurrency", [1, 4])
def test_what_is_retried(sandbox, concurrency):
    body = f"""{REFUSAL}
        def body(n):
            called(n)
            if n == 0 and calls().count("0") == 1: raise Refused(wait="1")
            if n == 1: raise Refused()
            if n == 2: raise Refused(text="insufficient_quota")
            if n == 3: raise Refused(401)
            return n
        def judge(output, expected):
            called(f"judge{{output}}")
            if calls().count("judge4") == 1 and output == 4: raise Refused(529)
            return True
    """
    options = f"dataset = numbers(5); concurrency = {concurrency}; scorers = {{'j': judge}}"
    with_body(sandbox, "sync", body, options)
    sandbox.run("--eval-timeout=0.9" if concurrency > 1 else "-q")
    assert sandbox.statuses() == ["passed", "errored", "errored", "errored", "passed"]
    calls = sandbox.take_calls()
    assert [calls.count(name) for name in [*"01234", "judge4"]] == [2, 6, 1, 1, 1, 2]
    assert sandbox.cases()["0"]["duration"] < 0.9


def test_concurrency_falls_to_what_the_provider_takes_and_recovers(sandbox):
    sandbox.evals(f"""{REFUSAL}
        busy = served = 0
        async def target(n):
            global busy, served
            if busy >= 3 and served < 150:
                raise Refused()
            busy += 1
            called(busy)
            await asyncio.sleep(0.02)
            busy, served = busy - 1, served + 1
            return n
        class A(Base):
            class Meta:
                dataset = numbers(800)
                target = target
                concurrency = 64
    """)
    assert sandbox.run().code == 0
    assert max(map(int, sandbox.take_calls())) == 64


def test_longest_cases_start_first_the_second_time(sandbox):
    sandbox.evals("""
        async def target(n):
            await asyncio.sleep(0.5 if echo(n) in (17, 18) else 0.01)
            return n
        class A(Base):
            class Meta:
                dataset = numbers(20)
                target = target
                concurrency = 3
    """)
    sandbox.run()
    assert all(a < b for a, b in pairwise(map(int, sandbox.take_calls())))
    sandbox.run()
    assert {"17", "18"} < set(sandbox.take_calls()[:3])
    assert list(sandbox.cases()) == [str(n) for n in range(20)]


STALLED = """
        def body(n):
            if n == 0:
                until(Path("go").exists)
            return n
"""
COMMANDS = {
    "pytest": ["-m", "pytest", "--evals"],
    "xdist": ["-m", "pytest", "--evals", "-n2"],
    "evaluate": ["-c", "import evals; evals.A.evaluate()"],
}


@pytest.mark.parametrize("command", COMMANDS)
def test_plain_progress_does_not_stall(sandbox, command):
    with_body(sandbox, "async", STALLED)
    process = sandbox.start(*COMMANDS[command])
    line = next(line for line in process.stdout if "9/10 done" in line)
    assert re.fullmatch(r"evals: 9/10 done, 100% passed, 1 in flight, about \S+ left\n", line)
    sandbox.write("go", "")
    assert sandbox.wait(process).code == 0


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("command", ["pytest", "evaluate"])
def test_live_progress_on_a_terminal(sandbox, command):
    with_body(sandbox, "async", STALLED)
    sandbox.env |= {"CI": "", "TERM": "xterm"}
    screen, terminal = os.openpty()
    process = sandbox.start(*COMMANDS[command], stdout=terminal)
    os.close(terminal)
    shown = b""
    while shown.count(b"9/10 done") < 2:
        shown += os.read(screen, 4096)
    assert b"\n" not in shown.partition(b"9/10 done")[2]
    sandbox.write("go", "")
    assert sandbox.wait(process).code == 0
    os.close(screen)


def test_remote_worker_in_another_directory(sandbox, tmp_path):
    body = """
        def body(n):
            called(n)
            until(lambda: len(calls()) >= 10)
            record_step(note="x" * 300_000)
            return n
    """
    with_body(sandbox, "async", body)
    remote = tmp_path / "remote"
    remote.mkdir()
    for name in ("evals.py", "pytest.ini"):
        (sandbox.path / name).rename(remote / name)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    server = sandbox.start("-u", "-m", "execnet.script.socketserver", address, cwd=tmp_path)
    next(line for line in server.stdout if "Accept loop" in line)
    assert sandbox.run("-d", f"--tx=socket={address}//chdir={remote}").code == 0
    assert sandbox.statuses() == ["passed"] * 10
    assert sorted((remote / "calls.log").read_text().split()) == once_each(10)
    assert not (remote / ".evals").exists()


def test_evaluate_imports_neither_pytest_nor_asyncio(tmp_path):
    code = """
import sys
from pytest_evals import Eval, exact_match
class A(Eval):
    class Meta:
        dataset, target, expected_field = [{"input": "a"}], str.lower, "input"
        scorers = {"exact": exact_match}
print(A.evaluate().passed, {"pytest", "asyncio", "tabulate", "jinja2"} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed == "1 set()\n"


def test_a_busy_loop_times_out_only_the_call_that_is_too_slow(sandbox):
    sandbox.evals("""
        async def target(n):
            time.sleep(1.3 if echo(n) == 9 else 0.3)
            return n
        class A(Base):
            class Meta:
                target, timeout, scorers = target, 1, {"mine": lambda output, expected: True}
    """)
    sandbox.run()
    assert sandbox.statuses() == ["passed"] * 9 + ["errored"]
    assert sorted(sandbox.take_calls()) == once_each(10)


def test_cases_queued_behind_a_blocked_loop_still_run(sandbox):
    sandbox.evals("""
        async def target(n):
            time.sleep(999 if echo(n) == 0 else 0)
            return n
        class A(Base):
            class Meta:
                target, timeout = target, 0.5
    """)
    sandbox.run()
    assert sandbox.statuses() == ["errored"] + ["passed"] * 9
    assert sorted(sandbox.take_calls()) == once_each(10)


def test_fail_fast_gives_up_on_a_hung_case(sandbox):
    sandbox.write(
        "conftest.py", "from pytest_evals.engine import scheduler as c; c._PATIENCE_SECONDS = 1"
    )
    sandbox.evals("""
        async def target(n):
            await asyncio.sleep({0: 0.1, 3: 999}.get(n, 0))
            return n * n // n
        class A(Base):
            class Meta:
                target, fail_fast = target, True
    """)
    assert sandbox.run("--min-pass-rate=0.5").code == 1
    assert set("0123456789") - set(sandbox.cases()) == {"3"}
