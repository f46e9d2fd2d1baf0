"""`Meta.environment`: made afresh for each try, and torn down whatever happens."""

import signal
import time
from collections import Counter

import pytest

SYNC = """
    def shop(case):
        called(f"up-{case.id}")
        yield {"id": case.id, "sold": []}
        called(f"down-{case.id}")
"""
ASYNC = SYNC.replace("def shop", "async def shop")
both_kinds = pytest.mark.parametrize("shop", [SYNC, ASYNC], ids=["sync", "async"])
REFUSAL = """
    class Busy(Exception):
        status_code = 429
        class response:
            headers = {"retry-after-ms": "1"}
"""


def ups_and_downs(calls):
    return tuple(
        Counter(call.partition("-")[2] for call in calls if call.startswith(word))
        for word in ("up-", "down-")
    )


def once(count, times=1):
    return Counter(dict.fromkeys(map(str, range(count)), times))


def test_every_form_of_environment(sandbox, workers):
    sandbox.evals("""
        from contextlib import asynccontextmanager, contextmanager
        def generator(case):
            yield [case.id]
            called("down")
        async def async_generator(case):
            yield [case.id]
            called("down")
        class Manager:
            def __init__(self, row): self.row = row
            def __enter__(self): return [self.row.id]
            def __exit__(self, *error): called("down")
        async def returns_manager(case): return Manager(case)
        async def returns_value(case): return [case.id]
        FORMS = [
            generator, async_generator, contextmanager(generator), Manager, returns_manager,
            asynccontextmanager(async_generator), lambda case: async_generator(case),
            returns_value, lambda case: [case.id],
        ]
        def sync_target(n, env):
            env.append("used")
            return n
        async def async_target(n, *, env): return sync_target(n, env)
        for at, form in enumerate(FORMS):
            for name, (target, limit) in {
                "serial": (sync_target, 1), "threads": (sync_target, 4), "loop": (async_target, 4)
            }.items():
                meta = type("Meta", (), dict(
                    environment=form, target=target, concurrency=limit, max_cases=2, repeats=2,
                    scorers={"state": lambda expected, env: env == [expected, "used"]},
                ))
                globals()[f"E{at}{name}"] = type(f"E{at}{name}", (Base,), {"Meta": meta})
    """)
    assert sandbox.run(*workers).code == 0
    assert [result["passed"] for result in sandbox.artifact()["evals"]] == [2] * 27
    assert len(sandbox.take_calls()) == 7 * 3 * 2 * 2


@both_kinds
def test_trials_overlap_and_set_up_is_no_latency(sandbox, shop):
    sandbox.evals(f"""{shop}
    def slow(case):
        called("arrived")
        until(lambda: calls().count("arrived") == 10)
        time.sleep(0.5)
        return shop(case)
    class A(Base):
        class Meta:
            environment, concurrency = slow, 10
    """)
    assert sandbox.run().code == 0
    assert all(case["duration"] - case["latency"] >= 0.5 for case in sandbox.cases().values())


@pytest.mark.parametrize("limit", [1, 8])
def test_sqlite_stays_on_one_thread(sandbox, workers, limit):
    sandbox.evals(f"""
        import sqlite3
        from contextlib import closing
        def database():
            with closing(sqlite3.connect(":memory:")) as db:
                db.execute("create table said (text)")
                yield db
        def rows(env):
            time.sleep(0.02)
            return len(env.execute("select * from said").fetchall())
        def agent(messages, env):
            env.execute("insert into said values (?)", [messages[-1]["content"]])
            return "ok"
        class A(Base):
            class Meta:
                environment, target, concurrency = database, agent, {limit}
                user = lambda messages, env: "more" if rows(env) < 3 else None
                scorers = {{
                    "other": lambda output: time.sleep(0.03) or True,
                    **dict.fromkeys("abc", lambda env: rows(env) == 3),
                }}
        class B(Base):
            class Meta:
                environment, concurrency = database, {limit}
            def predict(self, case):
                return agent([{{"content": "hi"}}], self.env)
            def score(self, case, output):
                return rows(self.env) == 1
    """)
    assert sandbox.run(*workers).code == 0
    assert sandbox.statuses(0) + sandbox.statuses(1) == ["passed"] * 20


