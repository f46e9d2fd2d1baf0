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
from itertools import islice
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


class Suite(NamedTuple):
    """The shape of a suite. `cases` is the number in each eval, and every variant runs them all."""

    cases: int
    evals: int = 1
    variants: int = 1
    judges: int = 0
    concurrency: int = 64
    instant: bool = False

    def waits(self):
        """By eval, variant and case, which is queue order: the target's wait, then each judge's."""
        calls = 1 + self.judges
        drawn = iter(latencies(self.evals * self.variants * self.cases * calls))

        def one_variant():
            return [list(islice(drawn, calls)) for _ in range(self.cases)]

        return [[one_variant() for _ in range(self.variants)] for _ in range(self.evals)]

    def ideal(self):
        """A case holds its slot for its target, and then for the slowest of its judges."""
        if self.instant:
            return 0.0
        queue = [case for variants in self.waits() for cases in variants for case in cases]
        held = [target + max(judges, default=0) for target, *judges in queue]
        return ideal(held, self.concurrency)

    def subject(self, command, before=()):
        by_case = [list(zip(*variants, strict=True)) for variants in self.waits()]
        files = {"suite.json": json.dumps(self._asdict() | {"evals": by_case})}
        return Subject(command, cases=0, before=before, files=files)

    def __str__(self):
        kind = "instant" if self.instant else "waiting"
        text = f"{self.cases:,} {kind} cases"
        if self.variants > 1:
            text = f"{self.variants} variants of {text}"
        if self.evals > 1:
            text = f"{self.evals:,} evals of {text}"
        if self.judges:
            text += f", {self.judges} waiting judges each"
        return f"{text}, {self.concurrency} at once"


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    # The part that the subject timed by itself, if it did.
    inner: float
    # The bytes that it left in the store.
    stored: int


class Subject(NamedTuple):
    """A command, run in a fresh project of `cases` cases, after any `before` commands."""

    command: tuple
    cases: int
    settings: dict = {}
    before: tuple = ()
    rounds: int | None = None
    exit_code: int = 0
    # More files for the project: the text of each, by name.
    files: dict = {}

    def time(self):
        with tempfile.TemporaryDirectory() as folder:
            _make_project(Path(folder), self.cases)
            for name, text in self.files.items():
                Path(folder, name).write_text(text)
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
    stored = sum(path.stat().st_size for path in Path(folder, ".evals").rglob("*.json*"))
    return Timing(seconds, megabytes, float(inner[1]) if inner else seconds, stored)


def side_by_side(subjects, rounds):
    """Medians by name. Subjects alternate, so that a busy spell slows them alike."""
    taken = {name: [] for name in subjects}
    for done in range(rounds):
        for name, subject in subjects.items():
            if done < (subject.rounds or rounds):
                taken[name].append(subject.time())
    return {
        name: Timing(*map(statistics.median, zip(*timings, strict=True)))
        for name, timings in taken.items()
    }
