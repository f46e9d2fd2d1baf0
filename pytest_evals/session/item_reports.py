"""How a case's outcome appears in the report that pytest makes of its item."""

from typing import Any

import pytest

from pytest_evals.engine.tracebacks import format_error
from pytest_evals.reports.cases import case_message
from pytest_evals.reports.text import printable
from pytest_evals.store.records import CaseResult, Declaration
from pytest_evals.values.secrets import Secrets
from pytest_evals.values.snapshot import Snapshot


class CaseFailed(AssertionError):
    """Fails the item of a case that did not pass."""


class NotRun(pytest.skip.Exception):  # type: ignore[misc,name-defined]
    """The run or the eval stopped first. The case gets no result, so the run is incomplete."""

    def __init__(self) -> None:
        super().__init__("not run, because the eval was stopped", _use_item_location=True)


class CaseRepr:
    """A failure's text, worded only if something asks for it: junit does, our summary does not."""

    __slots__ = ("_declaration", "_result")

    def __init__(self, result: CaseResult, declaration: Declaration) -> None:
        self._result, self._declaration = result, declaration

    def __str__(self) -> str:
        return case_message(self._result, self._declaration)

    def toterminal(self, writer: Any) -> None:
        writer.line(str(self))


def skip_exception(reason: str) -> BaseException:
    """A skip that pytest shows at the eval's line, and not at one of ours."""
    return pytest.skip.Exception(reason, _use_item_location=True)


def describe_error(error: BaseException, secrets: Secrets) -> str:
    """The text for an error outside the engine, such as a fixture's."""
    secrets.refresh()
    if isinstance(error, pytest.FixtureLookupError):
        lines = error.formatrepr().errorstring.splitlines()
        text = "\n".join(line.strip() for line in lines)
    else:
        text = format_error(error)
    return printable(Snapshot(secrets).text(text))


def make_safe(report: pytest.TestReport, secrets: Secrets) -> None:
    """Mask secrets, and escape what a terminal or xdist's channel could not take."""
    stored = Snapshot(secrets).text
    report.sections = [(name, printable(stored(body))) for name, body in report.sections]
    for index, (name, value) in enumerate(report.user_properties):
        if (text := stored(str(value))) != str(value):
            report.user_properties[index] = name, text
    if isinstance(report.longrepr, tuple):
        file, line, reason = report.longrepr
        report.longrepr = file, line, printable(stored(reason))
    if hasattr(report, "wasxfail"):
        report.wasxfail = printable(stored(report.wasxfail))
