"""The hashes by which a run remembers files and environment variables.

They are short on purpose. Whatever is hashed may hold a secret that nothing marks as one, and
24 bits are too few to recover it from. They miss one change in 16 million.
"""

import hashlib
from pathlib import Path

# What stands in for the hash of a file that does not exist or cannot be read.
ABSENT = "absent"
_HEX_DIGITS = 6


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_HEX_DIGITS]


def file_hash(path: Path) -> str:
    try:
        # Opening a pipe could block, and would take its content from the real reader.
        if not path.is_file():
            return ABSENT
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:_HEX_DIGITS]
    except OSError:
        return ABSENT
