"""Refusing to run an eval that would get another folder's module of the same name."""

import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator
from functools import cache
from pathlib import Path

import pytest

from pytest_evals.session.module_files import (
    file_of,
    import_folder,
    is_package,
    is_same_file,
    loaded_project_files,
    names_in,
    shared_depth,
    source_of,
    words_in_reach,
)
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
    both evals get whichever was imported first. So for each project module that is loaded, this
    asks where an eval file's own import path leads, and reports a clash if that is another file
    and the eval could import that name.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        # For each folder on the import path, the files and folders whose collection put it there.
        self._added_by: defaultdict[str, set[Path]] = defaultdict(set)
        self._eval_files: dict[Path, pytest.Collector] = {}
        # pytest imports these by their paths, and refuses by itself if it gets another file.
        self._collected: set[Path] = set()
        # Clashes that showed only while an eval file was being imported.
        self._found_early: dict[Path, str] = {}
        self._names_in = cache(names_in)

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
            self._check_conftest(path)
        return report

    def _check_conftest(self, file: Path) -> None:
        """pytest gives the name `conftest` to whichever such file it loaded last."""
        loaded = file_of(sys.modules.get("conftest"))
        own = self._conftests_above(file)
        if loaded and own and not file.is_relative_to(loaded.parent):
            imports_it = re.search(r"(?m)^\s*(from|import) conftest\b", source_of(file))
            if imports_it:
                self._found_early[file] = self._message("conftest", file, loaded, own[0])

    def _conftests_above(self, file: Path) -> list[Path]:
        candidates = (folder / "conftest.py" for folder in self._folders_above(file))
        return list(filter(Path.is_file, candidates))

    def _free_eval_file_names(self, folder: Path) -> None:
        """Two folders may each have an `evals.py`. The first has no further need of the name."""
        for name in self._names_in(folder) & sys.modules.keys():
            own, earlier = folder / f"{name}.py", file_of(sys.modules[name])
            if earlier is None or earlier not in self._eval_files or earlier == own:
                continue
            if is_eval_file(self._config, own) and own.is_file() and not is_package(folder):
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
        loaded = self._modules_with_a_namesake(on_path)
        for file, collector in list(self._eval_files.items()):
            if message := self._found_early.get(file) or self._clash(file, loaded, on_path):
                del self._eval_files[file]
                yield collector, message

    def _folders_above(self, file: Path) -> list[Path]:
        return [folder for folder in file.parents if folder.is_relative_to(self._config.rootpath)]

    def _modules_with_a_namesake(self, on_path: list[Path]) -> dict[str, Path]:
        """The file of each loaded project module whose name could also lead to another file."""
        above = {folder for file in self._eval_files for folder in self._folders_above(file)}

        # The parts of a package share this answer, and there may be thousands of them.
        @cache
        def folders_offering(package: str, home: Path) -> list[Path]:
            folders = {*on_path, *above, *_twins(home, above)}
            return [folder for folder in folders if package in self._names_in(folder)]

        modules = {}
        for name, file in loaded_project_files():
            if file in self._collected or name.endswith("conftest"):
                continue
            folders = folders_offering(name.partition(".")[0], import_folder(name, file))
            if any(other != file for other in self._files_named(name, folders)):
                modules[name] = file
        return modules

    def _clash(self, file: Path, loaded: dict[str, Path], on_path: list[Path]) -> str | None:
        for name, module_file in loaded.items():
            other = self._namesake(name, module_file, file, on_path)
            if other and self._may_import(file, name):
                return self._message(name, file, module_file, other)
        return None

    def _may_import(self, file: Path, name: str) -> bool:
        return name.partition(".")[0] in words_in_reach([file, *self._conftests_above(file)])

    def _namesake(self, name: str, loaded: Path, file: Path, on_path: list[Path]) -> Path | None:
        """The other file of this name that an eval file might have meant."""
        own_path = [folder for folder in on_path if self._is_on_own_path(folder, file)]
        package, dot, _ = name.partition(".")
        # A regular package finds its own parts, so only the package itself can clash.
        if dot and any(is_package(folder / package) for folder in own_path):
            return None
        searches = [own_path]
        home = import_folder(name, loaded)
        if str(home) not in self._added_by:
            # Nothing tells for whom its folder was added, so a nearer namesake raises doubt.
            above = self._folders_above(file)
            folders = on_path if home in on_path else [*on_path, *above, *_twins(home, above)]
            nearness = shared_depth(home, file)
            searches.append([one for one in folders if shared_depth(one, file) > nearness])
        for folders in searches:
            other = next(self._files_named(name, folders), None)
            if other and not is_same_file(other, loaded):
                return other
        return None

    def _message(self, name: str, evals: Path, loaded: Path, other: Path) -> str:
        files = {"evals": evals, "loaded": loaded, "other": other}
        names = {role: relative_name(path, self._config.rootpath) for role, path in files.items()}
        return _CLASH.format(name=name, **names)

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


def _twins(home: Path, parents: Iterable[Path]) -> list[Path]:
    """Folders such as `support/src`, where a module came from `billing/src`.

    A fixture may put such a folder on the import path and take it off again, which leaves no trace.
    """
    return [parent / home.name for parent in parents]
