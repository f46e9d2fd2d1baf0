"""A provider that serves nothing stops the run, and what a user sees while a run is stuck."""

import os

import pytest

from pytest_evals.engine import stopping
from pytest_evals.engine.events import CallRefused, CaseStarted

DOWN = """
    class Refused(Exception):
        retry_after = 0.01
        def __init__(self, status, text):
            super().__init__(text)
            self.status_code = status
    def call(n):
        called(n)
        if not Path("mended").exists():
            raise Refused({status}, {text!r})
        return n
    async def fine(n): return n
    class A(Base):
        class Meta:
            dataset, concurrency = numbers(300), {concurrency}
            {where}
    class B(A): pass
"""
WHERE = {
    "target": "target = call",
    "scorer": "target, scorers = fine, {'judge': lambda output, expected: call(output) >= 0}",
}


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize(
    ("where", "status", "text"),
    [("target", 401, "no"), ("target", 429, "insufficient_quota"), ("scorer", 401, "no")],
)
def test_a_refused_key_or_quota_stops_the_run(sandbox, workers, concurrency, where, status, text):
    code = DOWN.format(status=status, text=text, concurrency=concurrency, where=WHERE[where])
    sandbox.evals(code)
    code, text = sandbox.run("--min-pass-rate=0", *workers)
    assert (code, f"a {where}'s key or quota was refused 10 times" in text) == (1, True)
    assert 10 <= len(sandbox.take_calls()) <= 24
    sandbox.write("mended", "")
    assert sandbox.run("--eval-resume").code == 0


@pytest.mark.parametrize("where", WHERE)
def test_an_outage_stops_the_run(sandbox, workers, where):
    sandbox.write(
        "conftest.py", "from pytest_evals.engine import stopping as s; s._OUTAGE_SECONDS = 1"
    )
    sandbox.evals(DOWN.format(status=503, text="busy", concurrency=4, where=WHERE[where]))
    code, text = sandbox.run("--min-pass-rate=0", *workers)
    assert (code, f"no call of a {where} got through" in text) == (1, True)
    assert len(set(sandbox.take_calls())) < 50
    sandbox.write("mended", "")
    assert sandbox.run("--eval-resume").code == 0


def test_evaluate_stops_too(sandbox):
    sandbox.evals(DOWN.format(status=401, text="no", concurrency=1, where=WHERE["target"]))
    code, text = sandbox.python("-c", "import evals; evals.A.evaluate().check(0)")
    assert (code, "refused 10 times" in text, len(sandbox.take_calls())) == (1, True, 10)


def test_refusals_between_answers_stop_nothing(sandbox):
    where = "target = lambda n: call(n) if n % 10 else n"
    sandbox.evals(DOWN.format(status=401, text="no", concurrency=1, where=where))
    sandbox.run()
    assert sandbox.artifact()["status"] == "complete"


class WatchedProvider:
    """An outage policy, with a clock that the test sets."""

    def __init__(self, monkeypatch):
        self.now, self.policy = 0, stopping.Outage(stopping.StopState())
        monkeypatch.setattr(stopping.time, "monotonic", lambda: self.now)

    def is_stopped_by(self, case_id, *times, wait=1.0):
        orders = []
        for self.now in times:
            orders.append(self.policy.watch(CallRefused("A", case_id, "target", False, wait)))
        return any(orders)


def test_a_slow_agent_that_is_being_served_is_no_outage(monkeypatch):
    provider = WatchedProvider(monkeypatch)
    provider.policy.watch(CaseStarted("A", "served"))
    assert not provider.is_stopped_by("refused", *range(1, 131))
    assert provider.is_stopped_by("served", 131)


def test_a_pause_between_refusals_is_no_outage_unless_the_provider_asked_for_it(monkeypatch):
    assert not WatchedProvider(monkeypatch).is_stopped_by("slow", 0, 122, 244)
    assert WatchedProvider(monkeypatch).is_stopped_by("waits", 0, 122, wait=121)


@pytest.mark.parametrize("command", ["-m pytest --evals", "-m pytest --evals -n2"])
def test_the_progress_line_names_a_hung_case(sandbox, command):
    sandbox.evals("""
        async def target(n):
            await asyncio.to_thread(until, lambda: n != 7 or Path("go").exists())
            return n
        class A(Base):
            class Meta:
                target = target
    """)
    process = sandbox.start(*command.split())
    line = next(line for line in process.stdout if "has run for" in line)
    assert "1 in flight, A::case[7] has run for 0:" in line
    sandbox.write("go", "")
    assert sandbox.wait(process).code == 0


def test_hooks_do_not_wait_behind_a_slow_case(sandbox, workers):
    sandbox.evals("""
        async def target(n):
            print("said", n)
            await asyncio.to_thread(until, lambda: n or len(calls()) == 199)
            return -1
        class A(Base):
            class Meta:
                dataset, target = numbers(200), target
    """)
    sandbox.write(
        "conftest.py",
        """
        import threading
        def pytest_evals_case_finished(result):
            assert threading.current_thread() is threading.main_thread()
            assert f"said {result.id}" in result.captured
            print("heard of", result.id)
            print(result.id, file=open("calls.log", "a"))
        """,
    )
    code, text = sandbox.run("--min-pass-rate=0", *workers)
    calls = sandbox.take_calls()
    assert (code, len(calls), calls[-1], text.count("heard of")) == (0, 200, "0", 200)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("options", ["", "concurrency = 4"])
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_forked_child_ends_where_it_leaves_the_target(sandbox, kind, options):
    sandbox.evals(f"""
        {kind} target(n):
            if child := os.fork():
                called(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            elif n == 0:
                sys.exit(7)
            elif n == 1:
                raise ValueError
            return n
        class A(Base):
            class Meta:
                dataset, target = numbers(3), target
                {options}
    """)
    code, text = sandbox.run()
    assert (code, text.count("= 3 passed"), sorted(sandbox.take_calls())) == (0, 1, [*"017"])


def test_a_concurrent_run_leaves_the_garbage_collector_alone(sandbox):
    sandbox.evals("class A(Base):\n    class Meta: concurrency = 4")
    code = """
import gc, evals
gc.freeze()
before = gc.get_freeze_count()
evals.A.evaluate()
assert before * 0.9 < gc.get_freeze_count() <= before
"""
    assert sandbox.python("-c", code).code == 0


def test_a_run_leaves_no_idle_threads(sandbox):
    sandbox.evals("class A(Base):\n    class Meta: concurrency = 4")
    code = """
import evals, threading
evals.A.evaluate()
evals.until(lambda: "evals-call" not in {thread.name for thread in threading.enumerate()})
"""
    assert sandbox.python("-c", code).code == 0
