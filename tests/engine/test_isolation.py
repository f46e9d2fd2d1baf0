"""What a case does reaches no other case, no log in the clear, and not the process's exit."""

KEY = "sk-dummy-0123456789abcdef"


def test_a_retry_gets_an_unchanged_dataclass_or_model(sandbox):
    sandbox.evals("""
        import dataclasses, pydantic
        class Chat(pydantic.BaseModel):
            messages: list = []
        @dataclasses.dataclass(frozen=True)
        class Task:
            chat: Chat
            notes: tuple
        class Busy(Exception):
            status_code, retry_after = 429, 0
        def target(task):
            task.chat.messages.append(1)
            task.notes[0].append(1)
            if echo("try") and len(calls()) == 1:
                raise Busy
            return len(task.chat.messages + task.notes[0])
        class A(Base):
            class Meta:
                dataset, target = [dict(id=1, input=Task(Chat(), ([],)), answer=2)], target
    """)
    assert (sandbox.run().code, len(sandbox.take_calls())) == (0, 2)


def test_logs_of_concurrent_cases_are_shown_in_turn_and_masked(sandbox):
    sandbox.env["VENDOR_API_KEY"] = KEY
    sandbox.evals("""
        import logging
        async def target(n):
            await asyncio.sleep((10 - n) / 200)
            logging.warning("<%s> %s", n, os.environ["VENDOR_API_KEY"])
            return n
        class A(Base):
            class Meta:
                target = target
    """)
    code, text = sandbox.run("--log-cli-level=INFO", "--log-file=log.txt")
    logged = (sandbox.path / "log.txt").read_text()
    assert (code, KEY in text + logged, logged.count("[masked")) == (0, False, 10)
    places = [text.index(part) for n in range(10) for part in (f"case[{n}]", f"<{n}> [masked")]
    assert places == sorted(places)


def test_a_recorded_property_is_masked(sandbox):
    sandbox.env["VENDOR_API_KEY"] = KEY
    sandbox.evals("""
        class A(Base):
            def predict(self, case, record_property):
                record_property("headers", {"key": os.environ["VENDOR_API_KEY"]})
                return case.input
    """)
    sandbox.run("--junitxml=junit.xml", "-o", "junit_family=xunit1")
    junit = (sandbox.path / "junit.xml").read_text()
    assert (KEY in junit, "[masked VENDOR_API_KEY]" in junit) == (False, True)


def test_a_call_that_hangs_in_a_process_pool_does_not_hold_up_the_exit(sandbox):
    sandbox.evals("""
        from concurrent.futures import ProcessPoolExecutor
        pool = ProcessPoolExecutor(1)
        class A(Base):
            class Meta:
                dataset, timeout = numbers(1), 1
                target = lambda n: pool.submit(time.sleep, 3600).result()
    """)
    assert (sandbox.run().code, sandbox.statuses()) == (1, ["errored"])
