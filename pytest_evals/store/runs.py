"""The folder of stored runs.

Each run has a folder of its own under `runs/`, named so that the names sort by starting time. It
holds the journal while the run lasts (or if it was killed), then the artifact and its summary.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pytest_evals.analysis.verdict import conclude
from pytest_evals.errors import StoreError
from pytest_evals.store.files import read_run, write_run
from pytest_evals.store.journal import Journal, is_in_progress, read_journal
from pytest_evals.store.records import FORMAT, Gate, Run

DEFAULT_FOLDER = ".evals"
_ARTIFACT, _SUMMARY, _JOURNAL = "run.json", "summary", "journal.jsonl"
_RUN_FOLDER = re.compile(r"\d{8}T\d{12}-[0-9a-f]{8}")
_PROJECT_FILES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg", "setup.py"),
)


def project_root() -> Path:
    """Where pytest would put its rootdir, were it started here without arguments."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if any((folder / name).is_file() for name in _PROJECT_FILES):
            return folder
    return here


def is_in_a_store(path: Path) -> bool:
    return bool(_RUN_FOLDER.fullmatch(path.resolve().parent.name))


class Entry(NamedTuple):
    """A stored run without its cases."""

    summary: Run
    path: Path
    in_progress: bool


class Store:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._runs = directory / "runs"

    @classmethod
    def default(cls) -> "Store":
        """The project's store, also from a subfolder of a project that has no config file."""
        here, root = Path.cwd(), project_root()
        stores = (folder / DEFAULT_FOLDER for folder in (root, here, *here.parents))
        return cls(next((store for store in stores if store.is_dir()), root / DEFAULT_FOLDER))

    def begin(self, run: Run) -> Journal:
        try:
            self._runs.mkdir(parents=True, exist_ok=True)
            self._hide_from_git()
            self._folder(run).mkdir()
            return Journal(self.journal_path(run), run)
        except OSError as error:
            raise StoreError(
                f"Cannot store runs in {self.directory}: {error.strerror}. "
                "Free some space there, or choose another folder with --eval-dir."
            ) from None

    def _hide_from_git(self) -> None:
        # A folder that holds the user's own files too must not be ignored as a whole.
        is_ours = set(os.listdir(self.directory)) <= {"runs", ".gitignore"}
        marker = (self.directory if is_ours else self._runs) / ".gitignore"
        if not marker.exists() or not marker.stat().st_size:
            marker.write_bytes(b"*\n")

    def finish(self, run: Run, journal: Journal) -> Path:
        """Write the artifact. If that fails, the journal stays and still opens."""
        folder = self._folder(run)
        try:
            write_run(folder / _ARTIFACT, run)
            with suppress(OSError):  # The artifact stands in for a missing or torn summary.
                (folder / _SUMMARY).write_bytes(msgspec.json.encode(_summarized(run)))
        finally:
            journal.close()
        with suppress(OSError):
            (folder / _JOURNAL).unlink()
        return folder / _ARTIFACT

    def journal_path(self, run: Run) -> Path:
        return self._folder(run) / _JOURNAL

    def _folder(self, run: Run) -> Path:
        stamp = re.sub(r"[^\dT]", "", run.started.partition("+")[0])
        return self._runs / f"{stamp}-{run.uuid[:8]}"

    def entries(self) -> list[Entry]:
        """Newest first."""
        return list(self.newest_first())

    def newest_first(self, *, finished_only: bool = False) -> Iterator[Entry]:
        names = os.listdir(self._runs) if self._runs.is_dir() else []
        for name in sorted(filter(_RUN_FOLDER.fullmatch, names), reverse=True):
            if finished_only and not (self._runs / name / _ARTIFACT).exists():
                continue
            if entry := _entry(self._runs / name):
                yield entry

    def find(self, reference: str | os.PathLike[str]) -> Path:
        """The file that a path, a run's name, a prefix of its uuid or "latest" stands for."""
        text = os.fspath(reference)
        if text != "latest" and os.path.isfile(text):
            return Path(text)
        if _RUN_FOLDER.fullmatch(Path(text).name) and (entry := _entry(Path(text))):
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
        return _open(self.find(reference))

    def prune(self, keep: int) -> list[Entry]:
        """Delete all but the newest `keep` runs. Runs in progress stay, and are not counted."""
        doomed = [entry for entry in self.newest_first() if not entry.in_progress][keep:]
        for entry in doomed:
            folder = entry.path.parent
            try:
                for name in (_SUMMARY, _JOURNAL, _ARTIFACT):
                    (folder / name).unlink(missing_ok=True)
                for draft in folder.glob(".*.tmp"):
                    draft.unlink()
            except OSError as error:
                raise StoreError(f"Cannot delete {folder}: {error.strerror}.") from None
            with suppress(OSError):  # Someone else's file is in there.
                folder.rmdir()
        return doomed


def _open(path: Path) -> Run:
    if path.name != _JOURNAL:
        return read_run(path)
    run = read_journal(path)
    conclude(run)
    return run


def _entry(folder: Path) -> Entry | None:
    with suppress(StoreError):
        return Entry(read_run(folder / _SUMMARY), folder / _ARTIFACT, in_progress=False)
    in_progress = is_in_progress(folder / _JOURNAL)
    for path in (folder / _ARTIFACT, folder / _JOURNAL):
        # An empty journal belongs to a run that is starting this instant.
        if path.is_file() and (path.name == _ARTIFACT or path.stat().st_size):
            try:
                return Entry(_summarized(_open(path)), path, in_progress)
            except StoreError as error:
                return Entry(_unreadable(folder, str(error)), path, in_progress)
    return None


def _summarized(run: Run) -> Run:
    evals = [
        replace(result, cases=[], spare=[], groups={}, comparison=None, variant_comparison=None)
        for result in run.evals
    ]
    return replace(run, evals=evals, scope=None, git=run.git and replace(run.git, changes={}))


def _unreadable(folder: Path, reason: str) -> Run:
    """A stand-in, so that a damaged run is listed and "latest" does not skip over it."""
    from datetime import UTC, datetime

    stamp, _, uuid = folder.name.partition("-")
    started = datetime.strptime(stamp, "%Y%m%dT%H%M%S%f").replace(tzinfo=UTC)
    return Run(
        format=FORMAT,
        uuid=uuid,
        status="incomplete",
        started=started.isoformat(),
        gate=Gate(False, [reason]),
        evals=[],
        problems=[reason],
    )
