"""What git knows of the code that a run ran."""

import os
import re
from pathlib import Path

from pytest_evals.store.hashes import file_hash
from pytest_evals.store.records import GitState

# For each kind of line that `git status --porcelain=v2` gives for a tracked file, the number of
# fields before the path.
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10}


def git_state(root: Path) -> GitState | None:
    """None outside a repository. Paths in `changes` start at `root`."""
    top = _top_folder(root)
    if top is None:
        return None
    lines = _git(top, "status", "--porcelain=v2", "--branch", "--no-renames", "-uall", "-z")
    if lines is None:
        return None
    state = GitState(commit=None, dirty=False)
    for line in lines:
        if line.startswith("# branch.oid ") and "(initial)" not in line:
            state.commit = line.split()[-1]
        elif line[0] in _FIELDS_BEFORE_PATH:
            path = top / line.split(" ", _FIELDS_BEFORE_PATH[line[0]])[-1]
            state.changes[relative_name(path, root)] = file_hash(path)
            state.dirty = True
        # Other untracked files are mostly what runs leave behind: reports, logs, caches.
        elif line.startswith("?") and line.endswith(".py"):
            state.dirty = True
    return state


def tracked_changes(before: GitState, root: Path) -> set[str] | None:
    """The tracked files whose content is no longer what it was. None if git cannot tell."""
    changed = _differing(root, before.commit)
    if changed is None:
        return None
    # A file that differed from the commit then is compared with what it was, not with the commit.
    for name, digest in before.changes.items():
        if file_hash(root / name) == digest:
            changed.discard(name)
        else:
            changed.add(name)
    return changed


def changes_between(one: GitState, other: GitState, root: Path) -> set[str] | None:
    """The tracked files that may have differed between two runs. None if git cannot tell."""
    uncommitted = {name for name, _ in one.changes.items() ^ other.changes.items()}
    if one.commit == other.commit:
        return uncommitted
    committed = _differing(root, one.commit, other.commit)
    if committed is None:
        return None
    return committed | uncommitted


def _differing(root: Path, *commits: str | None) -> set[str] | None:
    """The files that differ between two commits, or between one and the working tree."""
    top = _top_folder(root)
    # A stored run may come from anywhere, so only a hash is passed on to git. Without one,
    # as before the first commit, any file may differ.
    hashes = [commit for commit in commits if commit and re.fullmatch("[0-9a-f]+", commit)]
    if top is None:
        return None
    if len(hashes) == len(commits):
        paths = _git(top, "diff", "--name-only", "--no-renames", "-z", *hashes, "--")
    else:
        paths = _git(top, "ls-files", "-z")
    if paths is None:
        return None
    return {relative_name(top / path, root) for path in paths}


def relative_name(path: Path, root: Path) -> str:
    """A file's name in stored runs: the same on every machine and platform."""
    # On Windows, no relative path leads to another drive.
    if path.anchor == root.anchor:
        path = Path(os.path.relpath(path, root))
    return path.as_posix().encode(errors="backslashreplace").decode()


def _top_folder(root: Path) -> Path | None:
    for folder in (root, *root.parents):
        if (folder / ".git").exists():
            return folder
    return None


def _git(top: Path, *arguments: str) -> list[str] | None:
    """The NUL-separated lines that git prints, or None if it is missing or fails."""
    import subprocess

    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(
            command, cwd=top, stdin=subprocess.DEVNULL, capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return [os.fsdecode(line) for line in done.stdout.split(b"\0") if line]
