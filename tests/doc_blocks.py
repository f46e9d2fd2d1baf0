"""The runnable examples in the manual: fenced blocks that open with a file name comment."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
_BLOCK = re.compile(r"^```\w+\n# ([\w./-]+\.\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page):
    """(file name, code) pairs of README.md or of a page under docs/, in order."""
    path = ROOT / page if page == "README.md" else ROOT / "docs" / page
    return _BLOCK.findall(path.read_text(encoding="utf-8"))
