"""Each plugin is really installed, and loaded as a user's pytest would load it."""

import pytest
from sandbox import once_each

TOGETHER = """
    async def target(n):
        called(n)
        await asyncio.to_thread(until, lambda: len(calls()) >= 10)
        return min(n, 8)
    class A(Base):
        class Meta:
            target = target
            min_pass_rate = 0.9
"""


def load(sandbox, plugin):
    sandbox.env["PYTEST_ADDOPTS"] += f" -p {plugin}"


@pytest.mark.parametrize("mode", ["strict", "auto"])
def test_pytest_asyncio(sandbox, workers, mode):
    load(sandbox, "asyncio")
    sandbox.evals(f"""{TOGETHER}
    import pytest_asyncio
    @pytest_asyncio.fixture
    async def zero():
        yield 0
    class B(Base):
        async def predict(self, case, zero):
            return case.input + zero
    """)
    sandbox.write("test_it.py", "import pytest\n@pytest.mark.asyncio\nasync def test_it(): pass")
    code, text = sandbox.run(f"--asyncio-mode={mode}", *workers)
    assert (code, "1 failed, 20 passed" in text) == (0, True)


def test_anyio(sandbox, workers):
    load(sandbox, "anyio")
    sandbox.evals(
        f"""{TOGETHER}
    import anyio, anyio.to_thread
    pytestmark = pytest.mark.anyio
    async def test_it(): await anyio.sleep(0)
    together = threading.Barrier(50, timeout=30)
    async def threads(n):
        await anyio.to_thread.run_sync(together.wait)
        return n
    class B(Base):
        class Meta:
            dataset, target, concurrency = numbers(100), threads, 100
    """,
        "test_it.py",
    )
    code, text = sandbox.run(*workers)
    assert (code, "1 failed, 110 passed" in text) == (0, True)


def test_pytest_cov(sandbox, workers):
    load(sandbox, "pytest_cov")
    sandbox.write("agent.py", "async def run(n):\n    return min(n, 8)\ndef unused():\n    pass")
    sandbox.evals("""
        import agent
        class A(Base):
            class Meta:
                target, min_pass_rate = agent.run, 0.9
    """)
    assert sandbox.run("--cov=agent", "--cov-fail-under=75", *workers).code == 0
    assert sandbox.run("--cov=agent", "--cov-fail-under=76", *workers).code == 1


@pytest.mark.parametrize("kind", ["async", ""], ids=["async", "sync"])
def test_pytest_timeout_limits_the_case_not_the_wait(sandbox, workers, kind):
    load(sandbox, "timeout")
    sleep = "await asyncio.sleep" if kind else "time.sleep"
    sandbox.evals(
        f"""
        {kind} def target(n):
            {sleep}(999 if n == 3 else 0)
            return n
        class A(Base):
            class Meta:
                dataset, target = numbers(5), target
                rate_limit = "40/min" if "{kind}" else None
    """.replace("         def", "        def")
    )
    assert sandbox.run("--timeout=1", *workers).code == 1
    assert sandbox.statuses() == ["passed"] * 3 + ["errored", "passed"]


def test_pytest_randomly(sandbox, workers):
    load(sandbox, "randomly")
    sandbox.evals(TOGETHER + "    class B(A): pass")
    code, text = sandbox.run("-v", "--randomly-seed=1", *workers)
    assert code == 0
    shown = [text.index(f"A::case[{n}]") for n in range(10)]
    assert shown != sorted(shown)
    assert list(sandbox.cases()) == once_each(10)
    assert sorted(sandbox.take_calls()) == sorted(once_each(10) * 2)


@pytest.mark.parametrize("fixture", ["", ", tmp_path"])
@pytest.mark.parametrize("mark", ["", "@pytest.mark.flaky(reruns=3)"], ids=["flag", "mark"])
def test_rerunfailures_never_rolls_a_case_again(sandbox, workers, fixture, mark):
    load(sandbox, "rerunfailures")
    sandbox.evals(f"""
        {mark}
        class A(Base):
            async def predict(self, case{fixture}):
                n = echo(case.input)
                if n == 9:
                    raise ValueError("down")
                return -1 if n == 2 and calls().count("2") == 1 else n
    """)
    flaky_test = """
        import os, pytest
        @pytest.mark.flaky(reruns=1)
        def test_second_time():
            assert os.path.exists("tried") or os.mkdir("tried")
    """
    sandbox.write("test_it.py", flaky_test)
    flags = ["--min-pass-rate=0.9", "--junitxml=junit.xml", *([] if mark else ["--reruns=2"])]
    code, text = sandbox.run(*flags, *workers)
    assert (code, "9 passed" in text, "1 rerun" in text) == (1, True, True)
    assert sorted(sandbox.take_calls()) == once_each(10)
    assert sandbox.statuses() == ["passed", "passed", "failed", *["passed"] * 6, "errored"]
    assert (sandbox.junit().get("failures"), sandbox.junit().get("errors")) == ("1", "1")


