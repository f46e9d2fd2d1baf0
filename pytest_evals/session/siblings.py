"""Letting two folders that are not packages each have an `evals.py`, or an `agent.py`."""

import os
import sys
from pathlib import Path
from types import ModuleType

import pytest

from pytest_evals.errors import DeclarationError


class Siblings:
    """Python keeps one module for each name, so the other folder's is put aside meanwhile.

    Otherwise an eval would quietly measure the agent that another folder had imported first.
    """

    def __init__(self) -> None:
        self._put_aside: dict[Path, dict[str, ModuleType]] = {}
        self._preferred: Path | None = None
        self._parent: object = None
        # Folders whose conftest.py got another's module, with that module's file.
        self._misled: dict[Path, Path] = {}

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """pytest has imported the conftest.py of each path on the command line already."""
        plugins = session.config.pluginmanager.list_name_plugin()
        conftests = {
            Path(name).parent: one for name, one in plugins if name.endswith("conftest.py")
        }
        conftests = {folder: one for folder, one in conftests.items() if not _is_package(folder)}
        self._put_aside = {folder: {} for folder in conftests}
        for folder, conftest in conftests.items() if len(conftests) > 1 else ():
            foreign = self._foreign(folder)
            for value in vars(conftest).values():
                name = getattr(value, "__name__" if type(value) is ModuleType else "__module__", "")
                if isinstance(name, str) and name in foreign:
                    self._misled[folder] = foreign[name]

    def check(self, file: Path) -> None:
        for folder in (folder for folder in file.parents if folder in self._misled):
            raise DeclarationError(
                f"{folder / 'conftest.py'} imported a module from {self._misled[folder]} in place "
                "of its own of that name. Import it inside the fixture, or rename one of the two."
            )

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            self._prefer(collector.path.parent)
        elif isinstance(collector, pytest.Dir) and (collector.path / "conftest.py").exists():
            self._prefer(collector.path)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item.parent is not self._parent:
            self._parent = item.parent
            if item.path.parent in self._put_aside:
                self._prefer(item.path.parent)

    def _prefer(self, folder: Path) -> None:
        if folder == self._preferred or _is_package(folder):
            return
        self._preferred = folder
        self._put_aside.setdefault(folder, {})
        if len(self._put_aside) == 1:
            return
        foreign = self._foreign(folder)
        for name, owner in foreign.items():
            self._put_aside[owner][name] = sys.modules.pop(name)
        sys.modules.update(self._put_aside[folder])
        self._put_aside[folder].clear()
        sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]

    def _foreign(self, folder: Path) -> dict[str, Path]:
        """Other folders' imported modules that are named like this one's own, and those folders."""
        names = {name.removesuffix(".py") for name in os.listdir(folder)} - {"conftest"}
        return {
            name: owner
            for name, module in list(sys.modules.items())
            if (top := name.partition(".")[0]) in names
            and (owner := self._owner(module, top))
            and owner != folder
            and _are_rivals(top, folder, owner)
        }

    def _owner(self, module: ModuleType, top: str) -> Path | None:
        if file := getattr(module, "__file__", None):
            for folder in self._put_aside:
                if Path(file) == folder / f"{top}.py" or Path(file).is_relative_to(folder / top):
                    return folder
        return None


def _are_rivals(name: str, folder: Path, other: Path) -> bool:
    """A bare folder such as tests/app mirrors the project's app, and is not meant to replace it."""
    if (folder / f"{name}.py").exists() or _is_package(folder / name):
        return True
    is_nested = folder.is_relative_to(other) or other.is_relative_to(folder)
    return not is_nested and not _is_package(other / name) and any((folder / name).glob("*.py"))


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").exists()
