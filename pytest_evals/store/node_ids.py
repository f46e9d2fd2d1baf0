"""Short, stable pytest names for cases, whatever their ids hold."""

import hashlib
import re

from pytest_evals.store.records import EvalResult

_UNSAFE = re.compile(r"[^\w.+/-]+")
_LONGEST = 60


def case_name(case_id: str, variant: str | None) -> str:
    if variant is None:
        return f"case[{_shell_safe(case_id)}]"
    return f"case[{_shell_safe(variant)}:{_shell_safe(case_id)}]"


def case_node_id(result: EvalResult, case_id: str) -> str:
    """The argument to `pytest --evals` that runs this case again."""
    return f"{result.node_id}::{case_name(case_id, result.variant)}"


def _shell_safe(text: str) -> str:
    """The text if a shell takes it unquoted, or else its readable part and a hash of the whole."""
    if 0 < len(text) <= _LONGEST and not _UNSAFE.search(text):
        return text
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=5).hexdigest()
    return f"{_UNSAFE.sub('-', text)[:40].strip('-')}~{digest}"
