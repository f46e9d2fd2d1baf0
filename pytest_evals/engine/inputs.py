"""Watching which of the project's files a run reads."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FrameType

from pytest_evals.engine.main_program import source_without_a_file, without_resume_keywords
from pytest_evals.engine.project_files import STANDARD_LIBRARY, is_library, project_file_of
from pytest_evals.engine.settings import RunSettings
from pytest_evals.engine.variables import (
    StartingEnvironment,
    dotenv_hash,
    hash_variables,
    is_dotenv,
    variables_named_in,
)
from pytest_evals.store.git import relative_name
from pytest_evals.store.hashes import file_hash, short_hash
from pytest_evals.store.records import NO_FILE, FileState, Inputs, Run

# A larger file is data, and is not searched for the names of variables.
_LARGEST_TEXT = 500_000
# What these modules open is the run's own bookkeeping, such as a baseline or pytest's cache.
_BOOKKEEPERS = (
    *("pytest_evals.store.", "pytest_evals.session.", "pytest_evals.engine."),
    *("pytest_evals.reports.", "_pytest.", "coverage.", "hypothesis."),
)
_PYTEST_BYTECODE = re.compile(r"(.*)__pycache__.([^.]+)\.[\w-]+-pytest-[\w.]+\.pyc")
_QUOTED_NAME = re.compile(r"""(?<=["'])[\w.][\w./-]{0,200}(?=["'])""")
# The name of an output, as in `open("out.txt", "w")` or `frame.to_csv("out.csv")`.
_WRITTEN_NAME = re.compile(
    r"""\.(?:to_|write_|save)\w*\(\s*["'][\w./-]+|["'][\w./-]+["'](?:,\s*["'][wax]b?["']|\)\.write_)"""
)

_watchers: list["InputWatcher"] = []
# Code may keep what it read in one run, and use it in the next without opening the file again.
_read_by_earlier_runs: set[str] = set()


class InputWatcher:
    """Reports each project file that this process imports, reads or writes, once.

    An audit hook hears of every `open()` and of every module that is executed. A file is hashed
    when it is first seen, together with the environment variables that it names, and reported at
    once so that the record outlives a kill. A Python file belongs to the project unless it is
    installed, a `.env` file always, and any other file if it is under the project's root.

    Make the watcher before users' code is imported, call `report_to` once the settings are known,
    and `stop` at the end. The variables are those that were set when the watcher was made, so
    whatever the run itself sets later is left out.

    Attributes:
        variables: The hash of each variable that may be compared, known after `report_to`.
    """

    def __init__(self) -> None:
        self.variables: dict[str, str] = {}
        self._environment = StartingEnvironment()
        self._process_id = os.getpid()
        self._on_seen: Callable[[Inputs], None] | None = None
        self._loaded_before = list(_loaded_files())
        # Each path that was noted, and whether that was for writing.
        self._noted: set[tuple[str, bool]] = set()
        self._states: dict[str, FileState | None] = {}
        # When each SQLite database was last modified, as of the first connection to it.
        self._databases: dict[str, float | None] = {}
        _install_hook()
        _watchers.append(self)

    def report_to(
        self,
        on_seen: Callable[[Inputs], None],
        settings: RunSettings,
        variables: dict[str, str] | None = None,
    ) -> None:
        """Pass what was seen so far to `on_seen`, and from now on each new file, on any thread.

        An xdist worker inherits whatever a conftest.py set in the controller, so it is given the
        `variables` of the controller's watcher in place of its own.
        """
        self._root = Path(os.path.realpath(settings.root))
        if variables is None:
            variables = hash_variables(self._environment.variables, settings.ignore_env)
        self.variables = variables
        self._on_seen = on_seen
        for path, is_write in self._noted.copy():
            self._report_file(path, is_write=is_write)
        for path in self._loaded_before:
            self.note(path, is_write=False)

    def report_caller(self) -> None:
        """Report the program that calls `evaluate()`, and what it may have read before the call.

        Those reads could not be watched. So each existing file counts as read that the program,
        or a module that it loaded, names in quotes. So do `.env`, and whatever earlier runs in this
        process read. A log file that was opened before the call counts as written.
        """
        for earlier in _read_by_earlier_runs.copy():
            self.note(earlier, is_write=False)
        for log_file in _log_files():
            self.note(log_file, is_write=True)
        sources = [Path(path) for path in self._loaded_before]
        if script := project_file_of(sys.modules.get("__main__")):
            sources.append(Path(script))
            source = without_resume_keywords(_text_of(Path(script)))
            self._report(relative_name(_real(script), self._root), self._state_of_text(source))
        texts = [(_text_of(path), path.parent) for path in sources]
        if (interactive := source_without_a_file()) is not None:
            texts.append((interactive, Path.cwd()))
            self._report(NO_FILE, self._state_of_text(interactive))
        names_in = cache(_names_in)
        for text, folder in texts:
            for path in _files_named_in(text, [folder, Path.cwd(), self._root], names_in):
                self.note(str(path), is_write=False)

    def stop(self) -> None:
        if self in _watchers:
            for path in self._databases.copy():
                self.note_database(path)
            _watchers.remove(self)
            self._environment.note_end_of_run()
            _read_by_earlier_runs.update(
                path for path, is_write in self._noted.copy() if not is_write
            )

    def current(self, earlier: Run) -> Inputs:
        """What this process has seen, and the earlier run's files as they are now."""
        files = self._states.copy()
        for name, state in (earlier.inputs or Inputs({})).files.items():
            if state is None:
                files[name] = None
            elif name not in files and name != NO_FILE:
                files[name] = self._state_of_file(self._root / name)
        return Inputs(files)

    def note_database(self, path: str) -> None:
        """SQLite's writes cannot be heard, so they are inferred from the file's modification."""
        modified = os.path.getmtime(path) if os.path.exists(path) else None
        if self._databases.setdefault(path, modified) != modified:
            self.note(path, is_write=True)

    def note(self, path: str, *, is_write: bool) -> None:
        # A forked child has a copy of the watcher, but must not write to its parent's journal.
        if (path, is_write) in self._noted or os.getpid() != self._process_id:
            return
        self._noted.add((path, is_write))
        if self._on_seen:
            self._report_file(path, is_write=is_write)

    def _report_file(self, path: str, *, is_write: bool) -> None:
        file = _real(path)
        counts_anywhere = file.suffix == ".py" or is_dotenv(file.name)
        if not (counts_anywhere or file.is_relative_to(self._root)) or os.path.isdir(file):
            return
        name = relative_name(file, self._root)
        if not {".git", "__pycache__"}.isdisjoint(name.split("/")):
            return
        if is_write:
            self._report(name, None)
        elif name not in self._states:
            self._report(name, self._state_of_file(file))

    def _report(self, name: str, state: FileState | None) -> None:
        assert self._on_seen is not None
        self._states[name] = state
        self._on_seen(Inputs({name: state}))

    def _state_of_file(self, file: Path) -> FileState:
        text = _text_of(file)
        variables = variables_named_in(text, self.variables)
        if is_dotenv(file.name):
            return FileState(dotenv_hash(text), variables)
        return FileState(file_hash(file), variables)

    def _state_of_text(self, text: str) -> FileState:
        digest = short_hash(text.encode(errors="surrogateescape"))
        return FileState(digest, variables_named_in(text, self.variables))


@cache
def _install_hook() -> None:
    """An audit hook cannot be removed, so one serves every watcher that the process will have."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[object, ...]) -> None:
    """Python calls this very often, and an error here would be raised in the user's code."""
    if event not in {"open", "exec", "os.rename", "sqlite3.connect"} or not _watchers:
        return
    with suppress(OSError, ValueError):
        match event, arguments:
            case "exec", (CodeType() as code,):
                if not is_library(code.co_filename) and os.path.isfile(code.co_filename):
                    _note(os.path.abspath(code.co_filename), is_write=False)
            case "open", (path, _, int(flags)):
                _note_access(path, is_write=bool(flags & (os.O_WRONLY | os.O_RDWR)))
            case "os.rename", (_, destination, *_):
                _note_access(destination, is_write=True)
            case "sqlite3.connect", (str() | os.PathLike() as path,):
                for watcher in _watchers.copy():
                    watcher.note_database(os.path.abspath(path))


def _note_access(path: object, *, is_write: bool) -> None:
    if not isinstance(path, str | bytes | os.PathLike):
        return  # It is a file descriptor.
    file = os.path.abspath(os.fsdecode(path))
    if is_library(file):
        return
    if found := _PYTEST_BYTECODE.fullmatch(file):
        # In older versions of pytest, this code runs under its old path if the project has moved.
        _note(f"{found[1]}{found[2]}.py", is_write=False)
    elif not _caller().startswith(_BOOKKEEPERS):
        _note(file, is_write=is_write)


def _note(path: str, *, is_write: bool) -> None:
    for watcher in _watchers.copy():
        watcher.note(path, is_write=is_write)


def _caller() -> str:
    """The name of the module that is opening a file, through however much standard library."""
    # Frames 0 to 2 are this function, `_note_access` and `_audit`.
    frame: FrameType | None = sys._getframe(2).f_back
    while frame:
        if not _is_standard_library(frame.f_code.co_filename):
            return str(frame.f_globals.get("__name__"))
        frame = frame.f_back
    return ""


def _is_standard_library(path: str) -> bool:
    return path.startswith(("<frozen", STANDARD_LIBRARY)) and "site-packages" not in path


def _log_files() -> Iterator[str]:
    if logging := sys.modules.get("logging"):
        for logger in (logging.root, *logging.root.manager.loggerDict.copy().values()):
            for handler in getattr(logger, "handlers", ()):
                if isinstance(handler, logging.FileHandler):
                    yield handler.baseFilename


def _loaded_files() -> Iterator[str]:
    for module in sys.modules.copy().values():
        file = project_file_of(module)
        if file and module is not sys.modules.get("__main__"):
            yield file


def _real(path: str) -> Path:
    """A link to a file keeps its own name, so that pointing it elsewhere shows as a change."""
    folder, name = os.path.split(path)
    return Path(os.path.realpath(folder), name)


def _text_of(file: Path) -> str:
    with suppress(OSError):
        if file.is_file() and (file.suffix == ".py" or file.stat().st_size <= _LARGEST_TEXT):
            return file.read_bytes().decode(errors="surrogateescape")
    return ""


def _files_named_in(
    text: str, folders: list[Path], names_in: Callable[[Path], set[str]]
) -> Iterator[Path]:
    """The files that quoted names lead to, from these folders or from one named before them."""
    for name in dict.fromkeys([".env", *_QUOTED_NAME.findall(_WRITTEN_NAME.sub("", text))]):
        for folder in dict.fromkeys(folders):
            if name.partition("/")[0] in names_in(folder):
                path = Path(os.path.normpath(folder / name))
                if os.path.isdir(path):
                    folders.append(path)
                elif os.path.isfile(path):
                    yield path


def _names_in(folder: Path) -> set[str]:
    try:
        return {".", "..", *os.listdir(folder)}
    except OSError:
        return set()
