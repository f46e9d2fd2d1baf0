"""Errors whose message is the whole story: they are shown without a traceback."""

from collections.abc import Iterable


class EvalsError(Exception):
    """Something the user can fix. The message names the cause and the fix."""


class DeclarationError(EvalsError):
    """An eval, dataset, scorer or target is declared wrongly."""


class StoreError(EvalsError):
    """A stored run cannot be found, read or written."""


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else lists them."""
    import difflib

    names = list(choices)
    if nearest := difflib.get_close_matches(wrong, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    listed = ", ".join(repr(name) for name in names[:30]) + (", ..." if len(names) > 30 else "")
    return f"Choose from: {listed}." if names else "There are none."