def test_sqlite_on_another_thread_names_the_fix(sandbox):
    sandbox.evals("""
        import sqlite3
        async def agent(n, env): env.execute("select 1")
        class A(Base):
            class Meta:
                environment, target = lambda: sqlite3.connect(":memory:"), agent
    """)
    assert "check_same_thread=False" in sandbox.run().text


def test_async_scorers_that_take_env_run_one_at_a_time(sandbox):
    sandbox.evals("""
        async def alone(env):
            env.append("in")
            await asyncio.sleep(0.02)
            return env.pop() and env == []
        class A(Base):
            class Meta:
                environment, concurrency, scorers = list, 4, dict.fromkeys("abc", alone)
        class B(A):
            def score(self, case, output): return super().score(case, output)
    """)
    assert sandbox.run().code == 0


def test_context_variables_and_task_groups(sandbox):
    sandbox.evals("""
        import anyio, contextvars
        current = contextvars.ContextVar("current", default=None)
        def sync(case):
            assert current.get() is None
            token = current.set(case.id)
            record_step("seed")
            yield
            current.reset(token)
        async def with_group(case):
            async with anyio.create_task_group():
                for _ in sync(case):
                    yield
        class A(Base):
            class Meta:
                environment, target = sync, lambda n: current.get()
        class B(A):
            class Meta:
                concurrency = 4
        class C(A):
            class Meta:
                environment = with_group
        class D(C):
            class Meta:
                concurrency = 4
    """)
    assert sandbox.run().code == 0
    assert sandbox.cases()["1"]["trace"] == []


@both_kinds
@pytest.mark.parametrize("limit", [1, 4])
def test_torn_down_after_any_failure(sandbox, shop, limit):
    sandbox.evals(f"""{shop}{REFUSAL}
    def agent(n, env):
        env["sold"].append(n)
        if n == 0: raise ValueError("target")
        if n == 1: pytest.skip("not today")
        if n == 2: sys.exit(3)
        if n == 3 and calls().count("up-3") < 3: raise Busy()
        return n
    def sold_once(output, env):
        assert output != 4
        return env["sold"] == [output]
    class A(Base):
        class Meta:
            environment, target, concurrency, max_cases = shop, agent, {limit}, 5
            scorers = {{"once": sold_once}}
    """)
    sandbox.run()
    assert sandbox.statuses() == ["errored", "undecided", "errored", "passed", "errored"]
    assert ups_and_downs(sandbox.take_calls()) == (once(5) + Counter("33"),) * 2


@pytest.mark.parametrize("kind", ["", "async "])
def test_a_failure_in_the_environment_errors_the_case(sandbox, workers, kind):
    sandbox.evals(f"""
        {kind}def shop(case):
            if case.id == 0: raise OSError("no database")
            yield
            if case.id in (1, 2): raise OSError("cannot drop it")
        def agent(n):
            assert n != 2
            return echo(n)
        class A(Base):
            class Meta:
                environment, target, max_cases = shop, agent, 4
    """)
    assert sandbox.run(*workers).code == 1
    cases = list(sandbox.cases().values())
    assert [case.get("errored_in") for case in cases] == ["environment"] * 2 + ["target", None]
    assert "no database" in cases[0]["error"]
    assert (cases[1]["output"], cases[1]["scores"]) == (1, {"exact": 1})
    assert all(text in cases[2]["error"] for text in ("AssertionError", "cannot drop it"))
    assert sorted(sandbox.take_calls()) == ["1", "3"]


HANGS = {
    "sync": "def agent(n): called('in'); time.sleep(600)",
    "async": "async def agent(n): called('in'); await asyncio.sleep(600)",
    "blocking": "async def agent(n): called('in'); time.sleep(600)",
    "deaf": """async def agent(n):
        called('in')
        while True:
            try: await asyncio.sleep(600)
            except asyncio.CancelledError: pass""",
}


@both_kinds
@pytest.mark.parametrize("hang", HANGS)
def test_torn_down_after_a_time_out(sandbox, shop, hang):
    sandbox.evals(f"""{shop}
    {HANGS[hang]}
    class A(Base):
        class Meta:
            environment, target, timeout, max_cases, concurrency = shop, agent, 0.5, 2, 2
    """)
    sandbox.run()
    assert all("timed out" in case["error"] for case in sandbox.cases().values())
    ups, downs = ups_and_downs(sandbox.take_calls())
    assert ups == downs
    assert ups


