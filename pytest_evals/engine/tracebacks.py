"""What an exception from users' code means for a case, and how it is written down."""

import os
import traceback

from pytest_evals.agents.failures import advice
from pytest_evals.errors import EvalsError
from pytest_evals.store.records import Stage, Trial
from pytest_evals.values.secrets import Secrets
from pytest_evals.values.snapshot import Snapshot

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PYTEST = (f"{os.sep}_pytest{os.sep}", f"{os.sep}pluggy{os.sep}")


def _is_ours_or_pytests(path: str) -> bool:
    return path.startswith(_PACKAGE) or any(part in path for part in _PYTEST)


def _is_named(error: BaseException, *names: str) -> bool:
    # Classes are compared by name, because evaluate() runs without importing pytest.
    return any(f"{kind.__module__}.{kind.__name__}" in names for kind in type(error).__mro__)


def ends_the_run(error: BaseException) -> bool:
    return isinstance(error, KeyboardInterrupt) or _is_named(
        error, "_pytest.outcomes.Exit", "bdb.BdbQuit"
    )


def is_skip(error: BaseException) -> bool:
    return _is_named(
        error,
        *("builtins.Skipped", "_pytest.outcomes.Skipped", "_pytest.outcomes.XFailed"),
        "unittest.case.SkipTest",
    )


def format_error(error: BaseException) -> str:
    """The traceback without our own frames."""
    summary = traceback.TracebackException.from_exception(error, compact=True)
    summary.stack[:] = [frame for frame in summary.stack if not _is_ours_or_pytests(frame.filename)]
    if isinstance(error, EvalsError) and not summary.stack:
        return str(error)
    text = "".join(summary.format()).rstrip()
    fix = advice(error)
    return f"{text}\n{fix}" if fix else text


def note_error(
    record: Trial, error: BaseException, stage: Stage, secrets: Secrets, scorer: str | None = None
) -> None:
    """Make the record errored, and add the error to any that it has."""
    secrets.refresh()
    text = format_error(error)
    if scorer is not None:
        separator = " " if isinstance(error, EvalsError) else "\n"
        text = f"Scorer {scorer!r}:{separator}{text}"
    if record.error is not None:
        text = f"{record.error}\n\n{text}"
    record.status, record.errored_in = "errored", stage
    record.error = Snapshot(secrets).text(text)
