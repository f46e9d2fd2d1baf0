"""The folder of stored runs.

Each run has a folder of its own under `runs/`, named so that the names sort in the order in which
the runs began. It holds the journal while the run lasts (or if it was killed), then the artifact
and its summary.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pytest_evals.errors import StoreError
from pytest_evals.store.files import read_run, write_run
from pytest_evals.store.journal import Journal, has_header, is_in_progress, read_journal
from pytest_evals.store.records import FORMAT, EvalResult, Gate, Run

DEFAULT_FOLDER = ".evals"
_ARTIFACT, _SUMMARY, _JOURNAL = "run.json", "summary", "journal.jsonl"
_RUN_FOLDER = re.compile(r"\d{8}T\d{12}-[0-9a-f]{8}")
_TIME_IN_NAME = "%Y%m%dT%H%M%S%f"
# The files that mark the root of a project, in the order in which pytest prefers them.
PROJECT_FILES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg", "setup.py"),
)


def project_root() -> Path:
    """Where pytest would put its rootdir, were it started here without arguments."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if any((folder / name).is_file() for name in PROJECT_FILES):
            return folder
    return here


def default_directory() -> Path:
    """The project's store, also from a subfolder of a project that has no config file."""
    here, root = Path.cwd(), project_root()
    for folder in (root, here, *here.parents):
        if (folder / DEFAULT_FOLDER).is_dir():
            return folder / DEFAULT_FOLDER
    return root / DEFAULT_FOLDER


def is_in_a_store(path: Path) -> bool:
    return bool(_RUN_FOLDER.fullmatch(path.resolve().parent.name))


class Entry(NamedTuple):
    """A stored run without its cases."""

    summary: Run
    path: Path
    in_progress: bool = False
    # The run cannot be read, and `summary` is a stand-in whose one problem says why.
    is_damaged: bool = False


class Store:
    """Begins, finishes, finds and deletes the runs in one directory.

    Several processes may use it at once, as each writes only to the folder of its own run.

    A journal holds results, but no counts and no verdict. `conclude` works those out, in place,
    for each run that is opened from its journal.
    """

    def __init__(self, directory: Path, conclude: Callable[[Run], None]) -> None:
        self.directory = directory
        self._conclude = conclude
        self._runs = directory / "runs"

    def begin(self, run: Run) -> Journal:
        """Make the run the latest one, with whatever results it holds already."""
        try:
            self._runs.mkdir(parents=True, exist_ok=True)
            self._hide_from_git()
            folder = self._new_folder(run)
            folder.mkdir()
            return Journal(folder / _JOURNAL, run)
        except OSError as error:
            raise StoreError(
                f"Cannot store runs in {self.directory}: {error.strerror}. "
                "Free some space there, or choose another folder with --eval-dir."
            ) from None

    def _hide_from_git(self) -> None:
        marker = self.directory / ".gitignore"
        if not set(os.listdir(self.directory)) <= {"runs", ".gitignore"}:
            # A folder that holds the user's own files too must not be ignored as a whole.
            marker = self._runs / ".gitignore"
        if not marker.exists() or not marker.stat().st_size:
            marker.write_bytes(b"*\n")

    def _new_folder(self, run: Run) -> Path:
        """Its name has the starting time, or a later one if the clock has stepped back."""
        time = datetime.fromisoformat(run.started)
        if names := self._folder_names():
            time = max(time, _time_in(names[0]) + timedelta(microseconds=1))
        return self._runs / f"{time.strftime(_TIME_IN_NAME)}-{run.uuid[:8]}"

    def _folder_names(self) -> list[str]:
        """Newest first."""
        if not self._runs.is_dir():
            return []
        return sorted(filter(_RUN_FOLDER.fullmatch, os.listdir(self._runs)), reverse=True)

    def finish(self, run: Run, journal: Journal) -> Path:
        """Write the artifact. If that fails, the journal stays and still opens."""
        folder = journal.path.parent
        try:
            write_run(folder / _ARTIFACT, run)
            with suppress(OSError):  # The artifact stands in for a missing or torn summary.
                (folder / _SUMMARY).write_bytes(msgspec.json.encode(_summarized(run)))
        finally:
            journal.close()
        with suppress(OSError):
            journal.path.unlink()
        return folder / _ARTIFACT

    def entries(self) -> list[Entry]:
        """Newest first."""
        return list(self.newest_first())

    def newest_first(self, *, finished_only: bool = False) -> Iterator[Entry]:
        for name in self._folder_names():
            if finished_only and not (self._runs / name / _ARTIFACT).exists():
                continue
            if entry := self._entry(self._runs / name):
                yield entry

    def _entry(self, folder: Path) -> Entry | None:
        """None if the folder holds no run."""
        with suppress(StoreError):
            return Entry(read_run(folder / _SUMMARY), folder / _ARTIFACT)
        in_progress = is_in_progress(folder / _JOURNAL)
        if (folder / _ARTIFACT).is_file():
            path = folder / _ARTIFACT
        elif has_header(folder / _JOURNAL):
            path = folder / _JOURNAL
        else:
            return None
        try:
            return Entry(_summarized(self._open(path)), path, in_progress)
        except StoreError as error:
            return Entry(_stand_in(folder, str(error)), path, in_progress, is_damaged=True)

    def find(self, reference: str | os.PathLike[str]) -> Path:
        """The file that a path, a run's name, a prefix of its uuid or "latest" stands for."""
        text = os.fspath(reference)
        if text != "latest" and os.path.isfile(text):
            return Path(text)
        if _RUN_FOLDER.fullmatch(Path(text).name) and (entry := self._entry(Path(text))):
            return entry.path
        by_prefix = []
        for entry in self.newest_first():
            if text in ("latest", entry.summary.name):
                return entry.path
            if text and entry.summary.uuid.startswith(text):
                by_prefix.append(entry)
        if len(by_prefix) == 1:
            return by_prefix[0].path
        if by_prefix:
            uuids = ", ".join(entry.summary.uuid for entry in by_prefix[:5])
            raise StoreError(f"{text!r} starts the uuid of {len(by_prefix)} runs: {uuids}.")
        if text == "latest":
            raise StoreError(f"There is no stored run in {self.directory}.")
        raise StoreError(
            f"{text!r} is not a file, nor the name or uuid of a run in {self.directory}. "
            "`pytest-evals list` shows the stored runs."
        )

    def load(self, reference: str | os.PathLike[str]) -> Run:
        return self._open(self.find(reference))

    def _open(self, path: Path) -> Run:
        if path.name != _JOURNAL:
            return read_run(path)
        run = read_journal(path)
        self._conclude(run)
        return run

    def prune(self, keep: int) -> list[Entry]:
        """Delete all but the newest `keep` runs. Runs in progress stay, and are not counted."""
        old = [entry for entry in self.newest_first() if not entry.in_progress][keep:]
        for entry in old:
            _delete(entry.path.parent)
        for name in self._folder_names():
            if _died_as_it_began(self._runs / name):
                _delete(self._runs / name)
        return old


