"""Sizes past which input is refused, or an output is stored cut."""

MAX_CASES = 1_000_000
MAX_ROW_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 200
MAX_STORED_BYTES = 1024 * 1024
