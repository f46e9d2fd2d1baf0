"""Keeping what a case prints or logs with that case, while pytest is capturing for another."""

import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import pytest

from pytest_evals.engine.jobs import CaseJob, current_job


class OutputRouter:
    """Sends what a trial prints or logs to its own job, whichever item pytest is running.

    pytest swaps `sys.stdout` at each phase of each item, and log handlers keep the stream that they
    were given. So this replaces the streams' `write` methods, and leaves the streams in place.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._undo = ExitStack()
        self._is_installed = False
        self._live_log: logging.Handler | None = None

    def add_to_report(self, job: CaseJob, item: pytest.Item) -> None:
        """pytest has reached the job's item, so this is the time to show what it wrote."""
        if self._live_log:
            for record in job.logged or ():
                self._live_log.handle(record)
        for stream, texts in (job.printed or {}).items():
            item.add_report_section("call", stream, "".join(texts))

    def capture(self, job: CaseJob) -> None:
        """Keep this job's output with it. Call this while pytest is capturing."""
        job.printed = {}
        if not self._is_installed:
            self._is_installed = True
            self._route_streams()
            self._route_logs()

    def close(self) -> None:
        self._undo.close()

    def _route_streams(self) -> None:
        manager = self._config.pluginmanager.get_plugin("capturemanager")
        if manager is None or self._config.getoption("capture") in ("no", "tee-sys"):
            return
        self._route_current_streams()
        with manager.global_and_fixture_disabled():
            self._route_current_streams()

    def _route_current_streams(self) -> None:
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            with suppress(TypeError):  # A stream that takes no attributes.
                vars(stream)["write"] = _routed(name, stream.write)
                self._undo.callback(vars(stream).pop, "write", None)

    def _route_logs(self) -> None:
        plugin: Any = self._config.pluginmanager.get_plugin("logging-plugin")
        if plugin is None:
            return
        handler = _CaseLog(plugin.log_level or logging.NOTSET)
        handler.setFormatter(plugin.formatter)
        logging.getLogger().addHandler(handler)
        self._undo.callback(logging.getLogger().removeHandler, handler)
        for theirs in (plugin.report_handler, plugin.caplog_handler):
            theirs.addFilter(lambda record: _printed() is None)
        # The live log suspends capture to show a record, which only pytest's own thread may do.
        self._live_log = plugin.log_cli_handler
        plugin.log_cli_handler.addFilter(_hold_back)


def _printed() -> dict[str, list[str]] | None:
    job = current_job.get()
    return None if job is None else job.printed


def _hold_back(record: logging.LogRecord) -> bool:
    job = current_job.get()
    if job is None or job.printed is None:
        return True
    job.logged = job.logged or []
    job.logged.append(record)
    return False


def _routed(name: str, write: Callable[[str], int]) -> Callable[[str], int]:
    def routed(text: str) -> int:
        printed = _printed()
        if printed is None or not isinstance(text, str):
            return write(text)
        printed.setdefault(name, []).append(text)
        return len(text)

    return routed


class _CaseLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if (printed := _printed()) is not None:
            printed.setdefault("log", []).append(f"{self.format(record)}\n")
