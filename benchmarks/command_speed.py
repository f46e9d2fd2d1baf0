"""The `pytest-evals` command on large runs and a large store. Whole process, median of five.

python benchmarks/command_speed.py
"""

import random
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

from pytest_evals.analysis.verdict import conclude
from pytest_evals.store.files import write_run
from pytest_evals.store.records import CaseResult, Declaration, EvalResult, Gate, Run, Trial
from pytest_evals.store.runs import Store

JSON_LOAD = "import json, sys; [json.load(open(path, 'rb')) for path in sys.argv[1:]]"


def outcome(rng):
    passed = rng.random() < 0.7
    return {
        "status": "passed" if passed else "failed",
        "output": f"The answer is {rng.randrange(10**6)}.",
        "scores": dict.fromkeys(("exact", "contains", "f1"), float(passed)),
        "reasons": {},
        "error": None,
        "duration": rng.random(),
        "latency": rng.random(),
        "trace": [],
    }


def made_run(cases, repeats, seed):
    rng = random.Random(seed)
    results = [
        CaseResult(
            id=f"case-{n}",
            input=f"What is {n} plus {n}?",
            expected=str(2 * n),
            position=n,
            digest=f"{n:016x}",
            trials=[Trial(**outcome(rng)) for _ in range(repeats)] if repeats > 1 else None,
            **outcome(rng),
        )
        for n in range(cases)
    ]
    result = EvalResult.empty(
        "Sums", "evals.py", Declaration(repeats=repeats), available=cases, selected=cases
    )
    result.cases = results
    run = Run(
        format=1,
        uuid=str(uuid.uuid4()),
        status="complete",
        started=datetime.now(UTC).isoformat(timespec="microseconds"),
        gate=Gate(True, []),
        evals=[result],
    )
    conclude(run)
    return run


def seconds(*arguments):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_diffs(folder):
    print(f"Start-up (--help): {seconds('-m', 'pytest_evals', '--help'):.2f} s\n")
    print("| Cases | Trials | `diff` | `json.load` of both |\n|--:|--:|--:|--:|")
    paths = [folder / "a.json", folder / "b.json"]
    for repeats in (1, 4):
        for cases in (10_000, 100_000):
            for seed, path in enumerate(paths):
                write_run(path, made_run(cases, repeats, seed))
            ours, theirs = (
                seconds("-m", "pytest_evals", "diff", *paths),
                seconds("-c", JSON_LOAD, *paths),
            )
            print(f"| {cases:,} | {repeats} | {ours:.2f} s | {theirs:.2f} s |", flush=True)


def time_list(folder):
    store = Store(folder, conclude)
    for seed in range(1000):
        run = made_run(100, 1, seed)
        store.finish(run, store.begin(run))
    taken = seconds("-m", "pytest_evals", "list", "--eval-dir", folder)
    print(f"\n`list` of 1,000 stored runs: {taken:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        time_diffs(Path(scratch))
        time_list(Path(scratch) / "store")
