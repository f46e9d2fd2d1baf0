"""Run a small project's evals in a pytest process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent


class Outcome(NamedTuple):
    code: int
    output: str
    evals: dict
    folder: Path

    def cases(self, label):
        return {case["id"]: case for case in self.evals[label]["cases"]}


def run_evals(folder, files, *arguments, environment=None):
    for name, code in files.items():
        (folder / name).write_text(code, encoding="utf-8")
    variables = os.environ | (environment or {})
    # The checkout is listed so that it is tested even where another copy is installed.
    paths = (folder, HERE, HERE.parent, HERE.parents[1])
    variables["PYTHONPATH"] = os.pathsep.join(map(str, paths))
    command = [sys.executable, "-m", "pytest", "-p", "no:randomly", "-p", "no:asyncio", "--evals"]
    done = subprocess.run(
        [*command, "--eval-json=run.json", *arguments],
        cwd=folder,
        env=variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    output = done.stdout + done.stderr
    assert (folder / "run.json").exists(), output
    run = json.loads((folder / "run.json").read_bytes())
    evals = {
        f"{one['name']}[{one['variant']}]" if one.get("variant") else one["name"]: one
        for one in run["evals"]
    }
    return Outcome(done.returncode, output, evals, folder)
