"""Letting two folders that are not packages each have an `evals.py`, or an `agent.py`.

Python keeps one module for each name, so an eval would quietly measure the agent that another
folder had imported first. Where folders offer the same name, each eval therefore gets the module
that it would get if it ran alone, and ordinary tests get the one that they would without evals.
"""

import os
import sys
from collections import defaultdict
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import pytest

from pytest_evals.errors import DeclarationError
from pytest_evals.session.nodes import EvalFile


class _Place(NamedTuple):
    folder: Path
    # Evals or their fixtures may be declared here.
    is_for_evals: bool


class Siblings:
    def __init__(self, config: pytest.Config) -> None:
        self._is_prepended = config.getoption("importmode") == "prepend"
        self._shared: list[Path] = [*config.getini("pythonpath"), config.rootpath]
        self._folders: set[Path] = set()
        # By top-level name, the folders that have it, and whether as more than a bare folder.
        self._offers: defaultdict[str, dict[Path, bool]] = defaultdict(dict)
        self._contested: set[str] = set()
        # Where an ordinary test first got each name from; None if an eval came first.
        self._first: dict[str, Path | None] = {}
        # By folder, the names of its own that its conftest.py imported.
        self._pinned: dict[Path, set[str]] = {}
        self._conftests: dict[Path, object] = {}
        # The import path as each conftest.py left it.
        self._paths: dict[Path, list[str]] = {}
        self._put_aside: dict[tuple[str, Path], dict[str, ModuleType]] = {}
        self._places: dict[Path, _Place] = {}
        self._place: _Place | None = None
        self._parent: object = None
        self._misled: dict[Path, str] = {}
        for folder in self._shared:
            self._learn(folder)

    def pytest_plugin_registered(self, plugin: object, plugin_name: str) -> None:
        if plugin_name.endswith("conftest.py"):
            self._learn(folder := _import_root(Path(plugin_name).parent))
            self._conftests[folder], self._paths[folder] = plugin, sys.path.copy()
            loaded = self._offers.keys() & sys.modules.keys()
            self._pinned[folder] = {name for name in loaded if self._home(name) == folder}

    def pytest_sessionstart(self) -> None:
        """pytest has imported the conftest.py of each path on the command line already."""
        for folder, conftest in self._conftests.items() if self._contested else ():
            for value in vars(conftest).values():
                name = getattr(value, "__name__" if type(value) is ModuleType else "__module__", "")
                if (name := str(name).partition(".")[0]) in self._contested:
                    place = _Place(folder, is_for_evals=True)
                    home, wanted = self._home(name), self._wanted(name, place, self._path(folder))
                    if home and wanted and home != wanted:
                        self._misled[folder] = f"{name!r} from {home} in place of its own"

    def check(self, file: Path) -> None:
        for folder in (folder for folder in file.parents if folder in self._misled):
            raise DeclarationError(
                f"{folder / 'conftest.py'} imported {self._misled[folder]}. Import it inside the "
                "fixture, or rename one of the two."
            )

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        path = collector.path
        if isinstance(collector, pytest.Module):
            source = path.read_bytes() if os.access(path, os.R_OK) else b""
            may_declare = b"pytest_evals" in source or b"class Meta" in source
            self._places[path] = _Place(
                _import_root(path.parent), isinstance(collector, EvalFile) or may_declare
            )
            self._enter(self._places[path])
        elif isinstance(collector, pytest.Dir) and (path / "conftest.py").exists():
            self._enter(_Place(_import_root(path), is_for_evals=True))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self._contested and item.parent is not self._parent:
            self._parent = item.parent
            if place := self._places.get(item.path):
                self._enter(place)

    def _learn(self, folder: Path) -> None:
        if folder in self._folders or _is_package(folder) or not folder.is_dir():
            return
        self._folders.add(folder)
        for entry in os.listdir(folder):
            name = entry.removesuffix(".py")
            if not name.isidentifier() or name in ("conftest", "__pycache__"):
                continue
            is_regular = entry != name or _is_package(folder / name)
            if is_regular or any((folder / name).glob("*.py")):
                self._offers[name][folder] = is_regular or self._offers[name].get(folder, False)
                if len(self._offers[name]) > 1:
                    self._contested.add(name)

    def _enter(self, place: _Place) -> None:
        if place == self._place:
            return
        if place.folder not in self._folders and str(place.folder) in sys.path:
            self._shared.append(place.folder)  # Not pytest but the project put it there.
        self._learn(place.folder)
        was_for_evals = self._place and self._place.is_for_evals
        for name in (self._offers.keys() & sys.modules.keys()) - self._first.keys():
            self._first[name] = None if was_for_evals else self._home(name)
        self._place = place
        if self._contested:
            sys.path[:] = self._path(place.folder)
        for name in self._contested:
            if wanted := self._wanted(name, place, sys.path):
                self._swap(name, wanted)

    def _path(self, folder: Path) -> list[str]:
        """The import path of a file run alone, and then other folders, which shadow nothing."""
        own = self._own(folder)
        others = set(map(str, self._folders.difference(own, self._shared)))
        left = next((self._paths[one] for one in own if one in self._paths), [])
        rank = {entry: index for index, entry in enumerate(dict.fromkeys(left))}
        entries = list(dict.fromkeys([*sys.path, str(folder)]))
        later = -1 if self._is_prepended else len(rank)
        entries.sort(key=lambda entry: (entry in others, rank.get(entry, later)))
        return list(dict.fromkeys([str(folder)] * self._is_prepended + entries))

    def _own(self, folder: Path) -> list[Path]:
        """The folders that pytest puts on the path for a file in this one, nearest first."""
        return [folder, *(parent for parent in folder.parents if parent in self._conftests)]

    def _wanted(self, name: str, place: _Place, path: list[str]) -> Path | None:
        own, offers = self._own(place.folder), self._offers[name]
        for folder in reversed(own):
            if name in self._pinned.get(folder, ()):
                return folder
        if not place.is_for_evals and self._first.get(name):
            return self._first[name]
        near = {str(folder): folder for folder in (*own, *self._shared) if folder in offers}
        within_reach = [near[entry] for entry in path if entry in near]
        # Bare folders come last, as for Python, and those within reach are parts of one package.
        regular = next((folder for folder in within_reach if offers[folder]), None)
        if regular or not within_reach or self._home(name) in within_reach:
            return regular
        return within_reach[0]

    def _swap(self, name: str, wanted: Path) -> None:
        home = self._home(name)
        if home == wanted or (home is None and name in sys.modules):
            return
        if home is not None:
            self._put_aside[name, home] = {part: sys.modules.pop(part) for part in _parts(name)}
        sys.modules.update(self._put_aside.pop((name, wanted), {}))

    def _home(self, name: str) -> Path | None:
        """Which of the folders the module that is now imported came from."""
        if name not in sys.modules:
            return None
        for part in [name] if getattr(sys.modules[name], "__file__", None) else _parts(name):
            file = Path(getattr(sys.modules[part], "__file__", None) or "")
            for folder in self._offers[name]:
                if file == folder / f"{name}.py" or file.is_relative_to(folder / name):
                    return folder
        return None


def _parts(name: str) -> list[str]:
    return [part for part in list(sys.modules) if part.partition(".")[0] == name]


def _import_root(folder: Path) -> Path:
    """What pytest puts on the path for a file in this folder."""
    return next((one for one in (folder, *folder.parents) if not _is_package(one)), folder)


def _is_package(folder: Path) -> bool:
    return os.path.exists(folder / "__init__.py")
