"""The code of the program that calls `evaluate()`: a script, `python -c` or a notebook."""

import ast
import re
import sys
from contextlib import suppress

# Resuming, or running the next shard, means editing one of these keywords in the call of
# evaluate(). That must not count as a change of the code.
# A user's own `resume=cv` or `shard="train"` is told apart by its value.
_KEYWORD = (
    r"""\b(?:(?:force_)?resume\s*=\s*(?:True|False)\b|shard\s*=\s*["']\d+/\d+["']"""
    r"""|(?:resume_from|ignore_env)\s*=\s*(?:"[^"]*"|'[^']*'|\[[^]]*]|[\w.]+))"""
)
_RESUME_KEYWORDS = re.compile(rf",\s*{_KEYWORD}|(?<=\()\s*{_KEYWORD}(?:,[ \t]*)?")


def without_resume_keywords(source: str) -> str:
    removed = 1
    while removed:
        source, removed = _RESUME_KEYWORDS.subn("", source)
    return source


def source_without_a_file() -> str | None:
    """The text of `python -c`, or what a notebook has run. None if Python did not keep it."""
    cells = getattr(sys.modules.get("__main__"), "_ih", None)
    if isinstance(cells, list):
        return _notebook_source(cells)
    if sys.argv[:1] == ["-c"] and not sys.flags.interactive:
        # The command comes just before the arguments that Python passes on to it.
        return without_resume_keywords(sys.orig_argv[-len(sys.argv)])
    return None


def _notebook_source(cells: list[str]) -> str:
    """Each distinct statement in IPython's history, in the order in which they last ran."""
    statements: dict[str, None] = {}
    for cell in cells:
        with suppress(SyntaxError):  # Such a cell never ran.
            for statement in ast.parse(without_resume_keywords(cell)).body:
                if not _only_looks(statement):
                    text = ast.unparse(statement)
                    statements.pop(text, None)
                    statements[text] = None
    return "\n".join(statements)


def _only_looks(statement: ast.stmt) -> bool:
    """True of `report.failures()`, and not of `x = 1` or `Support.evaluate(target=other)`."""
    has_keywords = any(isinstance(node, ast.keyword) for node in ast.walk(statement))
    return isinstance(statement, ast.Expr) and not has_keywords
