"""Each try of a case gets its own function-scoped fixtures."""

import pytest

DATABASE = """
    @pytest.fixture(scope="class")
    def server():
        called("server")
    @pytest.fixture
    def db(server):
        called("up")
        rows = []
        yield rows
        called("down")
    class Refused(Exception):
        status_code, headers = 429, {"retry-after": "0"}
"""


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_each_repeat(sandbox, workers, kind):
    sandbox.evals(f"""{DATABASE}
    class A(Base):
        class Meta:
            dataset, repeats = [dict(id=1, input=1, answer=1)], 3
        {kind} predict(self, case, db, tmp_path):
            db.append(case.input)
            (tmp_path / str(self.trial)).touch()
            return len(db) * len(list(tmp_path.iterdir()))
        def score(self, case, output, db):
            return {{**super().score(case, output), "same db": db == [1]}}
    """)
    code, text = sandbox.run("--junitxml=junit.xml", *workers)
    assert (code, "1 passed" in text, sandbox.junit().get("tests")) == (0, True, "1")
    assert sandbox.take_calls() == ["server", *["up", "down"] * 3]
    assert [trial["output"] for trial in sandbox.cases()["1"]["trials"]] == [1, 1, 1]


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize(("refusals", "status"), [(1, "passed"), (99, "errored")])
def test_each_retry(sandbox, kind, refusals, status):
    sandbox.evals(f"""{DATABASE}
    class A(Base):
        class Meta:
            dataset, retries = [dict(id=1, input=1, answer=1)], 2
        {kind} predict(self, case, db):
            db.append(case.input)
            if calls().count("up") <= {refusals}:
                raise Refused
            return len(db)
    """)
    sandbox.run()
    retries = min(refusals, 2)
    assert (sandbox.statuses(), sandbox.cases()["1"]["retries"]) == ([status], retries)
    assert sandbox.take_calls() == ["server", *["up", "down"] * (retries + 1)]


def test_async_fixtures(sandbox):
    sandbox.env["PYTEST_ADDOPTS"] += " -p asyncio"
    sandbox.evals("""
        import pytest_asyncio
        @pytest_asyncio.fixture
        async def db():
            yield [asyncio.get_running_loop()]
        class A(Base):
            class Meta:
                dataset, repeats = numbers(2), 3
            async def predict(self, case, db):
                return case.input if db.pop() is asyncio.get_running_loop() else None
    """)
    assert sandbox.run().code == 0


@pytest.mark.parametrize("when", ["up", "down"])
def test_a_fixture_that_fails_between_tries_fails_the_run(sandbox, when):
    sandbox.evals(f"""
        def step(name):
            called(name)
            assert (name, calls().count(name)) != ({when!r}, 2), "no database"
        @pytest.fixture
        def db():
            yield step("up")
            step("down")
        class A(Base):
            class Meta:
                dataset, repeats = numbers(2), 3
            def predict(self, case, db):
                return case.input
    """)
    code, text = sandbox.run("--min-pass-rate=0.5")
    assert (code, "no database" in text, sandbox.statuses()) == (1, True, ["errored", "passed"])
