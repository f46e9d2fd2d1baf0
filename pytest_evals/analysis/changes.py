"""What differs between the inputs of two runs, which decides whether their results may be mixed."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from pytest_evals.store.records import Inputs

_PROSE = (".md", ".rst")
# The shell and pytest set these anew for each command.
_ALWAYS_IGNORED = ("_", "PWD", "OLDPWD", "SHLVL", "PYTEST_*")
_MOST_NAMED = 5


def is_ignored(variable: str, ignore_env: Iterable[str]) -> bool:
    return any(fnmatchcase(variable, pattern) for pattern in (*_ALWAYS_IGNORED, *ignore_env))


def changed_inputs(
    ours: Inputs, theirs: Inputs, tracked: Iterable[str], ignore_env: Sequence[str]
) -> list[str]:
    """The files that differ, then the environment variables, each with a `$` before its name.

    A file that both runs read is compared by its hash and by the variables that it names.
    `tracked` are the files that differ according to git. Each of those counts too, unless it is
    prose that neither run read. A file that either run wrote to never counts.
    """
    opened = ours.files | theirs.files
    files = {name for name in tracked if name in opened or not name.lower().endswith(_PROSE)}
    variables = set()
    for name, other in opened.items():
        one = ours.files.get(name, other)
        if one is None or other is None:
            files.discard(name)
        elif one.digest != other.digest:
            files.add(name)
        elif name in ours.files and name in theirs.files:
            files.discard(name)
            variables |= {
                variable for variable, _ in one.variables.items() ^ other.variables.items()
            }
    return sorted(files) + sorted(
        f"${name}" for name in variables if not is_ignored(name, ignore_env)
    )


def listed(changes: Sequence[str]) -> str:
    """The first few changes, for a message."""
    text = ", ".join(changes[:_MOST_NAMED])
    if len(changes) > _MOST_NAMED:
        text += f" and {len(changes) - _MOST_NAMED:,} more"
    return text
