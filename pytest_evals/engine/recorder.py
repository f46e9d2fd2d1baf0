"""The run as it happens: it takes results from any thread, journals them, and concludes."""

import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from pytest_evals.analysis.compare import check_comparable
from pytest_evals.analysis.verdict import ExtraMetrics, conclude
from pytest_evals.engine.earlier import EarlierResults
from pytest_evals.engine.inputs import InputWatcher
from pytest_evals.engine.progress import Tally
from pytest_evals.engine.reuse import Briefing
from pytest_evals.engine.settings import RunSettings
from pytest_evals.errors import StoreError
from pytest_evals.store.git import git_state
from pytest_evals.store.journal import Line
from pytest_evals.store.records import FORMAT, CaseResult, EvalResult, Gate, Inputs, Run, Scope
from pytest_evals.store.runs import Store
from pytest_evals.values.secrets import Secrets
from pytest_evals.values.snapshot import Snapshot


class Selection(msgspec.Struct):
    """An eval, and which of its cases this run is to run."""

    result: EvalResult
    ids: list[str]


class RunRecorder:
    """Creating one checks everything that could stop the run, before any target is called."""

    def __init__(
        self,
        settings: RunSettings,
        selections: Sequence[Selection],
        secrets: Secrets,
        *,
        watcher: InputWatcher,
        scope: Scope,
        partial: bool = False,
        chosen_by_outcome: bool = False,
        on_store_error: Callable[[], None],
    ) -> None:
        self.store = Store(settings.eval_dir, conclude)
        self.run = run = _new_run(settings, selections, secrets)
        run.scope, run.partial, run.chosen_by_outcome = scope, partial, chosen_by_outcome
        self.evals = {result.key: result for result in run.evals}
        # Each case's latest result, by eval and id.
        self.results: dict[str, dict[str, CaseResult]] = {key: {} for key in self.evals}
        self._recorded: dict[str, dict[str, CaseResult]] = {key: {} for key in self.evals}
        self.tally = Tally(sum(result.selected for result in run.evals))
        self.baseline = self.store.load(settings.baseline) if settings.baseline else None
        if self.baseline:
            check_comparable(self.baseline, [(one.result, one.ids) for one in selections])
        selected = {one.result.key: one.ids for one in selections}
        self._earlier = EarlierResults(self.store, settings, run, selected, watcher)
        self._lock = threading.Lock()
        self._on_store_error = on_store_error
        self._is_open = True
        self._began = time.monotonic()
        self._journal = self.store.begin(run)
        self.path: Path = self._journal.path

    def briefing(self, key: str, ids: Sequence[str], *, ordered: bool) -> Briefing:
        """For these cases. With `ordered` they will start in order, and need no durations."""
        briefing = Briefing(resumed=_by_id(self._earlier.resumed(key), ids))
        if self.run.rescored_from:
            briefing.outputs = _by_id(self._earlier.outputs(key), ids)
        result = self.evals[key]
        if not ordered and result.selected * result.declaration.repeats > result.concurrency > 1:
            known = self._earlier.durations(key)
            briefing.durations = {case_id: known[case_id] for case_id in ids if case_id in known}
        return briefing

    def started(self, key: str, case_id: str) -> None:
        self.tally.in_flight.add((key, case_id))

    def finished(self, result: CaseResult) -> None:
        with self._lock:
            if self._is_open:
                results = self.results[result.eval]
                self.tally.count(result, replacing=results.get(result.id))
                results[result.id] = result
                self._append(Line(case=result))

    def spare(self, result: CaseResult) -> None:
        with self._lock:
            if self._is_open:
                self.evals[result.eval].unfinished.append(result)
                self._append(Line(unfinished=result))

    def saw(self, inputs: Inputs) -> None:
        with self._lock:
            if self._is_open:
                self.run.add_inputs(inputs)
                self._append(Line(inputs=inputs))

    def _append(self, line: Line) -> None:
        try:
            self._journal.append(line)
        except OSError as error:
            # Going on would pay for results that a crash could then lose.
            self.note_problem(f"Cannot store results in {self.path.parent}: {error.strerror}.")
            self._on_store_error()

    def sync(self) -> None:
        """Carry the journal through a power cut too."""
        with suppress(OSError, ValueError):
            self._journal.sync()

    def note_problem(self, problem: str) -> None:
        if problem not in self.run.problems:
            self.run.problems.append(problem)

    def seal(self) -> None:
        """Take no more results."""
        with self._lock:
            self._is_open = False

    def record(self, result: CaseResult) -> None:
        """Make a result part of the run. Under pytest it has passed through the hooks."""
        self._recorded[result.eval][result.id] = result

    def has_recorded(self, result: CaseResult) -> bool:
        return self._recorded[result.eval].get(result.id) is result

    def conclude(self, extra_metrics: ExtraMetrics | None = None) -> None:
        self.run.duration = time.monotonic() - self._began
        for key, result in self.evals.items():
            result.cases = list(self._recorded[key].values())
            if result.unfinished:
                done = {case.id for case in self.results[key].values() if case.was_run}
                result.unfinished = [case for case in result.unfinished if case.id not in done]
        conclude(self.run, self.baseline, extra_metrics)

    def save(self) -> None:
        """Write the artifact. If that fails, the run fails, and `path` stays the journal's."""
        try:
            self.path = self.store.finish(self.run, self._journal)
        except StoreError as error:
            self.fail(str(error))

    def fail(self, problem: str) -> None:
        """Fail a run that is concluded already."""
        self.note_problem(problem)
        conclude(self.run)


def _by_id(cases: list[CaseResult] | None, ids: Sequence[str]) -> dict[str, list[CaseResult]]:
    found: dict[str, list[CaseResult]] = {}
    wanted = set(ids if cases else ())
    for case in cases or ():
        if case.id in wanted:
            found.setdefault(case.id, []).append(case)
    return found


def _new_run(settings: RunSettings, selections: Sequence[Selection], secrets: Secrets) -> Run:
    for selection in selections:
        selection.result.selected = len(selection.ids)
    stored = Snapshot(secrets).value
    return Run(
        format=FORMAT,
        uuid=str(uuid.uuid4()),
        status="incomplete",
        started=datetime.now(UTC).isoformat(timespec="microseconds"),
        gate=Gate(False, ["The run has not finished."]),
        evals=[selection.result for selection in selections],
        name=stored(settings.name),
        tags=stored(settings.tags),
        notes=stored(settings.notes),
        git=git_state(settings.root),
        shard=settings.shard,
        min_pass_rate=settings.min_pass_rate,
        fail_on_regression=settings.fail_on_regression,
    )
