"""Keeping pytest's terminal reporter linear in a run of many cases. Workers have one too."""

from collections.abc import Generator
from typing import Any

import pytest

# --durations hides anything shorter.
_SHOWN_SECONDS = 0.005


class ReporterLoad:
    """Keeps from the reporter what it would store or scan for each case, and show for none."""

    def __init__(self, config: pytest.Config) -> None:
        self._plugins = config.pluginmanager

    def pytest_runtest_logstart(self) -> None:
        # The reporter keeps every passed set-up and teardown, to show their output and durations.
        # That is a fifth of a large run's memory, so those with nothing to show are dropped.
        reporter = self._plugins.get_plugin("terminalreporter")
        if kept := reporter and reporter.stats.get(""):
            kept[-2:] = filter(_is_worth_keeping, kept[-2:])

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, object, object]:
        # Its summary scans every report once for each failure, and evals fail by the thousand.
        stats = terminalreporter.stats
        whole = {kind: stats[kind] for kind in ("failed", "error") if kind in stats}
        for kind, reports in whole.items():
            stats[kind] = [report for report in reports if not hasattr(report, "eval_status")]
        try:
            return (yield)
        finally:
            stats.update(whole)


def _is_worth_keeping(report: pytest.TestReport) -> bool:
    is_case = "evals" in report.keywords and "::case[" in report.nodeid
    return not is_case or bool(report.sections) or report.duration > _SHOWN_SECONDS
