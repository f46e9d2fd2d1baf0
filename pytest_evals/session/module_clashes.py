"""Refusing to run an eval that would get another folder's module of the same name."""

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator
from functools import cache
from pathlib import Path
from types import ModuleType

import pytest

from pytest_evals.results.git import relative_name
from pytest_evals.session.nodes import EvalClass, EvalFile, is_eval_file

_CLASH = (
    "{evals}: two modules are named {name!r}, {loaded} and {other}. Python imports only one of "
    "them, so these evals could measure the wrong code. Rename one; or make the folders packages "
    "and import each by its full name; or run each folder with a pytest command of its own."
)


class ModuleClashes:
    """Finds the project modules that an eval file would not get if it ran alone.

    Python keeps one module for each name. If `billing/` and `support/` each have an `agent.py`,
    both evals get whichever was imported first. So for each project module that is loaded, this
    asks where an eval file's own import path leads, and reports a clash if that is another file.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        # For each folder on the import path, the files and folders whose collection put it there.
        self._added_by: defaultdict[str, set[Path]] = defaultdict(set)
        self._eval_files: dict[Path, pytest.Collector] = {}
        # pytest imports these by their paths, and refuses by itself if it gets another file.
        self._collected: set[Path] = set()
        self._names_in = cache(_names_in)

    def pytest_plugin_registered(self, plugin_name: str) -> None:
        if plugin_name.endswith("conftest.py"):
            folder = Path(plugin_name).parent
            self._added_by[str(folder)].add(folder)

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
            self._added_by[os.path.abspath(entry)].add(path)
        # An eval file may have failed to import for the very reason that it got another module.
        if isinstance(collector, EvalFile) or any(isinstance(n, EvalClass) for n in report.result):
            self._eval_files[path] = collector
        return report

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
        for collector, message in self.find():
            report = pytest.CollectReport(collector.nodeid, "failed", message, [])
            collector.ihook.pytest_collectreport(report=report)

    def find(self) -> Iterator[tuple[pytest.Collector, str]]:
        """Each eval file that has a clash, and the message. Each is reported once."""
        on_path = list(dict.fromkeys(Path(os.path.abspath(entry)) for entry in sys.path))
        above = {folder for file in self._eval_files for folder in self._folders_above(file)}
        loaded = self._modules_with_a_namesake({*on_path, *above})
        for file, collector in list(self._eval_files.items()) if loaded else ():
            if message := self._clash(file, loaded, on_path):
                del self._eval_files[file]
                yield collector, message

    def _folders_above(self, file: Path) -> list[Path]:
        return [folder for folder in file.parents if folder.is_relative_to(self._config.rootpath)]

    def _modules_with_a_namesake(self, folders: set[Path]) -> dict[str, Path]:
        """The file of each loaded project module whose name could also lead to another file."""
        offered = set().union(*map(self._names_in, folders))
        modules = {}
        for name, module in sys.modules.copy().items():
            if name.partition(".")[0] not in offered or name.endswith("conftest"):
                continue
            # A regular package finds its own parts, so only the package itself can clash.
            is_part = _file_of(sys.modules.get(name.rpartition(".")[0])) is not None
            file = None if is_part else _file_of(module)
            if file is None or file in self._collected or _is_installed(file):
                continue
            if any(other != file for other in self._files_named(name, folders)):
                modules[name] = file
        return modules

    def _clash(self, file: Path, loaded: dict[str, Path], on_path: list[Path]) -> str | None:
        own_path = [folder for folder in on_path if self._is_on_own_path(folder, file)]
        for name, module_file in loaded.items():
            home = _import_folder(name, module_file)
            searches = [own_path]
            if str(home) not in self._added_by:
                # Nothing tells for whom its folder was added, so a nearer namesake raises doubt.
                folders = on_path if home in on_path else on_path + self._folders_above(file)
                nearness = _shared_depth(home, file)
                searches.append([one for one in folders if _shared_depth(one, file) > nearness])
            for folders in searches:
                other = next(self._files_named(name, folders), None)
                if other and not _is_same_file(other, module_file):
                    files = {"evals": file, "loaded": module_file, "other": other}
                    root = self._config.rootpath
                    names = {role: relative_name(path, root) for role, path in files.items()}
                    return _CLASH.format(name=name, **names)
        return None

    def _is_on_own_path(self, folder: Path, file: Path) -> bool:
        """Whether the folder would be on the import path if this file were collected alone."""
        adders = self._added_by.get(str(folder))
        return not adders or folder == file.parent or any(map(file.is_relative_to, adders))

    def _files_named(self, name: str, folders: Iterable[Path]) -> Iterator[Path]:
        parts = name.split(".")
        for folder in folders:
            if parts[0] in self._names_in(folder):
                base = folder.joinpath(*parts)
                for candidate in (base / "__init__.py", base.with_suffix(".py")):
                    if candidate.is_file():
                        yield candidate


def _file_of(module: object) -> Path | None:
    if not issubclass(type(module), ModuleType):
        return None
    # Reading the attribute in the usual way would wake a module that loads lazily.
    file = object.__getattribute__(module, "__dict__").get("__file__")
    return Path(os.path.abspath(file)) if isinstance(file, str) and file.endswith(".py") else None


def _import_folder(name: str, file: Path) -> Path:
    """The folder that was on the import path when this module was found."""
    levels = name.count(".") + (file.name == "__init__.py")
    return file.parents[min(levels, len(file.parents) - 1)]


def _names_in(folder: Path) -> set[str]:
    """What an import could find in a folder of the project."""
    try:
        entries = [] if _is_installed(folder) else os.listdir(folder)
    except OSError:  # The import path may name a zip file, or a folder that does not exist.
        return set()
    return {entry.removesuffix(".py") for entry in entries}


def _is_installed(path: Path) -> bool:
    is_package_folder = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_package_folder or path.is_relative_to(os.path.dirname(os.__file__))


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def _is_same_file(one: Path, other: Path) -> bool:
    return one == other or one.resolve() == other.resolve()


def _shared_depth(one: Path, other: Path) -> int:
    return sum(map(other.is_relative_to, (one, *one.parents)))
