"""CI cancels a job with SIGTERM. Treated as Ctrl-C, the run is still summed up and stored."""

import os
import signal
import threading

import pytest

from pytest_evals.engine.interrupts import interrupts


def interrupt_on_sigterm(session: pytest.Session) -> None:
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        return
    process = os.getpid()

    def restore() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def interrupt(number: int, frame: object) -> None:
        restore()
        if os.getpid() != process:  # A target's forked child.
            signal.raise_signal(number)
        # If a fixture or an ordinary test swallows the exception, pytest stops after that item.
        session.shouldstop = session.shouldstop or "SIGTERM"
        interrupts.interrupt("SIGTERM")

    signal.signal(signal.SIGTERM, interrupt)
    session.config.add_cleanup(restore)
