"""What pytest's terminal shows of a run: progress, a status for errored cases, and the summary."""

import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any, TextIO

import pytest

from pytest_evals.engine.progress import Progress
from pytest_evals.reports.text import printable
from pytest_evals.session.controller import Controller


class Terminal:
    """Adds the progress line and the summary to pytest's terminal output."""

    def __init__(self, config: pytest.Config, controller: Controller) -> None:
        self._config = config
        self._controller = controller
        self._stream = _uncaptured_stdout(config)
        controller.on_begin = self._start_progress

    def _start_progress(self) -> None:
        config, recorder = self._config, self._controller.recorder
        is_silent = config.getoption("usepdb", False) or config.getoption("verbose", 0) < -1
        stream = None if is_silent else self._stream
        progress = Progress(recorder.tally, stream, recorder.sync, mid_line=True)
        self._controller.on_end = progress.close
        config.add_cleanup(progress.close)
        if progress.is_live:
            self._controller.while_printing = progress
            config.pluginmanager.register(_ProgressEraser(config, progress), "evals-progress")

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: Any) -> tuple[str, str, str] | None:
        if getattr(report, "eval_status", None) == "errored" and report.failed:
            return "error", "E", "ERROR"
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if self._controller.has_run:
                self._summarise(terminalreporter)

    def _summarise(self, terminal: Any) -> None:
        from pytest_evals.reports.terminal import render_run

        controller, recorder = self._controller, self._controller.recorder
        terminal.write_sep("=", "evals")
        for note in (*controller.notes, *recorder.hints.lines(recorder.run)):
            terminal.write_line(printable(note), yellow=True)
        here = self._config.invocation_params.dir
        path = recorder.path
        text = render_run(
            recorder.run,
            path=Path(path.relative_to(here) if path.is_relative_to(here) else path),
            baseline=recorder.baseline,
            show_failures=self._config.getoption("show_failures"),
            color=terminal.hasmarkup,
        )
        # Line by line: pytest escapes the whole of a text that the terminal cannot encode.
        for line in text.splitlines():
            terminal.write_line(line)
        has_work_left = any(one.total < one.selected or one.errored for one in recorder.run.evals)
        if recorder.run.status == "incomplete" and has_work_left:
            terminal.write_line("Finish it with --eval-resume: results so far are reused.")
        if recorder.run.gate.passed and (others := controller.other_failures):
            terminal.write_line(f"The gate is met, but {others} other test(s) failed.", red=True)
        if recorder.run.gate.passed and controller.stopped_by:
            terminal.write_line("The gate is met, but -x fails at any failure.", red=True)
        for error in controller.late_errors:
            terminal.write_line(printable(error), red=True)


class _ProgressEraser:
    """Clears the live line before pytest writes."""

    def __init__(self, config: pytest.Config, progress: Progress) -> None:
        self._writer = config.get_terminal_writer()
        self._progress = progress

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self) -> Generator[None, object, object]:
        with self._progress:
            try:
                return (yield)
            finally:
                self._writer.flush()

    pytest_runtest_logstart = pytest_runtest_logfinish = pytest_runtest_logreport


def _uncaptured_stdout(config: pytest.Config) -> TextIO | None:
    """Called while capture is suspended; later, descriptor 1 leads to pytest's capture file."""
    if config.pluginmanager.is_blocked("terminal"):
        return None
    try:
        stream = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    except (OSError, AttributeError):
        return None
    config.add_cleanup(stream.close)
    return stream
