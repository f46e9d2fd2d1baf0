"""A scratch project in which tests run pytest, and read what it left behind, as a user would."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from textwrap import dedent
from typing import NamedTuple
from xml.etree import ElementTree

from pytest_evals.analysis.verdict import conclude
from pytest_evals.store.runs import Store

# With either of these, pytest prints in full what it otherwise shortens. A test must see the
# same output wherever it runs.
SET_BY_CI = ("CI", "BUILD_NUMBER")

# Each eval file starts with this. `called` logs across processes; `numbers` is a dataset;
# `until` waits for something that another case, or the test, makes happen.
PREAMBLE = """\
import asyncio, os, sys, threading, time
from pathlib import Path
import pytest
from pytest_evals import *

def called(what):
    with open("calls.log", "a") as log:
        log.write(f"{what}\\n")

def calls():
    return Path("calls.log").read_text().split() if Path("calls.log").exists() else []

def numbers(count):
    return [{"id": n, "input": n, "answer": n} for n in range(count)]

def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)

def echo(n):
    called(n)
    return n

class Base(Eval):
    class Meta:
        abstract = True
        dataset = numbers(10)
        target = echo
        expected_field = "answer"
        case_id_field = "id"
        scorers = {"exact": exact_match}

"""


class Outcome(NamedTuple):
    code: int
    text: str


def refuse_constant(name):
    raise AssertionError(f"{name} is not strict JSON")


class Sandbox:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        self.write("pytest.ini", "[pytest]\n")
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTEST_", "GITHUB_")) and name not in SET_BY_CI
        }
        # Only the plugins that a test names are loaded, which saves a second on each run.
        self.env = inherited | {
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_ADDOPTS": "-p evals -p xdist",
            "COLUMNS": "200",
        }
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
            process.communicate()

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text), encoding="utf-8")
        return path

    def evals(self, code, name="evals.py"):
        return self.write(name, PREAMBLE + dedent(code))

    def start(self, *arguments, **options):
        """Start Python with these arguments, in a process group of its own."""
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "cwd": self.path}
        defaults |= {"stdin": subprocess.PIPE, "encoding": "utf-8", "start_new_session": True}
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, env=self.env, **(defaults | options))
        self._processes.append(process)
        return process

    def wait(self, process, typed=None):
        text, _ = process.communicate(typed, timeout=240)
        self._processes.remove(process)
        print(text)
        return Outcome(process.returncode, text)

    def python(self, *arguments, typed=None, **options):
        return self.wait(self.start(*arguments, **options), typed)

    def pytest(self, *arguments, **options):
        return self.python("-m", "pytest", *arguments, **options)

    def run(self, *arguments, **options):
        return self.pytest("--evals", *arguments, **options)

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, *arguments]
        return subprocess.check_output(command, cwd=self.path, text=True).strip()

    @property
    def store(self):
        return Store(self.path / ".evals", conclude)

    def artifact(self, path=None):
        """The latest run's JSON, or that of a file, read strictly."""
        file = self.path / path if path else self.store.find("latest")
        return json.loads(file.read_bytes(), parse_constant=refuse_constant)

    def cases(self, index=0):
        return {case["id"]: case for case in self.artifact()["evals"][index]["cases"]}

    def statuses(self, index=0):
        return [case["status"] for case in self.cases(index).values()]

    def take_calls(self):
        """What `called` logged since the last time, in order."""
        log = self.path / "calls.log"
        calls = log.read_text().split() if log.exists() else []
        log.unlink(missing_ok=True)
        return calls

    def junit(self, name="junit.xml"):
        return ElementTree.parse(self.path / name).getroot().find("testsuite")

    def wait_for_results(self, count):
        deadline = time.monotonic() + 120
        while not any(
            entry.in_progress and sum(result.total for result in entry.summary.evals) >= count
            for entry in self.store.entries()
        ):
            assert time.monotonic() < deadline, f"{count} results never reached the disk"
            time.sleep(0.05)


def once_each(count):
    return sorted(map(str, range(count)))
