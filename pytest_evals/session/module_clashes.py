"""Refusing to run an eval that would get another folder's module of the same name."""

import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from functools import cache
from pathlib import Path

import pytest

from pytest_evals.engine.events import Listener, ModuleClash
from pytest_evals.engine.project_files import is_library, project_file_of
from pytest_evals.session.nodes import EvalClass, EvalFile, is_eval_file
from pytest_evals.store.git import relative_name

_CLASH = (
    "{evals}: two modules are named {name!r}, {loaded} and {other}. Python imports only one of "
    "them, so these evals could measure the wrong code. Rename one; or make the folders packages "
    "and import each by its full name; or run each folder with a pytest command of its own."
)


class ModuleClashes:
    """Finds the project modules that an eval file would not get if it ran alone.

    Python keeps one module for each name. If `billing/` and `support/` each have an `agent.py`,
    both evals get whichever was imported first. So during collection this notes which file put
    each folder on the import path. That gives every eval file its *own path*: the import path
    without the folders that only other files added. A clash is a loaded module that the eval file
    may import, and whose name leads to another file on its own path.
    """

    listener: Listener

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        # For each folder on the import path, the files and folders whose collection put it there.
        self._added_by: defaultdict[Path, set[Path]] = defaultdict(set)
        self._eval_files: dict[Path, pytest.Collector] = {}
        # pytest imports these by their paths, and refuses by itself if it gets another file.
        self._collected: set[Path] = set()
        # The message for each eval file whose clash has been found, until it is reported.
        self._clashes: dict[Path, str] = {}
        self._modules_checked = 0
        self._names_in = cache(_names_in)

    def pytest_plugin_registered(self, plugin_name: str) -> None:
        if plugin_name.endswith("conftest.py"):
            folder = Path(plugin_name).parent
            self._added_by[folder].add(folder)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        if not isinstance(collector, pytest.Module | pytest.Directory):
            return (yield)
        path, before = collector.path, Counter(sys.path)
        if isinstance(collector, pytest.Module):
            self._collected.add(path)
            self._free_eval_file_names(path.parent)
        report = yield
        for entry in Counter(sys.path) - before:
            self._added_by[Path(os.path.abspath(entry))].add(path)
        # An eval file may have failed to import for the very reason that it got another module.
        if isinstance(collector, EvalFile) or any(isinstance(n, EvalClass) for n in report.result):
            self._eval_files[path] = collector
            self._check_conftest(path)
        return report

    def _check_conftest(self, file: Path) -> None:
        """pytest gives the name `conftest` to the one that it loaded last, so this cannot wait."""
        loaded = _file_of(sys.modules.get("conftest"))
        own = self._conftests_above(file)
        if loaded is None or not own or file.is_relative_to(loaded.parent):
            return
        if re.search(r"(?m)^\s*(from|import) conftest\b", _source(file)):
            self._add_clash(file, "conftest", loaded, own[0])

    def _free_eval_file_names(self, folder: Path) -> None:
        """Two folders may each have an `evals.py`. The first has no further need of the name."""
        for name in self._names_in(folder) & sys.modules.keys():
            own, earlier = folder / f"{name}.py", _file_of(sys.modules[name])
            if earlier is None or earlier not in self._eval_files or earlier == own:
                continue
            if is_eval_file(self._config, own) and own.is_file() and not _is_package(folder):
                del sys.modules[name]
                # Under --import-mode=append, the name would still lead to the earlier folder.
                if self._config.getoption("importmode") == "append":
                    sys.path.insert(sys.path.index(str(earlier.parent)), str(folder))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self) -> None:
        for collector, message in self._find():
            report = pytest.CollectReport(collector.nodeid, "failed", message, [])
            collector.ihook.pytest_collectreport(report=report)

    def pytest_runtest_logfinish(self) -> None:
        # A target may import its modules only when it is called. The end of the run would be too
        # late to look, as a run that was killed could then be resumed.
        if len(sys.modules) != self._modules_checked:
            self.check()

    def check(self) -> None:
        """Tell the listener of each clash that has arisen since collection."""
        for _, message in self._find():
            self.listener(ModuleClash(message))

    def _find(self) -> Iterator[tuple[pytest.Collector, str]]:
        """Each eval file that has a clash, and the message. Each is reported once."""
        self._modules_checked = len(sys.modules)
        modules = _project_modules()
        on_path = [Path(os.path.abspath(entry)) for entry in sys.path]
        above = {folder for file in self._eval_files for folder in self._folders_above(file)}

        # The parts of a package share this answer, and there may be thousands of them.
        @cache
        def folders_with(package: str, home: Path) -> list[Path]:
            folders = on_path
            if home not in on_path:
                # `billing/src` was on the path only for a while, so `support/src` may have been.
                folders = [*on_path, *above, *(parent / home.name for parent in above)]
            return [folder for folder in folders if package in self._names_in(folder)]

        for name, loaded in modules.items():
            if loaded in self._collected or name.endswith("conftest"):
                continue
            package = name.partition(".")[0]
            folders = folders_with(package, _home(name, loaded))
            if all(other == loaded for other in _files_named(name, folders)):
                continue
            on_path_now = [folder for folder in folders if folder in on_path]
            for file in self._eval_files:
                own_path = [one for one in on_path_now if self._is_on_own_path(one, file)]
                other = self._namesake(name, loaded, file, own_path, folders)
                if other and package in _words_in_reach(
                    [file, *self._conftests_above(file)], modules
                ):
                    self._add_clash(file, name, loaded, other)
        for file in list(self._clashes):
            yield self._eval_files.pop(file), self._clashes.pop(file)

    def _namesake(
        self, name: str, loaded: Path, file: Path, own_path: list[Path], folders: list[Path]
    ) -> Path | None:
        """The module that the eval file may have meant by this name, if it is not `loaded`."""
        package, dot, _ = name.partition(".")
        # A regular package finds its own parts, so only the package itself can clash.
        if dot and any(_is_package(folder / package) for folder in own_path):
            return None
        meant = _files_named(name, own_path)[:1]
        home = _home(name, loaded)
        if home not in self._added_by:
            # Nothing tells for whom that folder was added, so a nearer namesake raises doubt.
            nearer = [one for one in folders if _nearness(one, file) > _nearness(home, file)]
            meant += _files_named(name, nearer)
        return next((other for other in meant if other.resolve() != loaded.resolve()), None)

    def _is_on_own_path(self, folder: Path, file: Path) -> bool:
        adders = self._added_by.get(folder)
        return not adders or folder == file.parent or any(map(file.is_relative_to, adders))

    def _folders_above(self, file: Path) -> list[Path]:
        return [folder for folder in file.parents if folder.is_relative_to(self._config.rootpath)]

    def _conftests_above(self, file: Path) -> list[Path]:
        candidates = (folder / "conftest.py" for folder in self._folders_above(file))
        return list(filter(Path.is_file, candidates))

    def _add_clash(self, file: Path, name: str, loaded: Path, other: Path) -> None:
        paths = {"evals": file, "loaded": loaded, "other": other}
        names = {role: relative_name(path, self._config.rootpath) for role, path in paths.items()}
        self._clashes.setdefault(file, _CLASH.format(name=name, **names))


