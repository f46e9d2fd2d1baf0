"""Evals share one queue. Overlap is proved by cases that can only finish together."""

import re

import pytest

# Each input is a name such as "A0". A case logs when it starts and when it ends, and in which
# process. It goes on only when as many cases have started as the file "together" says.
AGENT = """
    async def agent(name):
        called(f"+{name}@{os.getpid()}")
        wanted = int(Path("together").read_text()) if Path("together").exists() else 0
        await asyncio.to_thread(until, lambda: sum(c[0] == "+" for c in calls()) >= wanted)
        await asyncio.sleep(0.03)
        called(f"-{name}@{os.getpid()}")
        return name
    async def other(name):
        return await agent(name)
    def rows(letter, count=4):
        return [dict(id=n, input=f"{letter}{n}", answer=f"{letter}{n}") for n in range(count)]
"""


def declared(letter, *options, above="", body=""):
    lines = "; ".join([f"dataset = rows({letter!r})", "target = agent", *options])
    return f"\n    {above}\n    class {letter}(Base):\n        class Meta: {lines}\n{body}\n"


def together(sandbox, count):
    sandbox.write("together", str(count))


def moments(calls, *, by_process=True):
    """After each start, the names of the cases that are in flight."""
    in_flight, seen = {}, []
    for call in calls:
        name, _, process = call[1:].partition("@")
        names = in_flight.setdefault(process if by_process else "", [])
        if call[0] == "+":
            names.append(name)
            seen.append(names.copy())
        else:
            names.remove(name)
    return seen


def overlapping(sandbox, **options):
    """Each set of two or more evals that had cases in flight at once, as in {"AB"}."""
    letters = ({name[0] for name in names} for names in moments(sandbox.take_calls(), **options))
    return {"".join(sorted(each)) for each in letters if len(each) > 1}


def share_an_agent(sandbox, **files):
    """Put the agent in a module that each of these eval files imports."""
    sandbox.evals(AGENT, "shared.py")
    sandbox.write("pytest.ini", "[pytest]\npythonpath = .\neval_files = *_evals.py")
    for name, code in files.items():
        sandbox.evals(f"    from shared import agent, rows\n{code}", f"{name}_evals.py")


def test_evals_of_one_target_overlap_within_and_across_files(sandbox, workers):
    share_an_agent(sandbox, a=declared("A") + declared("B"), b=declared("C"))
    together(sandbox, 12)
    assert sandbox.run(*workers).code == 0
    assert len(sandbox.take_calls()) == 24


def test_installed_plugins_keep_no_evals_apart(sandbox):
    del sandbox.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"], sandbox.env["PYTEST_ADDOPTS"]
    share_an_agent(sandbox, a=declared("A") + declared("B"), b=declared("C"))
    together(sandbox, 12)
    assert sandbox.run("--cov=.", "--timeout=60", "--reruns=1").code == 0


def test_a_bound_method_is_one_target(sandbox):
    bot = """
    class Bot:
        async def run(self, name): return await agent(name)
    bot = Bot()
"""
    sandbox.evals(AGENT + bot + "".join(declared(name, "target = bot.run") for name in "AB"))
    together(sandbox, 8)
    assert sandbox.run().code == 0


PREDICT = "        async def predict(self, case): return await agent(case.input)"
KEPT_APART = {
    "targets": declared("A") + declared("B", "target = other"),
    "predict": declared("A") + declared("B", body=PREDICT),
    "inherited predict": declared("A", body=PREDICT)
    + "    class B(A):\n        class Meta: dataset = rows('B')",
}


@pytest.mark.parametrize("how", KEPT_APART)
def test_different_targets_overlap_only_when_told_to(sandbox, workers, how):
    sandbox.evals(AGENT + KEPT_APART[how])
    assert sandbox.run(*workers).code == 0
    assert overlapping(sandbox) == set()
    together(sandbox, 8)
    assert sandbox.run("--eval-overlap", *workers).code == 0


VARIANTS = """
    def named(letter):
        async def target(name):
            return (await agent(letter + name[1:])).replace(letter, "V")
        return target
    class V(Base):
        class Meta:
            dataset, variants = rows("V"), {letter: named(letter) for letter in "ABC"}
"""


