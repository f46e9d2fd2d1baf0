"""Seeing to the environments of trials that were given up on."""

import sys
from concurrent.futures import Future, wait
from contextlib import suppress

from pytest_evals.engine.tracebacks import format_error
from pytest_evals.engine.trial import TrialRun
from pytest_evals.reports.text import printable
from pytest_evals.values.secrets import Secrets

_PATIENCE_SECONDS = 30.0


class Teardowns:
    """The teardowns that no trial waits for, as after Ctrl-C or a call that ignored its time limit.

    They run in daemon threads, so the run has to wait for them before it ends. Their trials have
    no record left to hold an error, so a failure is printed.
    """

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        # Each teardown, with the name of its case.
        self._pending: dict[Future[BaseException | None], str] = {}

    @property
    def are_pending(self) -> bool:
        return bool(self._pending)

    def take_over(self, trial: TrialRun, *, is_loop_blocked: bool = False) -> None:
        if environment := trial.environment:
            self._pending[environment.closed] = f"{trial.job.plan.result.label}::{trial.record.id}"
            environment.abandon(is_loop_blocked=is_loop_blocked)

    def wait(self) -> None:
        """Another Ctrl-C ends the wait, and the run is still stored."""
        pending = self._pending.copy()
        if not pending:
            return
        with suppress(KeyboardInterrupt):
            wait(pending, _PATIENCE_SECONDS)
        for closed, case in pending.items():
            del self._pending[closed]
            if not closed.done():
                self._warn(f"The environment of {case} has not been torn down.")
            elif error := closed.result():
                self._warn(f"The teardown of {case}'s environment failed:\n{format_error(error)}")

    def _warn(self, text: str) -> None:
        print(printable(self._secrets.mask(text)), file=sys.stderr)
