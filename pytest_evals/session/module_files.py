"""Where modules lie on disk, and which of them a file could import."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def file_of(module: object) -> Path | None:
    file = _file_name(module)
    return Path(os.path.abspath(file)) if file else None


def _file_name(module: object) -> str | None:
    if not issubclass(type(module), ModuleType):
        return None
    # Reading the attribute in the usual way would wake a module that loads lazily.
    file = object.__getattribute__(module, "__dict__").get("__file__")
    return file if isinstance(file, str) and file.endswith(".py") else None


def loaded_project_files() -> Iterator[tuple[str, Path]]:
    """The name and file of each loaded module that is not part of Python or of a library."""
    for name, module in sys.modules.copy().items():
        # There are thousands of modules, so those of libraries are dropped before a Path is made.
        if (file := _file_name(module)) and not _is_installed(file):
            yield name, Path(os.path.abspath(file))


def import_folder(name: str, file: Path) -> Path:
    """The folder that was on the import path when this module was found."""
    levels = name.count(".") + (file.name == "__init__.py")
    return file.parents[min(levels, len(file.parents) - 1)]


def names_in(folder: Path) -> set[str]:
    """What an import could find in a folder of the project."""
    try:
        entries = [] if _is_installed(str(folder)) else os.listdir(folder)
    except OSError:  # The import path may name a zip file, or a folder that does not exist.
        return set()
    return {entry.removesuffix(".py") for entry in entries}


def _is_installed(path: str) -> bool:
    is_package_folder = "site-packages" in path or "dist-packages" in path
    return is_package_folder or (path + os.sep).startswith(_STANDARD_LIBRARY)


def is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def is_same_file(one: Path, other: Path) -> bool:
    return one == other or one.resolve() == other.resolve()


def shared_depth(one: Path, other: Path) -> int:
    return sum(map(other.is_relative_to, (one, *one.parents)))


def words_in_reach(files: Iterable[Path]) -> set[str]:
    """Each word in these files, and in each loaded project module that such a word names.

    Code can import only a module whose name it holds. So no name outside this set is imported.
    """
    files_by_name = defaultdict(list)
    for name, file in loaded_project_files():
        files_by_name[name.partition(".")[0]].append(file)
    words: set[str] = set()
    unread = list(files)
    while unread:
        # A word after a dot is an attribute, or a part of a package.
        found = set(re.findall(r"(?<![.\w])\w+", source_of(unread.pop()))) - words
        words |= found
        unread += [file for word in found for file in files_by_name.get(word, ())]
    return words


def source_of(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