@pytest.mark.parametrize(
    ("plain", "told"),
    [
        ("-m pytest --evals", "-m pytest --evals -o eval_overlap=true"),
        (
            "-c __import__('evals').V.evaluate().check()",
            "-c __import__('evals').V.evaluate(overlap=True).check()",
        ),
    ],
    ids=["pytest", "evaluate"],
)
def test_variants(sandbox, plain, told):
    sandbox.evals(AGENT + VARIANTS)
    assert sandbox.python(*plain.split()).code == 0
    assert overlapping(sandbox) == set()
    sandbox.evals(AGENT + VARIANTS + "            exclusive = True")
    assert sandbox.python(*told.split()).code == 0
    assert overlapping(sandbox) == set()
    sandbox.evals(AGENT + VARIANTS)
    together(sandbox, 12)
    assert sandbox.python(*told.split()).code == 0


@pytest.mark.parametrize("command", ["-m pytest --evals", "-c __import__('evals').V.evaluate()"])
def test_the_flag_is_suggested_only_where_it_would_save_time(sandbox, command):
    slow = AGENT.replace("sleep(0.03)", "sleep(0.9 if name[1] == '0' else 0)")
    for code, is_suggested in (
        (slow + VARIANTS, True),
        (AGENT + VARIANTS, False),
        (slow + VARIANTS + "            exclusive = True", False),
    ):
        sandbox.evals(code)
        text = sandbox.python(*command.split()).text
        assert bool(re.search(r"--eval-overlap.* would save up to", text)) == is_suggested


def test_an_exclusive_eval_is_alone_in_all_workers(sandbox, workers):
    # One worker is still busy with A when the other reaches X, and with X when it reaches C.
    slow = AGENT.replace("sleep(0.03)", "sleep(0.5 if name[1] == '0' else 0.03)")
    sandbox.evals(slow + declared("A") + declared("X", "exclusive = True") + declared("C"))
    assert sandbox.run("--eval-overlap", *workers).code == 0
    assert overlapping(sandbox, by_process=False) <= {"AC"}


def test_no_overlap_across_an_ordinary_test(sandbox):
    between = "    def test_between(): assert len(calls()) == 8"
    sandbox.evals(AGENT + declared("A") + between + declared("B"), "test_it.py")
    assert sandbox.run("--eval-overlap").code == 0


FIXTURE = """
    @pytest.fixture(scope={scope!r}, autouse={autouse})
    def state():
        os.environ["STATE"] = "set"
        yield
        del os.environ["STATE"]
"""
SEES = """
    async def agent(name):
        await asyncio.sleep(0.05)
        return name if (name[0] == {letter!r}) == ("STATE" in os.environ) else "wrong fixtures"
    def rows(letter):
        return [dict(id=n, input=f"{{letter}}{{n}}", answer=f"{{letter}}{{n}}") for n in range(4)]
"""
USES = "@pytest.mark.usefixtures('state')"


@pytest.mark.parametrize("owner", "AB")
@pytest.mark.parametrize("how", ["class", "module", "an earlier test", "setup_module"])
def test_no_eval_runs_under_the_fixtures_of_another(sandbox, how, owner):
    code = {letter: declared(letter) for letter in "AB"}
    if how == "class":
        code[owner] = FIXTURE.format(scope="class", autouse=False) + declared(owner, above=USES)
    elif how == "module":
        code[owner] = FIXTURE.format(scope="module", autouse=True) + code[owner]
    elif how == "an earlier test":
        test = "    def test_first(state): pass\n"
        code[owner] = FIXTURE.format(scope="module", autouse=False) + test + code[owner]
    else:
        code[owner] += "    def setup_module(): os.environ['STATE'] = 'set'\n"
        code[owner] += "    def teardown_module(): del os.environ['STATE']\n"
    sandbox.evals(SEES.format(letter=owner), "shared.py")
    for letter in "AB":
        sandbox.evals(f"    from shared import agent, rows\n{code[letter]}", f"test_{letter}.py")
    assert sandbox.run("--eval-overlap").code == 0