def test_all_at_once(sandbox):
    del sandbox.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"], sandbox.env["PYTEST_ADDOPTS"]
    sandbox.evals(TOGETHER)
    assert sandbox.run("--cov=.", "--timeout=60", "--reruns=1", "-n2").code == 0


def test_cases_run_on_the_loop_of_their_async_fixtures(sandbox, workers):
    load(sandbox, "asyncio")
    sandbox.evals("""
        import pytest_asyncio
        @pytest_asyncio.fixture(scope="session", loop_scope="session")
        async def wide():
            yield asyncio.get_running_loop()
        @pytest_asyncio.fixture
        async def narrow():
            yield asyncio.get_running_loop()
        class Wide(Base):
            async def predict(self, case, wide):
                called(case.id)
                await asyncio.to_thread(until, lambda: len(calls()) == 10)
                return case.input if wide is asyncio.get_running_loop() else None
        class Narrow(Base):
            async def predict(self, case, narrow):
                await asyncio.sleep(0)
                return case.input if narrow is asyncio.get_running_loop() else None
    """)
    assert sandbox.run(*workers).code == 0


def test_pytest_timeout_limits_each_trial(sandbox):
    load(sandbox, "timeout")
    sandbox.evals("""
        class A(Base):
            class Meta:
                dataset, target, repeats = numbers(1), lambda n: time.sleep(999), 2
    """)
    assert sandbox.run("--timeout=0.5").code == 1
    assert [trial["status"] for trial in sandbox.cases()["0"]["trials"]] == ["errored"] * 2


def test_shuffled_variants_run_one_after_another(sandbox):
    load(sandbox, "randomly")
    sandbox.evals("""
        class A(Base):
            class Meta:
                variants = {"a": None, "b": None}
            async def predict(self, case):
                called(self.variant)
                return case.input
    """)
    assert sandbox.run("--randomly-seed=1").code == 0
    assert sandbox.take_calls() == ["a"] * 10 + ["b"] * 10


@pytest.mark.parametrize(
    ("plugin", "decorator"),
    [
        ("asyncio", 'pytest_asyncio.fixture(scope="session", loop_scope="session")'),
        ("anyio", 'pytest.fixture(scope="session")'),
    ],
)
def test_every_eval_that_shares_an_async_fixture_gets_its_loop(sandbox, plugin, decorator):
    load(sandbox, plugin)
    sandbox.evals(f"""
        import pytest_asyncio
        @pytest.fixture(scope="session")
        def anyio_backend(): return "asyncio"
        @{decorator}
        async def loop({"anyio_backend" * (plugin == "anyio")}):
            yield asyncio.get_running_loop()
        class A(Base):
            async def predict(self, case, loop):
                assert loop is asyncio.get_running_loop()
                return case.input
        class B(A): pass
        class C(A):
            async def predict(self, case, loop, tmp_path):
                return await super().predict(case, loop)
    """)
    code, text = sandbox.run()
    assert (code, "30 passed" in text) == (0, True)


def test_an_error_that_stopped_its_eval_is_not_rerun_into_a_skip(sandbox):
    load(sandbox, "rerunfailures")
    sandbox.evals("""
        class A(Base):
            class Meta:
                fail_fast, target = True, lambda n: 1 / echo(n)
    """)
    code, text = sandbox.run("--reruns=1")
    assert (code, "1 error" in text.splitlines()[-1], sandbox.take_calls()) == (1, True, ["0"])


def test_the_anyio_mark_is_enough_for_an_async_fixture(sandbox):
    load(sandbox, "anyio")
    sandbox.evals("""
        @pytest.fixture
        def anyio_backend(): return "asyncio"
        @pytest.fixture
        async def loop():
            yield asyncio.get_running_loop()
        @pytest.mark.anyio
        class A(Base):
            async def predict(self, case, loop):
                return case.input if loop is asyncio.get_running_loop() else -1
    """)
    assert sandbox.run().code == 0


def test_pytest_timeout_leaves_out_a_serial_evals_wait_to_retry(sandbox):
    load(sandbox, "timeout")
    sandbox.evals("""
        class Busy(Exception):
            status_code, retry_after = 429, 2
        def target(n):
            called(n)
            assert threading.current_thread() is threading.main_thread()
            if calls().count(str(n)) == 1:
                raise Busy
            time.sleep(60 * n)
            return n
        class A(Base):
            class Meta:
                dataset, target = numbers(2), target
    """)
    sandbox.run("--timeout=1.5")
    assert (sandbox.statuses(), sandbox.take_calls()) == (["passed", "errored"], [*"0011"])
