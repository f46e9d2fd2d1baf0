"""The run as it happens: every result is journalled as it arrives, and the whole is then stored."""

import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct

from pytest_evals.analysis.compare import check_comparable
from pytest_evals.analysis.verdict import ExtraMetrics, conclude
from pytest_evals.engine.earlier import EarlierResults
from pytest_evals.engine.events import (
    CaseFinished,
    CaseStarted,
    Event,
    InputsSeen,
    ModuleClash,
    OutputReady,
    Stopped,
    TrialFinished,
)
from pytest_evals.engine.hints import Hints
from pytest_evals.engine.inputs import InputWatcher
from pytest_evals.engine.progress import Tally
from pytest_evals.engine.reuse import EarlierWork
from pytest_evals.engine.settings import RunSettings
from pytest_evals.errors import StoreError
from pytest_evals.store.git import git_state
from pytest_evals.store.journal import Journal, Line, by_id
from pytest_evals.store.records import FORMAT, CaseResult, EvalResult, Gate, Inputs, Run, Scope
from pytest_evals.store.runs import Store
from pytest_evals.values.secrets import Secrets
from pytest_evals.values.snapshot import Snapshot


class Selection(Struct):
    """An eval, and the ids of the cases that this run is to run."""

    result: EvalResult
    ids: list[str]


class RunRecorder:
    """Listens to a run's events, from any thread and any worker, and keeps what they bring.

    There is one for each run, in the process that stores it. `begin` checks everything that could
    stop the run, before any target is called, and opens the journal. From then on each output and
    each result is appended to the journal before `watch` returns. `finish` works out the verdict,
    and replaces the journal with the artifact.

    Attributes:
        on_stop: Passes an order to every process that runs trials. The client sets it.
        run: The run so far. Its evals get their cases in `finish`.
        results: Each case's latest result, by its eval's key and its id.
        unfinished: In the same way, the records of each case that has no result yet: its outputs
            that wait for scores, its finished trials, and what a resumed run had of it.
        path: The journal, and in the end the artifact.
    """

    on_stop: Callable[[Stopped], None]
    path: Path

    def __init__(self, settings: RunSettings, secrets: Secrets, watcher: InputWatcher) -> None:
        self.store = Store(settings.eval_dir, conclude)
        self.run = _new_run(settings)
        self._secrets = secrets
        self.hints = Hints()
        self._settings = settings
        self._watcher = watcher
        self._journal: Journal | None = None
        self._is_open = True
        # An import that happens under this lock is itself an event.
        self._lock = threading.RLock()
        watcher.report_to(self._saw, settings)

    def _saw(self, inputs: Inputs) -> None:
        self.watch(InputsSeen(inputs))

    def begin(self, selections: Sequence[Selection], scope: Scope) -> None:
        run, settings = self.run, self._settings
        for selection in selections:
            selection.result.selected = len(selection.ids)
        run.evals, run.scope = [selection.result for selection in selections], scope
        # Collection may have loaded further secrets, so the labels are masked only now.
        stored = Snapshot(self._secrets).value
        run.name, run.notes = stored(settings.name), stored(settings.notes)
        run.tags = stored(settings.tags)
        run.git = git_state(settings.root)
        self.baseline = self.store.load(settings.baseline) if settings.baseline else None
        if self.baseline:
            check_comparable(self.baseline, [(one.result, one.ids) for one in selections])
        selected = {one.result.key: one.ids for one in selections}
        with self._lock:
            self._earlier = EarlierResults(self.store, settings, run, selected, self._watcher)
            self.evals = {result.key: result for result in run.evals}
            self.results: dict[str, dict[str, CaseResult]] = {key: {} for key in self.evals}
            self.unfinished = {result.key: by_id(result.unfinished) for result in run.evals}
            self.tally = Tally(self.evals)
            self._began = time.monotonic()
            self._journal = self.store.begin(run)
            self.path = self._journal.path

    def earlier_work(self, key: str, *, may_reorder: bool) -> EarlierWork:
        """What there is to reuse for an eval. With `may_reorder`, also its cases' durations."""
        with self._lock:
            work = EarlierWork(resumed=self.unfinished[key].copy())
        if self.run.rescored_from:
            work.outputs = by_id(self._earlier.outputs.get(key, []))
        if may_reorder and self.evals[key].concurrency > 1:
            work.durations = self._earlier.durations.get(key, {})
        return work

    def watch(self, event: Event) -> None:
        try:
            with self._lock:
                if self._is_open and (line := self._take(event)) and self._journal:
                    self._journal.append(line)
        except OSError as error:
            # Going on would pay for results that a crash could then lose.
            problem = f"Cannot store results in {self.path.parent}: {error.strerror}."
            self.stop(Stopped("new trials", problem=problem))

    def _take(self, event: Event) -> Line | None:
        """Note an event, and return what the journal is to keep of it."""
        if type(event) is CaseStarted:
            self.tally.start(event.eval, event.id)
            return None
        if type(event) is OutputReady or type(event) is TrialFinished:
            record = event.record
            self.unfinished[record.eval].setdefault(record.id, []).append(record)
            return Line(unfinished=record)
        self.hints.watch(event)
        if type(event) is CaseFinished:
            result = event.result
            results = self.results[result.eval]
            self.tally.finish(result, replacing=results.get(result.id))
            results[result.id] = result
            if result.was_run:
                self.unfinished[result.eval].pop(result.id, None)
            return Line(case=result)
        if type(event) is InputsSeen:
            self.run.add_inputs(event.inputs)
            return Line(inputs=event.inputs)
        if type(event) is ModuleClash:
            self.run.has_module_clash = True
            self.note_problem(event.text)
            return Line(module_clash=event.text)
        if type(event) is Stopped and event.problem:
            self.note_problem(event.problem)
        return None

    def stop(self, order: Stopped) -> None:
        """Give an order that no runner's own policy could."""
        self.watch(order)
        self.on_stop(order)

    def sync(self) -> None:
        """Carry the journal through a power cut too."""
        if self._journal:
            with suppress(OSError, ValueError):
                self._journal.sync()

    def note_problem(self, problem: str) -> None:
        if problem not in self.run.problems:
            self.run.problems.append(problem)

    def close(self) -> None:
        """Take no more events."""
        self._watcher.stop()
        with self._lock:
            self._is_open = False

    def finish(self, extra_metrics: ExtraMetrics | None = None) -> None:
        """Conclude the run and store it. If that fails, so does the run, and the journal stays."""
        assert self._journal is not None
        self.close()
        self.run.duration = time.monotonic() - self._began
        for key, result in self.evals.items():
            result.cases = list(self.results[key].values())
            result.unfinished = [one for case in self.unfinished[key].values() for one in case]
        conclude(self.run, self.baseline, extra_metrics)
        try:
            self.path = self.store.finish(self.run, self._journal)
        except StoreError as error:
            self.note_problem(str(error))
            conclude(self.run)


def _new_run(settings: RunSettings) -> Run:
    return Run(
        format=FORMAT,
        uuid=str(uuid.uuid4()),
        status="incomplete",
        started=datetime.now(UTC).isoformat(timespec="microseconds"),
        gate=Gate(False, ["The run has not finished."]),
        evals=[],
        shard=settings.shard,
        min_pass_rate=settings.min_pass_rate,
        fail_on_regression=settings.fail_on_regression,
    )
