"""Where a class was declared."""

import sys
from pathlib import Path
from types import FrameType


def declaring_file(cls: type) -> Path | None:
    """Call this while the class is being created. None in a notebook.

    It is read from the stack, as a file loaded by path or by runpy may not be in sys.modules.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__") != cls.__module__:
        frame = frame.f_back
    file = frame.f_globals.get("__file__") if frame else None
    return Path(file).absolute() if file else None
