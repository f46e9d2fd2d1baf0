"""Environments, datasets and whole-process timing for the benchmarks."""

import heapq
import json
import math
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import venv
from functools import cache
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
SUBJECTS = Path(__file__).parent / "subjects"
ENVIRONMENT = {
    **{k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PYTEST", "INSPECT"))},
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
SEED = int(os.environ.get("SEED", "0"))


@cache
def python_with(*packages):
    """An environment of its own, made once. "." is this checkout, which is installed each time."""
    folder = ROOT / ".venvs" / f"bench-{'-'.join(packages).replace('.', 'ours')}"
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    if "." in packages or not (folder / "ready").exists():
        venv.create(folder, with_pip=not python.exists())
        subprocess.run([python, "-m", "pip", "install", "-qq", *packages], cwd=ROOT, check=True)
        (folder / "ready").touch()
    return python


def latencies(count):
    generator = random.Random(SEED)
    return [generator.lognormvariate(math.log(0.2), 0.8) for _ in range(count)]


def ideal(waits, concurrency):
    """When the last case ends, if each starts the instant that a slot is free."""
    slots = [0.0] * concurrency
    for wait in waits:
        heapq.heappush(slots, heapq.heappop(slots) + wait)
    return max(slots)


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    # The part that the subject timed by itself, if it did.
    inner: float


class Subject(NamedTuple):
    """A command, run in a fresh project of `cases` cases, after any `before` commands."""

    command: tuple
    cases: int
    settings: dict = {}
    before: tuple = ()
    rounds: int | None = None
    exit_code: int = 0

    def time(self):
        with tempfile.TemporaryDirectory() as folder:
            _make_project(Path(folder), self.cases)
            settings = {name: str(value) for name, value in self.settings.items()}
            environment = ENVIRONMENT | settings | {"CASES": str(self.cases)}
            for command in self.before:
                _timed(command, folder, environment, 0)
            return _timed(self.command, folder, environment, self.exit_code)


def _make_project(folder, cases):
    shutil.copytree(SUBJECTS, folder, dirs_exist_ok=True)
    (folder / "pytest.ini").write_text("[pytest]\n")
    with (folder / "cases.jsonl").open("w") as file:
        for n, wait in enumerate(latencies(cases)):
            question = f"{n} {wait} {int(n % 10 in (2, 5, 8))}"
            row = {"id": n, "input": question, "answer": f"answer {n}", "topic": f"t{n % 7}"}
            print(json.dumps(row), file=file)


# A child's peak memory starts at its parent's, so a small process does the measuring.
_MEASURE = """
import subprocess, sys, time
began = time.perf_counter()
code = subprocess.call(sys.argv[2:])
seconds, peak = time.perf_counter() - began, float("nan")
if sys.platform != "win32":
    import resource
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    peak /= 2**20 if sys.platform == "darwin" else 2**10
print(code, seconds, peak, file=open(sys.argv[1], "w"))
"""


def _timed(command, folder, environment, exit_code):
    output, figures = Path(folder, "output.txt"), Path(folder, "figures.txt")
    with output.open("wb") as stream:
        subprocess.run(
            [sys.executable, "-S", "-c", _MEASURE, figures, *command],
            cwd=folder,
            env=environment,
            stdout=stream,
            stderr=stream,
            check=True,
        )
    code, seconds, megabytes = map(float, figures.read_text().split())
    printed = output.read_text(errors="replace")[-3000:]
    if code != exit_code:
        raise RuntimeError(f"{command} exited with {code:.0f}:\n{printed}")
    inner = re.search(r"inner seconds: (\S+)", printed)
    return Timing(seconds, megabytes, float(inner[1]) if inner else seconds)


def side_by_side(subjects, rounds):
    """Medians by name. Subjects take turns, so that a busy spell slows them alike."""
    taken = {name: [] for name in subjects}
    for turn in range(rounds):
        for name, subject in subjects.items():
            if turn < (subject.rounds or rounds):
                taken[name].append(subject.time())
    return {
        name: Timing(*map(statistics.median, zip(*timings, strict=True)))
        for name, timings in taken.items()
    }
