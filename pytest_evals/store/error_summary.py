"""What went wrong, from a stored error, without the frames."""

import re

_FRAME = re.compile(r'^[ |]*+File "', re.MULTILINE)
# A frame's lines are indented. In an exception group, all lines have a margin as well.
_AFTER_FRAME = re.compile(r"^(?: *+\| )?(?=[^ \n])", re.MULTILINE)
_GROUP_DRAWING = re.compile(r"^ ++(?:\||\+-.*)", re.MULTILINE)


def error_summary(error: str) -> str:
    """The last exception's type and message, on one line."""
    frames = [frame.end() for frame in _FRAME.finditer(error)]
    if frames and (found := _AFTER_FRAME.search(error, frames[-1])):
        error = error[found.end() :]
    return " ".join(_GROUP_DRAWING.sub("", error).split())
