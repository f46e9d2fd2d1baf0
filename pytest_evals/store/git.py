"""Which code a run ran."""

import hashlib
import os
from pathlib import Path

from pytest_evals.store.records import GitState

# The path is the last of this many fields in each kind of `git status --porcelain=v2` line.
_FIELDS = {"1": 9, "u": 11, "?": 2}


def git_state(root: Path) -> GitState | None:
    """None outside a repository. Paths in `changes` start at `root`."""
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), None)
    if top is None:
        return None
    import subprocess

    command = "git --no-optional-locks status --porcelain=v2 --branch --no-renames -uall -z"
    try:
        status = subprocess.run(
            command.split(), cwd=top, stdin=subprocess.DEVNULL, capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    commit, changes = None, {}
    for line in map(os.fsdecode, status.stdout.split(b"\0")):
        if line.startswith("# branch.oid ") and "(initial)" not in line:
            commit = line.split()[-1]
        # Other untracked files are mostly what runs leave behind: reports, logs, caches.
        elif line[:1] in ("1", "u") or (line.startswith("?") and line.endswith(".py")):
            path = top / line.split(" ", _FIELDS[line[0]] - 1)[-1]
            changes[relative_name(path, root)] = _digest(path)
    return GitState(commit, dirty=bool(changes), changes=changes)


def relative_name(path: Path, root: Path) -> str:
    """A file's name in stored runs: the same on every machine and platform."""
    name = Path(os.path.relpath(path, root)) if path.anchor == root.anchor else path
    return name.as_posix().encode(errors="backslashreplace").decode()


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:
        return "absent"