def _died_as_it_began(folder: Path) -> bool:
    journal = folder / _JOURNAL
    # A journal is locked before its first byte is written, so an empty one may be about to begin.
    if not journal.is_file() or not journal.stat().st_size:
        return False
    return not (is_in_progress(journal) or has_header(journal) or (folder / _ARTIFACT).exists())


def _delete(folder: Path) -> None:
    try:
        for name in (_SUMMARY, _JOURNAL, _ARTIFACT):
            (folder / name).unlink(missing_ok=True)
        for draft in folder.glob(".*.tmp"):
            draft.unlink()
    except OSError as error:
        raise StoreError(f"Cannot delete {folder}: {error.strerror}.") from None
    with suppress(OSError):  # The folder stays if someone else's file is in it.
        folder.rmdir()


def _summarized(run: Run) -> Run:
    return replace(
        run,
        evals=list(map(_without_cases, run.evals)),
        unselected=list(map(_without_cases, run.unselected)),
        scope=None,
        inputs=None,
        git=run.git and replace(run.git, changes={}),
    )


def _without_cases(result: EvalResult) -> EvalResult:
    return replace(
        result, cases=[], unfinished=[], groups={}, comparison=None, variant_comparison=None
    )


def _time_in(folder_name: str) -> datetime:
    # fromisoformat() wants a dot before the microseconds.
    stamp = folder_name.partition("-")[0]
    return datetime.fromisoformat(f"{stamp[:-6]}.{stamp[-6:]}").replace(tzinfo=UTC)


def _stand_in(folder: Path, reason: str) -> Run:
    """The summary of a damaged run, so that it is listed and "latest" does not skip over it."""
    return Run(
        format=FORMAT,
        uuid=folder.name.partition("-")[2],
        status="incomplete",
        started=_time_in(folder.name).isoformat(),
        gate=Gate(False, [reason]),
        evals=[],
        problems=[reason],
    )