def test_evals_overlap_under_the_same_fixtures(sandbox, workers):
    fixture = "    @pytest.fixture(scope='module')\n    def one(): return 1\n"
    score = "        def score(self, case, output, one): return one"
    evals = declared("A", body=score) + declared("B") + declared("C", body=score)
    sandbox.evals(AGENT + fixture + evals)
    together(sandbox, 12)
    assert sandbox.run(*workers).code == 0


@pytest.mark.parametrize(
    "mark", ["skip", "skipif(True, reason='')", "skipif('1 < 2')", "xfail(run=False)"]
)
def test_a_skipped_eval_is_not_called_and_parts_no_others(sandbox, mark):
    runs = "@pytest.mark.skipif(False, reason='')\n    @pytest.mark.billing"
    sandbox.write("pytest.ini", "[pytest]\nmarkers = billing")
    sandbox.evals(
        AGENT
        + declared("A")
        + declared("B", above=f"@pytest.mark.{mark}")
        + declared("C", above=runs)
    )
    together(sandbox, 8)
    assert sandbox.run().code == 0
    assert {call[1] for call in sandbox.take_calls()} == {"A", "C"}


def test_an_eval_whose_skip_condition_is_false_overlaps(sandbox):
    sandbox.evals(AGENT + declared("A") + declared("B", above="@pytest.mark.skipif('1 > 2')"))
    together(sandbox, 8)
    assert sandbox.run().code == 0


@pytest.mark.parametrize("file", ["conftest.py", "own_plugin.py"])
@pytest.mark.parametrize("flags", [(), ("--eval-overlap",)])
def test_an_eval_that_a_hook_skips_is_not_called(sandbox, flags, file):
    hook = "def pytest_runtest_setup(item):\n    if 'slow' in item.keywords: pytest.skip('slow')"
    sandbox.write("conftest.py", "pytest_plugins = ['own_plugin']")
    sandbox.write(file, f"import pytest\n{hook}")
    sandbox.write("pytest.ini", "[pytest]\nmarkers = slow")
    sandbox.evals(AGENT + declared("A") + declared("B", above="@pytest.mark.slow"))
    assert sandbox.run(*flags).code == 0
    assert {call[1] for call in sandbox.take_calls()} == {"A"}


def test_a_case_that_a_hook_skips_does_not_trip_fail_fast(sandbox, workers):
    hook = "def pytest_runtest_setup(item):\n    if item.name == 'case[2]': pytest.skip('broken')"
    sandbox.write("conftest.py", f"import pytest\n{hook}")
    sandbox.evals("""
        async def agent(n):
            assert n != 2 and (n != 8 or not Path("another").exists())
            await asyncio.sleep(0.05)
            return n
        class A(Base):
            class Meta:
                dataset, target, fail_fast, concurrency = numbers(30), agent, True, 4
    """)
    assert sandbox.run(*workers).code == 0
    sandbox.write("another", "")
    assert sandbox.run(*workers).code == 1
    assert sandbox.statuses().count("errored") == 1
    assert len(sandbox.statuses()) < 30


def test_a_blocked_loop_costs_no_other_eval_its_time(sandbox):
    blocks = AGENT.replace(
        "await asyncio.sleep(0.03)", "time.sleep(3.5 * (name == 'B0')); await asyncio.sleep(0.03)"
    )
    sandbox.evals(blocks + declared("A", "timeout = 1") + declared("B"))
    assert sandbox.run().code == 0


def test_a_cases_own_timeout_mark_holds(sandbox):
    hook = "def pytest_collection_modifyitems(items): items[2].add_marker(pytest.mark.timeout(60))"
    sandbox.write("conftest.py", f"import pytest\n{hook}")
    sandbox.evals(AGENT.replace("sleep(0.03)", "sleep(3 * (name == 'A2'))") + declared("A"))
    assert sandbox.run("-p", "timeout", "--timeout=2").code == 0


ON_A_FIXTURES_LOOP = """
    import pytest_asyncio
    @pytest_asyncio.fixture(scope="module", loop_scope="module")
    async def db(): yield asyncio.get_running_loop()
"""
USES_DB = "@pytest.mark.usefixtures('db')"


