"""Amending the junit file that pytest wrote with what pytest cannot be told about a case."""

from collections.abc import Generator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import pytest

from pytest_evals.analysis.gate import GateRules
from pytest_evals.reports.cases import headline, reason_lines, scores_line
from pytest_evals.reports.text import printable
from pytest_evals.session.controller import Controller
from pytest_evals.store.files import write_atomically
from pytest_evals.store.records import CaseResult, Run
from pytest_evals.values.secrets import Secrets

# This property carries each case's node id through pytest's writer, and is taken out again.
_TAG = "pytest_evals_case"
_LONGEST_REASON = 500


class Junit:
    """Rewrites the junit file once pytest has written it.

    pytest reports any exception in a test's call as a failure, and knows nothing of scores or of
    the gate. So each case is tagged with its node id on its way through pytest's writer. Afterwards
    an errored case becomes an error, scores are added, and a missed gate that no case shows becomes
    a failed test of its own.
    """

    def __init__(self, path: Path, controller: Controller, secrets: Secrets) -> None:
        self._secrets = secrets
        self._controller = controller
        self._path = path

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "teardown" and report.nodeid in self._controller.cases:
            report.user_properties = [*report.user_properties, (_TAG, report.nodeid)]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, object, object]:
        outcome = yield
        if self._path.is_file():
            root = ElementTree.parse(self._path).getroot()
            if self._controller.has_run:
                self._amend(next(root.iter("testsuite")), self._controller.recorder.run)
            self._mask_secrets(root)
            write_atomically(self._path, ElementTree.tostring(root, "utf-8", xml_declaration=True))
        return outcome

    def _mask_secrets(self, root: Element) -> None:
        """The cases are masked already, but ordinary tests are in the same file."""
        self._secrets.refresh()
        for element in root.iter():
            if element.text:
                element.text = self._secrets.mask(element.text)
            for attribute in element.attrib.keys() & {"name", "message", "value"}:
                element.set(attribute, self._secrets.mask(element.attrib[attribute]))

    def _amend(self, suite: Element, run: Run) -> None:
        # A crashed worker or an interrupt leaves a testcase without a name.
        suite[:] = [child for child in suite if child.tag != "testcase" or child.get("name")]
        tagged = {_take_tag(testcase): testcase for testcase in suite.findall("testcase")}
        showing_failure = set()
        for node_id, testcase in tagged.items():
            if case := self._controller.result_of(node_id):
                self._amend_case(testcase, case)
                if _outcome(testcase) in ("failure", "error"):
                    showing_failure.add(case.eval)
        _add_gate(suite, run, showing_failure)
        _add_properties(suite, run)
        outcomes = [_outcome(testcase) for testcase in suite.findall("testcase")]
        suite.set("tests", str(len(outcomes)))
        suite.set("failures", str(outcomes.count("failure")))
        suite.set("errors", str(outcomes.count("error")))
        suite.set("skipped", str(outcomes.count("skipped")))

    def _amend_case(self, testcase: Element, case: CaseResult) -> None:
        declaration = self._controller.recorder.evals[case.eval].declaration
        failure = testcase.find("failure")
        if failure is not None and case.status != "passed":
            failure.tag = "error" if case.status == "errored" else "failure"
            failure.set("message", printable(headline(case, declaration)))
        if case.scores:
            lines = [f"scores: {scores_line(case, declaration)}"]
            lines += reason_lines(case, _LONGEST_REASON)
            out = testcase.find("system-out")
            if out is None:
                out = SubElement(testcase, "system-out")
            out.text = printable("\n".join(lines)) + "\n" + (out.text or "")


def _take_tag(testcase: Element) -> str:
    properties = testcase.find("properties")
    if properties is None or properties[-1].get("name") != _TAG:
        return ""
    node_id = properties[-1].get("value", "")
    del properties[-1]
    if not len(properties):
        testcase.remove(properties)
    return node_id


def _outcome(testcase: Element) -> str | None:
    tags = {child.tag for child in testcase}
    return next((tag for tag in ("failure", "error", "skipped") if tag in tags), None)


def _add_gate(suite: Element, run: Run, showing_failure: set[str]) -> None:
    """Add a failed test for a missed gate, unless failed cases already show every reason."""
    rules = GateRules(run)
    failing = [result for result in run.evals if result.key in showing_failure]
    shown = {reason for result in failing for reason in rules.reasons_of(result)}
    if run.gate.passed or (shown and set(run.gate.reasons) - set(run.problems) <= shown):
        return
    reasons = printable("\n".join(run.gate.reasons))
    testcase = SubElement(suite, "testcase", classname="pytest_evals", name="gate", time="0.000")
    SubElement(testcase, "failure", message=reasons.partition("\n")[0]).text = reasons


def _add_properties(suite: Element, run: Run) -> None:
    properties = suite.find("properties")
    if properties is None:
        properties = Element("properties")
        suite.insert(0, properties)
    titles = run.titles()
    values = {"evals.run": run.uuid, "evals.gate": "passed" if run.gate.passed else "failed"}
    for result in run.evals:
        if result.pass_rate is not None:
            values[f"{titles[result.key]}.pass_rate"] = str(result.pass_rate)
    for name, value in values.items():
        SubElement(properties, "property", name=printable(name), value=value)
