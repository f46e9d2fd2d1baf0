"""Noticing an interrupt that users' code has caught and dropped, as a bare `except:` does."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupts:
    """Remembers that a signal raised KeyboardInterrupt in the main thread, to raise it again.

    A target that swallows the exception returns whatever it falls back on. That is no answer to
    score, and the run must stop as it was asked to.
    """

    def __init__(self) -> None:
        #: Whether a signal has come, and the run has yet to stop.
        self.is_pending = False
        self._is_postponed = False

    def interrupt(self, *message: str) -> None:
        """Call this from a signal handler."""
        is_first, self.is_pending = not self.is_pending, True
        if not (is_first and self._is_postponed):
            raise KeyboardInterrupt(*message)

    @contextmanager
    def postponed(self) -> Iterator[None]:
        """Let a teardown on the main thread finish in spite of one signal. A second ends it."""
        is_main = threading.current_thread() is threading.main_thread()
        if is_main:
            self._is_postponed = True
        try:
            yield
        finally:
            if is_main:
                self._is_postponed = False

    def raise_if_swallowed(self) -> None:
        if self.is_pending and threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt

    def forget(self) -> None:
        self.is_pending = False

    @contextmanager
    def watching_ctrl_c(self) -> Iterator[None]:
        """A handler that the user installed is left in place."""
        is_main = threading.current_thread() is threading.main_thread()
        takes_over = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if takes_over:
            signal.signal(signal.SIGINT, lambda number, frame: self.interrupt())
        try:
            yield
        finally:
            if takes_over:
                signal.signal(signal.SIGINT, signal.default_int_handler)
                self.forget()


interrupts = Interrupts()
