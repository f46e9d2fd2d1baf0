"""Kills at random moments lose no stored output, and end in the results of a run in order."""

import os
import random
import signal
import time

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

SUITE = """
    async def agent(name):
        called(name)
        await asyncio.sleep(sum(name.encode()) * 7 % 10 / 250)
        record_step("look", arguments={"name": name})
        return name.lower()
    async def judge(output, expected):
        await asyncio.sleep(0.03)
        return len(output) % 2
    def slow(output, expected):
        time.sleep(0.015)
        return Score(output.endswith("3"), "ends in 3")
    def rows(letter):
        return [dict(id=n, input=f"{letter}{n}", answer=f"{letter}{n}".lower()) for n in range(25)]
    class A(Base):
        class Meta:
            dataset, target, concurrency, threshold = rows("A"), agent, 6, 0.5
            scorers = {"exact": exact_match, "judge": judge, "slow": slow}
    class B(A):
        class Meta:
            dataset, repeats = rows("B"), 2
    class C(A):
        class Meta:
            dataset, concurrency = rows("C"), 1
            target = lambda name: echo(name).lower()
"""
TRIALS = {"A": 1, "B": 2, "C": 1}


def results(sandbox, reference):
    run = sandbox.store.load(reference)
    fields = ("status", "output", "scores", "reasons", "trace", "error")
    return (
        run.status,
        run.gate,
        [
            (case.id, [[getattr(trial, name) for name in fields] for trial in case.all_trials])
            for result in run.evals
            for case in result.cases
        ],
    )


def stored_outputs(sandbox):
    """The input and the number of each trial whose output the latest run holds."""
    if not sandbox.store.entries():
        return set()
    return {
        (case.input, trial.trial)
        for result in sandbox.store.load("latest").evals
        for case in (*result.unfinished, *result.cases)
        for trial in case.all_trials
        if trial.output is not None
    }


def is_over(sandbox):
    return [entry.summary.status for entry in sandbox.store.entries()[:1]] == ["complete"]


def check_calls(calls, stored):
    """No target was called for an output that was stored already."""
    for name in set(calls):
        left = TRIALS[name[0]] - sum(given == name for given, _ in stored)
        assert calls.count(name) <= left, name


@pytest.mark.parametrize("seed", range(4))
def test_random_kills(sandbox, seed):
    generator = random.Random(seed)
    sandbox.evals(SUITE)
    sandbox.run("--eval-concurrency=1", "--eval-dir=in-order", "--eval-json=in-order.json")
    sandbox.take_calls()
    log, stored = sandbox.path / "calls.log", set()
    for name in generator.sample(["SIGINT", "SIGTERM", "SIGKILL"] * 2, 5):
        flags = ["--eval-resume"] * bool(sandbox.store.entries()) + ["-n2"] * generator.randrange(2)
        process = sandbox.start("-m", "pytest", "--evals", *flags)
        # Some kills come as the run starts, and the others after some calls.
        wanted = max(0, generator.randrange(-8, 30))
        while wanted and process.poll() is None:
            if log.exists() and len(log.read_text().split()) >= wanted:
                break
            time.sleep(0.005)
        time.sleep(generator.uniform(0, 0.05 if wanted else 0.8))
        if process.poll() is None:
            generator.choice([os.kill, os.killpg])(process.pid, getattr(signal, name))
        sandbox.wait(process)
        check_calls(sandbox.take_calls(), stored)
        before, stored = stored, stored_outputs(sandbox)
        assert before <= stored
        if is_over(sandbox):
            break
    else:
        sandbox.run(*["--eval-resume"] * bool(sandbox.store.entries()))
        check_calls(sandbox.take_calls(), stored)
    assert results(sandbox, "latest") == results(sandbox, sandbox.path / "in-order.json")


@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_outputs_that_wait_for_a_judge_are_not_paid_for_again(sandbox, workers, name):
    sandbox.evals("""
        async def target(n): return echo(n)
        async def quick(output, expected):
            await asyncio.sleep(0.05)
            return bool(echo("quick"))
        async def hung(output, expected):
            await asyncio.sleep(0 if Path("go").exists() else 999)
            return True
        class A(Base):
            class Meta:
                dataset, target, scorers = numbers(16), target, {"hung": hung, "quick": quick}
    """)
    process = sandbox.start("-m", "pytest", "--evals", *workers)
    deadline = time.monotonic() + 120
    while (
        not sandbox.store.entries()
        or sum(bool(case.scores) for case in sandbox.store.load("latest").evals[0].unfinished) < 16
    ):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    os.killpg(process.pid, getattr(signal, name))
    sandbox.wait(process)
    assert len(sandbox.take_calls()) == 32
    sandbox.write("go", "")
    assert (sandbox.run("--eval-resume", *workers).code, sandbox.take_calls()) == (0, [])
    assert sandbox.cases()["0"]["scores"] == {"hung": 1, "quick": 1}
