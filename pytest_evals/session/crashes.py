"""Finding the case that killed a worker. xdist blames the item that happened to be waiting."""

from typing import Any

from pytest_evals.engine.reuse import Briefing
from pytest_evals.engine.work import as_fields, without_output
from pytest_evals.session.controller import Controller
from pytest_evals.session.protocol import Manifest
from pytest_evals.store.records import CaseResult, Stage


class Crashes:
    manifest: Manifest

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._suspects: set[tuple[str, str]] = set()
        self._has_crashed = False
        self._was_in_a_case = False

    def blame(self, in_flight: set[tuple[str, str]], worker: str) -> None:
        """A case that was alone in flight is guilty. Several are suspects, to be run alone."""
        self._has_crashed, self._was_in_a_case = True, bool(in_flight)
        self._controller.recorder.tally.in_flight -= in_flight
        if len(in_flight) == 1:
            message = f"Worker {worker} crashed while it ran this case, and no other."
            self._convict(*next(iter(in_flight)), message, "target")
        else:
            self._suspects |= in_flight

    def deserves_another_turn(self, node_id: str, report: Any) -> bool:
        """Whether the item that xdist blames should run again, to report its own result."""
        controller = self._controller
        if node_id not in controller.cases:
            return False
        result = controller.result_of(node_id)
        if result and controller.recorder.has_recorded(result):
            return False
        if result or self._was_in_a_case:
            return True
        self._convict(*controller.cases[node_id], str(report.longrepr), "fixture")
        return False

    def add_to(self, briefing: Briefing, key: str) -> None:
        if self._has_crashed:
            recorder = self._controller.recorder
            results = list(recorder.results[key].values())
            briefing.finished = {one.id: one for one in results if not recorder.has_recorded(one)}
            briefing.suspects = [case_id for of, case_id in list(self._suspects) if of == key]

    def _convict(self, key: str, case_id: str, message: str, stage: Stage) -> None:
        """The worker that next takes the case fills in its input and reference."""
        listing = next(one for one in self.manifest.listings if one.selection.result.key == key)
        self._controller.finished(
            CaseResult(
                **as_fields(without_output("errored", error=message, errored_in=stage)),
                id=case_id,
                input=None,
                expected=None,
                eval=key,
                position=listing.positions[listing.selection.ids.index(case_id)],
            )
        )