def _project_modules() -> dict[str, Path]:
    """The file of each loaded module that is not part of Python or of a library, by name."""
    files = {name: _file_of(module) for name, module in sys.modules.copy().items()}
    return {name: file for name, file in files.items() if file}


def _file_of(module: object) -> Path | None:
    """The module's source file, if it belongs to the project."""
    file = project_file_of(module)
    return Path(file) if file and file.endswith(".py") else None


def _home(name: str, file: Path) -> Path:
    """The folder that was on the import path when this module was found."""
    levels = name.count(".") + (file.name == "__init__.py")
    return file.parents[min(levels, len(file.parents) - 1)]


def _names_in(folder: Path) -> set[str]:
    """What an import could find in a folder of the project."""
    try:
        entries = [] if is_library(str(folder)) else os.listdir(folder)
    except OSError:  # The import path may name a zip file, or a folder that does not exist.
        return set()
    return {entry.removesuffix(".py") for entry in entries}


def _files_named(name: str, folders: list[Path]) -> list[Path]:
    """The files in these folders that the name could import, in the order of Python's search."""
    path = name.replace(".", "/")
    files = [folder / f"{path}{end}" for folder in folders for end in ("/__init__.py", ".py")]
    return list(filter(Path.is_file, files))


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def _nearness(folder: Path, file: Path) -> int:
    """How many leading parts the two paths share."""
    return sum(map(file.is_relative_to, (folder, *folder.parents)))


def _words_in_reach(files: list[Path], modules: dict[str, Path]) -> set[str]:
    """Each word in these files, and in each loaded module that such a word names.

    Code can import only a module whose name it holds. So no name outside this set is imported.
    """
    words: set[str] = set()
    unread = list(files)
    while unread:
        # A word after a dot is an attribute, or a part of a package.
        found = set(re.findall(r"(?<![.\w])\w+", _source(unread.pop()))) - words
        words |= found
        unread += [file for name, file in modules.items() if name.partition(".")[0] in found]
    return words


def _source(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
