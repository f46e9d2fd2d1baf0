"""Sizes past which input is refused, or an output is stored cut."""

from collections.abc import Iterable

MAX_CASES = 1_000_000
MAX_ROW_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 200
MAX_STORED_BYTES = 1024 * 1024

# These complete a message that starts "Row 3 is".
TOO_DEEP = f"nested over {MAX_DEPTH} levels deep"
TOO_LARGE = (
    f"over {MAX_ROW_BYTES >> 20} MB, the most that a row may be. Keep large content in a file of "
    "its own, and put its path in the row."
)


def is_too_deep(value: Iterable[object], as_json: bytes | None = None) -> bool:
    """Whether a dict or a list is nested past the limit. Its JSON, if at hand, saves time."""
    if as_json is not None and as_json.count(b"[") + as_json.count(b"{") <= MAX_DEPTH:
        return False
    level: Iterable[Iterable[object]] = [value]
    for _ in range(MAX_DEPTH):
        # Each level is keyed by id, so that shared or circular parts cannot multiply.
        level = {
            id(child): child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list | tuple)
        }.values()
        if not level:
            return False
    return True
