"""Noticing an interrupt that users' code has caught and dropped, as a bare `except:` does."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


class Interrupts:
    """Remembers that a signal raised KeyboardInterrupt in the main thread, to raise it again.

    A target that swallows the exception returns whatever it falls back on. That is no answer to
    score, and the run must stop as it was asked to.
    """

    def __init__(self) -> None:
        self._is_pending = False

    def interrupt(self, *message: str) -> NoReturn:
        """Call this from a signal handler."""
        self._is_pending = True
        raise KeyboardInterrupt(*message)

    def raise_if_swallowed(self) -> None:
        if self._is_pending and threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt

    def forget(self) -> None:
        self._is_pending = False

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
