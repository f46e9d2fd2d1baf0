"""Progress, drawn from a thread of its own so that no slow case can stall it."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

from pytest_evals.store.records import CaseResult

_TICK_SECONDS = 0.2
_SYNC_SECONDS = 1.0
# Without a terminal: a first line soon, then rarer ones, up to one in this many seconds.
_FIRST_LINE_SECONDS, _RAREST_LINE_SECONDS = 2.0, 30.0

# The status sits on the line below the cursor, so pytest's own line can go on growing: make room
# by scrolling, save the cursor, write below it without wrapping, and go back.
_DRAW_BELOW = "\x1bD\x1bM\x1b7\x1b[B\r\x1b[K{}\x1b8"
_ERASE_BELOW = "\x1b[J"


class Tally:
    def __init__(self, selected: int) -> None:
        self.selected = selected
        self.in_flight: set[tuple[str, str]] = set()
        self.done = self.passed = self.skipped = self.reused = 0

    def count(self, result: CaseResult, replacing: CaseResult | None) -> None:
        self.in_flight.discard((result.eval, result.id))
        self._add(result, 1)
        if replacing is not None:
            self._add(replacing, -1)

    def _add(self, case: CaseResult, step: int) -> None:
        self.done += step
        if case.status == "passed":
            self.passed += step
        elif case.status == "skipped":
            self.skipped += step
        if case.reused:
            self.reused += step

    def line(self, elapsed: float) -> str:
        parts = [f"evals: {self.done:,}/{self.selected:,} done"]
        if counted := self.done - self.skipped:
            parts.append(f"{self.passed * 100 // counted}% passed")
        parts.append(f"{len(self.in_flight):,} in flight")
        if (timed := self.done - self.skipped - self.reused or self.done) > 0:
            minutes, seconds = divmod(round((self.selected - self.done) * elapsed / timed), 60)
            parts.append(f"about {minutes}:{seconds:02} left")
        return ", ".join(parts)


class Progress:
    """A live line on a terminal, plain lines elsewhere, nothing without a stream.

    Others who write to the same terminal do so inside `with progress:`.
    """

    def __init__(
        self, tally: Tally, stream: TextIO | None, sync: Callable[[], None], *, mid_line: bool
    ) -> None:
        self._tally = tally
        self._stream = stream
        self._sync = sync
        self._line_break = "\n" if mid_line else ""
        self.is_live = bool(
            stream
            and stream.isatty()
            and not os.environ.get("CI")
            and os.environ.get("TERM") != "dumb"
        )
        self._is_drawn = False
        self._lock = threading.RLock()
        self._over = threading.Event()
        threading.Thread(target=self._tick, name="evals-progress", daemon=True).start()

    def __enter__(self) -> None:
        self._lock.acquire()
        if self._is_drawn:
            self._is_drawn = False
            self._write(_ERASE_BELOW)

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def close(self) -> None:
        with self:
            self._over.set()

    def _tick(self) -> None:
        began = time.monotonic()
        next_line, next_sync, synced = _FIRST_LINE_SECONDS, _SYNC_SECONDS, 0
        while not self._over.wait(_TICK_SECONDS):
            elapsed = time.monotonic() - began
            if self.is_live or elapsed >= next_line:
                next_line = elapsed + min(elapsed, _RAREST_LINE_SECONDS)
                self._show(self._tally.line(elapsed))
            if elapsed >= next_sync and synced != self._tally.done:
                next_sync, synced = elapsed + _SYNC_SECONDS, self._tally.done
                self._sync()

    def _show(self, line: str) -> None:
        with self._lock:
            if self._over.is_set() or self._tally.done >= self._tally.selected:
                return
            if self.is_live:
                self._is_drawn = True
                self._write(_DRAW_BELOW.format(line[: self._columns() - 1]))
            else:
                self._write(f"{self._line_break}{line}\n")

    def _columns(self) -> int:
        assert self._stream is not None
        with suppress(OSError, ValueError):
            return os.get_terminal_size(self._stream.fileno()).columns or 80
        return 80

    def _write(self, text: str) -> None:
        if self._stream:
            with suppress(OSError, ValueError):  # A closed pipe is no reason to stop a paid run.
                self._stream.write(text)
                self._stream.flush()