def test_set_up_and_teardown_have_a_time_limit_each(sandbox):
    sandbox.evals("""
        async def shop(case):
            try:
                await asyncio.sleep(600 if case.id == 0 else 1.2)
                yield
            finally:
                await asyncio.sleep(3 if case.id == 1 else 0)
                called(f"down-{case.id}")
        async def agent(n): return await asyncio.sleep(1.2, n)
        class A(Base):
            class Meta:
                environment, target, timeout, max_cases = shop, agent, 2, 3
    """)
    sandbox.run()
    assert sandbox.statuses() == ["errored", "errored", "passed"]
    assert all("in the environment" in sandbox.cases()[n]["error"] for n in "01")
    assert ups_and_downs(sandbox.take_calls())[1] == once(3)


def interrupt_when(sandbox, process, word, count, number=signal.SIGINT):
    log = sandbox.path / "calls.log"
    while not log.exists() or log.read_text().split().count(word) < count:
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(number)
    return sandbox.wait(process)


@both_kinds
@pytest.mark.parametrize(
    ("hang", "limit", "flags"),
    [("sync", 1, []), ("sync", 4, []), ("async", 4, []), ("deaf", 4, []), ("async", 4, ["-n2"])],
)
def test_torn_down_after_ctrl_c(sandbox, shop, hang, limit, flags):
    sandbox.evals(f"""{shop}
    {HANGS[hang]}
    class A(Base):
        class Meta:
            environment, target, concurrency = shop, agent, {limit}
    """)
    process = sandbox.start("-m", "pytest", "--evals", *flags)
    assert interrupt_when(sandbox, process, "in", limit).code == 2
    ups, downs = ups_and_downs(sandbox.take_calls())
    assert (ups, ups.total()) == (downs, limit)


@both_kinds
@pytest.mark.parametrize("call", ["A.evaluate()", "asyncio.run(A.aevaluate())"])
def test_torn_down_after_ctrl_c_in_evaluate(sandbox, shop, call):
    sandbox.evals(f"""{shop}
    {HANGS["async"]}
    class A(Base):
        class Meta:
            environment, target, concurrency = shop, agent, 4
    {call}
    """)
    assert interrupt_when(sandbox, sandbox.start("evals.py"), "in", 4).code != 0
    assert ups_and_downs(sandbox.take_calls()) == (once(4), once(4))


@pytest.mark.parametrize("limit", [1, 2])
def test_ctrl_c_in_a_teardown_loses_neither_it_nor_the_scores(sandbox, limit):
    sandbox.evals(f"""
        def shop():
            yield []
            called("closing")
            time.sleep(1)
            called("closed")
        class A(Base):
            class Meta:
                environment, max_cases, concurrency = shop, 1, {limit}
                scorers = {{"empty": lambda env: env == []}}
    """)
    interrupt_when(sandbox, sandbox.start("-m", "pytest", "--evals"), "closing", 1, signal.SIGTERM)
    assert sandbox.take_calls() == ["0", "closing", "closed"]
    assert sandbox.run("--eval-resume").code == 0
    assert sandbox.take_calls() == []


def test_a_resume_runs_again_only_what_env_scorers_had_not_finished(sandbox):
    sandbox.evals("""
        def wait_if(output, n):
            if output == n and not Path(".evals/go").exists():
                called("stuck")
                time.sleep(600)
            return True
        class A(Base):
            class Meta:
                environment, concurrency, max_cases = list, 2, 2
                scorers = {
                    "state": lambda output, env: wait_if(output, 0),
                    "judge": lambda output: time.sleep(0.3) or wait_if(output, 1),
                }
    """)
    interrupt_when(sandbox, sandbox.start("-m", "pytest", "--evals"), "stuck", 2, signal.SIGKILL)
    sandbox.take_calls()
    sandbox.write(".evals/go", "")
    assert sandbox.run("--eval-resume").code == 0
    assert sandbox.take_calls() == ["0"]


RESCORED = """
    from functools import partial
    from checks import holds
    class A(Base):
        class Meta:
            dataset = [{"id": n, "input": n, "answer": ANSWER} for n in range(2)]
            environment = lambda case: [case.id]
            scorers = {"state": best_of(partial(holds, where="first")), MORE}
        def decide(self, scores): return scores["state"] == 1
"""


