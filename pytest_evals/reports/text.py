"""Turning what users and models wrote into text that is safe to show."""

import json
import re

_COMPACT = json.JSONEncoder(ensure_ascii=False, default=str)
_INDENTED = json.JSONEncoder(ensure_ascii=False, default=str, indent=2)
_LONGEST_UNINDENTED = 80
# Control codes act on a terminal, line separators and bidirectional overrides reorder what follows
# them, and UTF-8 or XML cannot hold surrogates and noncharacters.
_HIDDEN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """The text with everything that could act on a terminal spelt out; newlines and tabs stay."""
    if text.isprintable():
        return text
    return _HIDDEN.sub(lambda match: ascii(match[0])[1:-1], text)


def as_text(value: object) -> str:
    """A string as it is, and any other stored value as JSON on one line."""
    return value if isinstance(value, str) else _COMPACT.encode(value)


def as_block(value: object, longest: int) -> str:
    """A stored value, printable, with its lines kept and long JSON indented."""
    text = as_text(value)
    if not isinstance(value, str) and _LONGEST_UNINDENTED < len(text) <= longest:
        text = _INDENTED.encode(value)
    if len(text) > longest:
        half = longest // 2
        text = f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
    return printable(text)


def one_line(value: object, longest: int = 200) -> str:
    """A stored value, printable, on one line. The middle goes first: answers tend to come last."""
    text = printable(_elided(as_text(value), longest))
    return _elided(text.replace("\n", "\\n").replace("\t", "\\t"), longest)


def _elided(text: str, longest: int) -> str:
    if len(text) <= longest:
        return text
    tail = longest // 3
    return f"{text[: longest - tail - 5]} ... {text[-tail:]}"
