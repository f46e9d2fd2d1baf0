"""Letting two folders that are not packages each have an `evals.py`, or an `agent.py`."""

import os
import sys
from pathlib import Path
from types import ModuleType


class Siblings:
    """Python keeps one module for each name, so the other folder's is put aside meanwhile.

    Otherwise the second eval would quietly measure the first one's agent.
    """

    def __init__(self) -> None:
        self._put_aside: dict[Path, dict[str, ModuleType]] = {}

    def prefer(self, folder: Path) -> None:
        if (folder / "__init__.py").exists():
            return
        self._put_aside.setdefault(folder, {})
        if len(self._put_aside) == 1:
            return
        names = {name.removesuffix(".py") for name in os.listdir(folder)} - {"conftest"}
        for name, module in list(sys.modules.items()):
            top = name.partition(".")[0]
            if top in names and (owner := self._owner(module, top)) not in (None, folder):
                assert owner is not None
                self._put_aside[owner][name] = sys.modules.pop(name)
        sys.modules.update(self._put_aside[folder])
        self._put_aside[folder].clear()
        sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]

    def _owner(self, module: ModuleType, top: str) -> Path | None:
        if file := getattr(module, "__file__", None):
            for folder in self._put_aside:
                if Path(file) == folder / f"{top}.py" or Path(file).is_relative_to(folder / top):
                    return folder
        return None