@pytest.mark.parametrize("change", [None, "file", "argument", "reference"])
def test_a_rescore_keeps_a_score_of_the_environment_while_it_holds(sandbox, workers, change):
    checks = "def holds(output, expected, env, where): return env == [expected]\n"
    sandbox.write("checks.py", checks)
    sandbox.evals(RESCORED.replace("ANSWER", "0").replace("MORE", ""))
    sandbox.run()
    code = RESCORED.replace("MORE", '"exact": exact_match')
    code = code.replace("ANSWER", "1" if change == "reference" else "0")
    sandbox.evals(code.replace("first", "last") if change == "argument" else code)
    sandbox.write("checks.py", checks + "# edited\n" * (change == "file"))
    sandbox.take_calls()
    for _ in range(2):
        sandbox.run("--eval-rescore=latest", *workers)
        cases = sandbox.cases().values()
        if change:
            assert all("'state' reads the environment" in case["error"] for case in cases)
        else:
            assert [case["scores"] for case in cases] == [
                {"state": score, "exact": score} for score in (1, 0)
            ]
    assert sandbox.take_calls() == []


@pytest.mark.parametrize(
    ("before", "after", "is_kept"),
    [
        ("partial(below, limit=Decimal(9))", "partial(below, limit=Decimal(9))", True),
        ("partial(below, limit=Decimal(9))", "partial(below, limit=Decimal(1))", False),
        ("holds(lambda env: True)", "holds(lambda env: False)", False),
        ("partial(below, limit=9, client=object())",) * 2 + (False,),
    ],
)
def test_a_rescore_minds_what_a_scorer_was_made_with(sandbox, before, after, is_kept):
    sandbox.write(
        "checks.py",
        """
        from pytest_evals import record_metric
        def below(env, limit, client=None):
            record_metric("size", env)
            return env < limit
        def holds(check): return lambda env: check(env)
        """,
    )
    for scorer, flags in ((before, []), (after, ["--eval-rescore=latest"])):
        sandbox.evals(f"""
            from decimal import Decimal
            from functools import partial
            from checks import *
            class A(Base):
                class Meta:
                    environment, scorers = lambda: 5, {{"state": {scorer}}}
        """)
        sandbox.run(*flags)
    assert set(sandbox.statuses()) == {"passed" if is_kept else "errored"}
    assert sandbox.cases()["0"].get("metrics") == ({"size": 5} if is_kept else None)


def test_a_rescore_refuses_a_row_that_would_build_another_environment(sandbox):
    rows = "[{{'id': n, 'input': 0, 'stock': {}, 'answer': {}}} for n in range(2)]"
    for stock, answer, flags in (("1", "0", []), ("n", "1", ["--eval-rescore=latest"])):
        sandbox.evals(f"""
            class A(Base):
                class Meta:
                    dataset = {rows.format(stock, answer)}
                    environment, target = lambda case: case.stock, lambda n, env: env
        """)
        sandbox.run(*flags)
    assert sandbox.statuses() == ["errored", "passed"]


def test_a_score_method_is_not_rescored_without_its_environment(sandbox):
    sandbox.evals("""
        class A(Base):
            class Meta:
                environment = list
            def score(self, case, output): return self.env == []
    """)
    assert sandbox.run().code == 0
    assert "score() can read self.env" in sandbox.run("--eval-rescore=latest").text


def test_env_with_a_default_keeps_it_where_there_is_no_environment(sandbox):
    sandbox.evals("""
        class A(Base):
            class Meta:
                target = lambda n, env="prod": env
                scorers = {"same": lambda output, expected, env="prod": output == env == "prod"}
    """)
    assert sandbox.run().code == 0


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ("target = lambda n, env: n", "only if Meta.environment is set"),
        ("scorers = {'s': lambda output, env: 1}", "Scorer 's' asks for `env`"),
        ("environment = {}", "which all trials would share"),
        ("environment = lambda case, tmp_path: 1", "cannot ask for fixtures"),
        ("environment = pytest.fixture(echo)", "Remove its decorator"),
        ("environment = list\n            def predict(self, case, env): ...", "as self.env"),
    ],
)
def test_a_wrong_declaration_names_the_fix(sandbox, declared, message):
    sandbox.evals(f"""
        class A(Base):
            class Meta:
                {declared}
    """)
    outcome = sandbox.run()
    assert (outcome.code, message in outcome.text) == (2, True)
