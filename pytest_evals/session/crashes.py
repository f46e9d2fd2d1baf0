"""Finding the case that killed a worker. xdist blames the item that happened to be waiting."""

import pytest

from pytest_evals.engine.events import CaseFinished
from pytest_evals.engine.jobs import as_fields, without_output
from pytest_evals.engine.reuse import EarlierWork
from pytest_evals.session.controller import Controller
from pytest_evals.session.messages import Manifest
from pytest_evals.store.records import CaseResult, Stage


class Crashes:
    """A case that was alone in flight when its worker died is errored.

    If there were several, they become suspects. The worker that gets them next runs each alone, so
    a second crash has only one case to blame.
    """

    manifest: Manifest

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._suspects: set[tuple[str, str]] = set()
        # The error of each case that was alone in flight.
        self._guilty: dict[tuple[str, str], str] = {}
        # Results that stand for such cases until a worker gives the whole ones.
        self._placeholders: list[CaseResult] = []
        self._has_crashed = False
        self._was_in_a_case = False

    def blame(self, in_flight: set[tuple[str, str]], worker: str) -> None:
        self._has_crashed, self._was_in_a_case = True, bool(in_flight)
        for case in in_flight:
            self._controller.recorder.tally.in_flight.pop(case, None)
        if len(in_flight) == 1:
            ((key, case_id),) = in_flight
            message = f"Worker {worker} crashed while it ran this case, and no other."
            self._guilty[key, case_id] = message
            # Store an error now, in case no worker is left to take the case. Do not do so if the
            # case has stored trials, as the error would replace them.
            if case_id not in self._controller.recorder.unfinished[key]:
                self._placeholders.append(self._record_error(key, case_id, message, "target"))
        else:
            self._suspects |= in_flight

    def should_run_again(self, node_id: str, report: pytest.TestReport) -> bool:
        """Whether the item that xdist blames should run again, to report its own result."""
        controller = self._controller
        case = controller.cases.get(node_id)
        if case is None or case in controller.reported:
            return False
        if controller.result_of(node_id) or self._was_in_a_case:
            return True
        self._record_error(*case, str(report.longrepr), "fixture")
        return False

    def add_to(self, earlier: EarlierWork, key: str) -> None:
        if not self._has_crashed:
            return
        for case_id, result in self._controller.recorder.results[key].copy().items():
            if (key, case_id) not in self._controller.reported and result not in self._placeholders:
                earlier.unreported[case_id] = result
        earlier.suspects = [case_id for owner, case_id in self._suspects.copy() if owner == key]
        for (owner, case_id), message in self._guilty.copy().items():
            if owner == key:
                earlier.crashed[case_id] = message

    def _record_error(self, key: str, case_id: str, message: str, stage: Stage) -> CaseResult:
        """Only a worker has the dataset, so the result lacks the input and the reference."""
        listing = next(one for one in self.manifest.listings if one.selection.result.key == key)
        result = CaseResult(
            **as_fields(without_output("errored", error=message, errored_in=stage)),
            id=case_id,
            input=None,
            expected=None,
            eval=key,
            position=listing.positions[listing.selection.ids.index(case_id)],
        )
        self._controller.recorder.watch(CaseFinished(result))
        return result
