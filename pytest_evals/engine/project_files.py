"""Telling the project's own code from that of Python and of installed packages."""

import os
from types import ModuleType

STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_THIS_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def is_library(path: str) -> bool:
    """Whether a file or folder is part of Python, of an installed package, or of this one."""
    is_installed = "site-packages" in path or "dist-packages" in path
    return is_installed or (path + os.sep).startswith((STANDARD_LIBRARY, _THIS_PACKAGE))


def project_file_of(module: object) -> str | None:
    """The absolute path of the module's file, if it has one that belongs to the project."""
    if not issubclass(type(module), ModuleType):
        return None
    # Reading the attribute in the usual way would wake a module that loads lazily.
    file = object.__getattribute__(module, "__dict__").get("__file__")
    if isinstance(file, str) and not file.startswith("<") and not is_library(file):
        return os.path.abspath(file)
    return None