def test_an_eval_does_not_run_on_the_loop_of_anothers_fixture(sandbox):
    logs_loop = AGENT.replace("@{os.getpid()}", "@{id(asyncio.get_running_loop())}")
    evals = declared("A") + declared("B", above=USES_DB) + declared("C")
    sandbox.evals(logs_loop + ON_A_FIXTURES_LOOP + evals)
    assert sandbox.run("-p", "asyncio", "--eval-overlap").code == 0
    loops = {call[1]: call.partition("@")[2] for call in sandbox.take_calls()}
    assert loops["A"] == loops["C"] != loops["B"]


def test_a_fixtures_loop_runs_on_between_items(sandbox):
    sandbox.evals(f"""{ON_A_FIXTURES_LOOP}
    async def agent(n):
        await asyncio.to_thread(until, lambda: n == 0 or Path("between").exists())
        return echo(n)
    {USES_DB}
    class A(Base):
        class Meta: dataset, target = numbers(2), agent
    """)
    hook = """
        import sys
        def pytest_runtest_logfinish():
            evals = sys.modules["evals"]
            open("between", "w").close()
            evals.until(lambda: "1" in evals.calls(), 10)
    """
    sandbox.write("conftest.py", hook)
    assert sandbox.run("-p", "asyncio").code == 0


def test_a_sync_call_may_block_a_fixtures_loop_for_long(sandbox):
    sandbox.evals(f"""{ON_A_FIXTURES_LOOP}
    async def agent(n):
        await asyncio.sleep(0.1)
        if n == 1:
            time.sleep(6)
            await asyncio.sleep(0.1)
        return n
    {USES_DB}
    class A(Base):
        class Meta: dataset, target = numbers(2), agent
    """)
    assert sandbox.run("-p", "asyncio").code == 0


def test_cases_run_ahead_under_dist_loadgroup(sandbox):
    slow = AGENT.replace("sleep(0.03)", "sleep(0.3)")
    sandbox.evals(slow + declared("A", "dataset = rows('A', 60)"))
    assert sandbox.run("-n2", "--dist=loadgroup").code == 0
    assert max(map(len, moments(sandbox.take_calls()))) == 8


def test_the_smallest_concurrency_in_flight_holds(sandbox):
    sizes = {"A": 8, "B": 3, "C": 8}
    evals = (
        declared(name, f"dataset = rows({name!r}, 20)", f"concurrency = {size}")
        for name, size in sizes.items()
    )
    sandbox.evals(AGENT + "".join(evals))
    together(sandbox, 8)
    assert sandbox.run().code == 0
    calls = sandbox.take_calls()
    seen = moments(calls)
    assert all(len(names) <= min(sizes[name[0]] for name in names) for names in seen)
    assert [call[1] for call in calls if call[0] == "+"] == [*"A" * 20, *"B" * 20, *"C" * 20]
    assert any({name[0] for name in names} == {"B", "C"} for names in seen)


def test_concurrency_is_one_total_for_all_evals_and_workers(sandbox, workers):
    sandbox.evals(AGENT + "".join(declared(letter) for letter in "ABCDEF"))
    together(sandbox, 10)
    assert sandbox.run("--eval-concurrency=10", *workers).code == 0
    assert max(map(len, moments(sandbox.take_calls(), by_process=False))) == 10


def test_the_strictest_rate_in_flight_paces_every_start(sandbox):
    sandbox.evals("""
        async def agent(n):
            called(time.monotonic())
            await asyncio.to_thread(until, lambda: len(calls()) == 11)
            return n
        class A(Base):
            class Meta:
                dataset, target, rate_limit = numbers(1), agent, "10/s"
        class B(Base):
            class Meta:
                target = agent
    """)
    assert sandbox.run().code == 0
    starts = list(map(float, sandbox.take_calls()))
    assert starts[-1] - starts[0] > 0.8


