"""Progress, drawn from a thread of its own so that no slow case can stall it."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TextIO

from pytest_evals.reports.text import printable
from pytest_evals.store.node_ids import case_name
from pytest_evals.store.records import CaseResult, EvalResult

_TICK_SECONDS = 0.2
_SYNC_SECONDS = 1.0
# Without a terminal, the first line comes soon, and the gaps then double up to a limit.
_FIRST_LINE_SECONDS, _RAREST_LINE_SECONDS = 2.0, 30.0
# A case is named once it has run this long, and twice as long as any that has finished.
_OVERDUE_SECONDS = 3.0

# The status sits on the line below the cursor, so pytest's own line can go on growing: make room
# by scrolling, save the cursor, write below it without wrapping, and go back.
_DRAW_BELOW = "\x1bD\x1bM\x1b7\x1b[B\r\x1b[K{}\x1b8"
_ERASE_BELOW = "\x1b[J"


class Tally:
    """The counts behind the progress line. One thread may read them while another writes."""

    def __init__(self, evals: Mapping[str, EvalResult]) -> None:
        self._evals = evals
        self.selected = sum(result.selected for result in evals.values())
        self.done = self._passed = self._skipped = self._reused = 0
        #: When each case in flight began, by its eval's key and its id, oldest first.
        self.in_flight: dict[tuple[str, str], float] = {}
        self._longest_seconds = 0.0

    def start(self, key: str, case_id: str) -> None:
        self.in_flight[key, case_id] = time.monotonic()

    def finish(self, result: CaseResult, replacing: CaseResult | None) -> None:
        self.in_flight.pop((result.eval, result.id), None)
        self._longest_seconds = max(self._longest_seconds, result.duration)
        self._count(result, 1)
        if replacing is not None:
            self._count(replacing, -1)

    def _count(self, case: CaseResult, step: int) -> None:
        self.done += step
        if case.status == "passed":
            self._passed += step
        elif case.status == "skipped":
            self._skipped += step
        if case.reused:
            self._reused += step

    def line(self, elapsed: float) -> str:
        parts = [f"evals: {self.done:,}/{self.selected:,} done"]
        if counted := self.done - self._skipped:
            parts.append(f"{self._passed * 100 // counted}% passed")
        parts.append(f"{len(self.in_flight):,} in flight")
        if overdue := self._overdue_case():
            parts.append(overdue)
        elif self.done:
            # Skipped and reused cases took no time, so they say nothing about the pace.
            timed = max(0, counted - self._reused) or self.done
            parts.append(f"about {_clock((self.selected - self.done) * elapsed / timed)} left")
        return ", ".join(parts)

    def _overdue_case(self) -> str | None:
        in_flight = self.in_flight.copy()
        if not in_flight:
            return None
        (key, case_id), began = next(iter(in_flight.items()))
        seconds = time.monotonic() - began
        if seconds < max(_OVERDUE_SECONDS, 2 * self._longest_seconds):
            return None
        result = self._evals[key]
        name = printable(f"{result.name}::{case_name(case_id, result.variant)}")
        return f"{name} has run for {_clock(seconds)}"


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


class Progress:
    """A live line on a terminal, plain lines elsewhere, nothing without a stream.

    Others who write to the same terminal do so inside `with progress:`. The thread also calls
    `sync` about once a second while results arrive. With `mid_line`, the cursor may be in the
    middle of someone else's line, as it is among pytest's dots.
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