def test_fail_fast_stops_only_its_own_eval(sandbox, workers):
    sandbox.evals("""
        async def agent(n):
            await asyncio.sleep(0.01)
            return n // 1
        class A(Base):
            class Meta:
                dataset = [dict(id=n, input="text", answer=n) for n in range(50)]
                target, fail_fast, concurrency = agent, True, 4
        class B(Base):
            class Meta:
                target, concurrency = agent, 4
    """)
    assert sandbox.run(*workers).code == 1
    assert len(sandbox.statuses(0)) <= 4
    assert sandbox.statuses(1) == ["passed"] * 10


def test_after_x_the_next_evals_trials_end_before_their_fixture(sandbox):
    sandbox.evals("""
        @pytest.fixture(scope="module", autouse=True)
        def server():
            yield
            called("down")
        async def agent(n):
            await asyncio.sleep(0.3 if n else 0)
            return echo(n) or -1
        class A(Base):
            class Meta:
                dataset, target = numbers(1), agent
        class B(Base):
            class Meta:
                dataset, target = numbers(4)[1:], agent
    """)
    assert sandbox.run("-x").code == 1
    assert sandbox.take_calls()[3:] == ["3", "down"]
    assert sandbox.statuses(1) == ["passed"] * 3


JUDGES = {
    "async": "async def judge(output, expected): return await asyncio.to_thread(meet, output)",
    "sync": "def judge(output, expected): return meet(output)",
    "returns an awaitable": "judge = lambda output, expected: asyncio.to_thread(meet, output)",
}


@pytest.mark.parametrize("kind", JUDGES)
def test_scorers_that_wait_run_side_by_side(sandbox, workers, kind):
    sandbox.evals(f"""
        barriers = [threading.Barrier(3, timeout=30) for _ in range(30)]
        def meet(n): return barriers[n].wait() >= 0
        {JUDGES[kind]}
        class A(Base):
            class Meta:
                dataset, concurrency = numbers(30), 2
                scorers = {{"c": judge, "exact": exact_match, "a": judge, "b": judge}}
    """)
    assert sandbox.run(*workers).code == 0
    assert {tuple(case["scores"]) for case in sandbox.cases().values()} == {
        ("c", "exact", "a", "b")
    }


def test_async_scorers_behind_an_overridden_score_run_side_by_side(sandbox):
    sandbox.evals(f"""
        barriers = [threading.Barrier(2, timeout=30) for _ in range(10)]
        def meet(n): return barriers[n].wait() >= 0
        {JUDGES["async"]}
        class A(Base):
            class Meta:
                concurrency, scorers = 2, {{"a": judge, "b": judge}}
            def score(self, case, output):
                return super().score(case, output)
    """)
    assert sandbox.run().code == 0


def test_the_scorers_of_a_serial_eval_never_overlap(sandbox):
    sandbox.evals("""
        def judge(output, expected):
            called("+")
            time.sleep(0.03)
            return called("-") is None
        class A(Base):
            class Meta:
                dataset, target, timeout = numbers(2), int, 60
                scorers = {"a": judge, "b": judge}
    """)
    assert sandbox.run().code == 0
    assert "".join(sandbox.take_calls()) == "+-" * 4


def test_side_by_side_each_scorer_keeps_its_own_outcome(sandbox):
    sandbox.evals("""
        class Busy(Exception):
            status_code, retry_after = 429, 0
        async def refused_once(output, expected):
            if echo("refused") and calls().count("refused") == 1:
                raise Busy
            return 1
        async def hangs(output, expected): await asyncio.sleep(999)
        def breaks(output, expected): return 1 / 0
        def slow(output, expected): return time.sleep(0.1) or echo(0.5)
        class A(Base):
            class Meta:
                dataset, concurrency, timeout = numbers(1), 2, 2
                scorers = {f.__name__: f for f in (hangs, breaks, refused_once, slow)}
    """)
    sandbox.run()
    case = sandbox.cases()["0"]
    assert (case["scores"], case["retries"]) == ({"refused_once": 1, "slow": 0.5}, 1)
    assert re.search(
        r"(?s)'breaks'.*ZeroDivision.*timed out after 2 s in the scorer", case["error"]
    )
    assert sorted(sandbox.take_calls()) == ["0", "0.5", "refused", "refused"]
