"""Recording the run, and turning its gate into pytest's exit code."""

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pytest
from msgspec.structs import replace

from pytest_evals.engine.events import CaseFinished, Stopped
from pytest_evals.engine.jobs import captured_text
from pytest_evals.engine.recorder import RunRecorder
from pytest_evals.engine.reuse import EarlierWork
from pytest_evals.engine.stopping import INTERRUPTED
from pytest_evals.engine.tracebacks import format_error
from pytest_evals.errors import EvalsError
from pytest_evals.report import Report
from pytest_evals.session.collection import Collection
from pytest_evals.session.flags import Flags, only_looks
from pytest_evals.session.hooks import CaseHooks
from pytest_evals.session.messages import (
    AskEarlierWork,
    Assignment,
    Manifest,
    Note,
    Notice,
)
from pytest_evals.session.outputs import Outputs
from pytest_evals.session.signals import interrupt_on_sigterm
from pytest_evals.store.records import CaseResult, EvalResult
from pytest_evals.values.secrets import Secrets

_NOTHING_FOUND = (
    "--evals found no Eval class. It looks in test files, in files named on the command line, and "
    "in files that match the ini option eval_files (now: {}), under the paths given or else "
    "under testpaths."
)


class Controller:
    """Ties a `RunRecorder` to a pytest session, in the process that the user started.

    It begins the run when collection is over, and passes every event to the recorder. When pytest
    has run the last item, it stores the run and lets the gate decide the exit code. In a serial run
    it is also the `Coordinator` of the process's own `ItemRunner`.

    Attributes:
        has_run: Whether a run has begun. None does if no eval is selected and no gate is stated.
        cases: Each selected case's eval key and id, by its node id.
        reported: The cases whose outcome pytest has reported.
        other_failures: How many reports failed for reasons that are not the gate's to judge.
        notes: Lines for the summary, in order and each once.
        late_errors: What went wrong after the verdict.
        on_begin, on_end, while_printing: The terminal sets these, for its progress line.
        wake_main_thread: Under xdist, has the main thread make a call. A serial run's main thread
            calls `on_result` by itself.
    """

    on_result: Callable[[], None] | None = None
    wake_main_thread: Callable[[Callable[[], None]], None] | None = None

    def __init__(
        self,
        config: pytest.Config,
        flags: Flags,
        outputs: Outputs,
        secrets: Secrets,
        collection: Collection,
        recorder: RunRecorder,
    ) -> None:
        self.recorder = recorder
        self.has_run = False
        self.cases: dict[str, tuple[str, str]] = {}
        self.reported: set[tuple[str, str]] = set()
        self.other_failures = 0
        self.notes: dict[str, None] = {}
        self.late_errors: list[str] = []
        self.on_begin: Callable[[], None] = lambda: None
        self.on_end: Callable[[], None] = lambda: None
        self.while_printing: AbstractContextManager[None] = nullcontext()
        self._config = config
        self._flags = flags
        self._outputs = outputs
        self._secrets = secrets
        self._collection = collection
        self._only_looks = only_looks(config)
        self._is_over = False
        self._item_order: dict[pytest.Item, int] = {}
        self._failures_left_to_gate = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        if not self._only_looks:
            interrupt_on_sigterm(session)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        # Not sooner: commands such as --cache-show start a session too, and run nothing.
        if not self._only_looks:
            try:
                self._outputs.clear_earlier_runs()
            except EvalsError as error:
                raise pytest.UsageError(str(error)) from None

    def begin(self, manifest: Manifest) -> None:
        """Collection is over. Whatever can stop the run must be raised now."""
        broken = self._session.testsfailed
        if broken and not self._config.getoption("continue_on_collection_errors"):
            raise self._session.Interrupted(f"{broken} error{'s' * (broken > 1)} during collection")
        settings = self._flags.settings
        is_gated = settings.min_pass_rate is not None or settings.fail_on_regression
        # The baseline may tell that the evals in a skipped file are optional.
        may_be_excused = settings.fail_on_regression and manifest.scope.skipped
        # --lf does not look into files that had no failure.
        if not (manifest.found or manifest.partial or broken or may_be_excused):
            raise pytest.UsageError(
                _NOTHING_FOUND.format(" ".join(self._config.getini("eval_files")))
            )
        if self._only_looks or not (manifest.listings or is_gated):
            return
        selections = [listing.selection for listing in manifest.listings]
        datasets = {
            f"{one.result.name}'s dataset": settings.root / one.result.dataset_file
            for one in selections
            if one.result.dataset_file
        }
        try:
            self._outputs.clear_all(datasets)
            run = self.recorder.run
            run.partial, run.chosen_by_outcome = manifest.partial, manifest.chosen_by_outcome
            self.recorder.begin(selections, manifest.scope)
        except EvalsError as error:
            raise pytest.UsageError(self._secrets.mask(str(error))) from None
        self.has_run = True
        self._hooks = CaseHooks(self._config)
        if self._hooks.are_implemented:
            self.on_result = self._announce_queued
        if not selections and (manifest.found or not may_be_excused):
            self.recorder.note_problem("A gate is stated, but no case was selected.")
        if broken:
            self.recorder.note_problem("Collection failed, so evals may be missing.")
        for listing in manifest.listings:
            key, ids = listing.selection.result.key, listing.selection.ids
            self.cases.update(zip(listing.node_ids, ((key, one) for one in ids), strict=True))
        self.on_begin()

    @property
    def stopped_by(self) -> object:
        return self._session.shouldfail

    def notify(self, notice: Notice) -> None:
        if isinstance(notice, Note):
            self.notes[notice.text] = None
        else:
            self.recorder.watch(notice)
            if self.on_result and isinstance(notice, CaseFinished):
                self._announce_early(notice.result)

    def _announce_early(self, result: CaseResult) -> None:
        # A case that runs at its own item is announced with its report, which has what it printed.
        if self.recorder.evals[result.eval].concurrency > 1:
            self._hooks.queue(result)
            if self.wake_main_thread:
                self.wake_main_thread(self._announce_queued)

    def _announce_queued(self) -> None:
        with self.while_printing:
            self._hooks.announce_queued()

    def assignment(self) -> Assignment:
        return Assignment()

    def earlier_work(self, question: AskEarlierWork) -> list[EarlierWork]:
        may_reorder = question.may_reorder
        return [self.recorder.earlier_work(key, may_reorder=may_reorder) for key in question.evals]

    def upcoming(self, item: pytest.Item) -> Iterator[pytest.Item]:
        items = self._session.items
        self._item_order = self._item_order or {one: index for index, one in enumerate(items)}
        return map(items.__getitem__, range(self._item_order.get(item, len(items)) + 1, len(items)))

    def result_of(self, node_id: str) -> CaseResult | None:
        key, case_id = self.cases.get(node_id, ("", ""))
        return self.recorder.results[key].get(case_id) if key else None

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        outcome = report.outcome
        if outcome != "passed":
            self._count_failure(report)
        if report.when == "call" or (report.when == "setup" and outcome != "passed"):
            result = self.result_of(report.nodeid)
            if result is not None:
                if report.sections and result.status != "passed":
                    result.captured = captured_text(report.sections)
                self.reported.add(self.cases[report.nodeid])
                self._hooks.announce(result)

    def _count_failure(self, report: pytest.TestReport) -> None:
        result = self.result_of(report.nodeid)
        # xfail shows a fixture's error as a skip, which must not hide it.
        is_error = report.failed or hasattr(report, "wasxfail")
        is_outside_case = report.when not in ("setup", "call") and is_error
        if result and (result.errored_in == "fixture" or is_outside_case):
            title = self.recorder.evals[result.eval].label
            self.recorder.note_problem(f"{title}: a fixture failed.")
        elif not report.failed:
            return
        elif hasattr(report, "eval_status"):
            self._failures_left_to_gate += 1
        else:
            self.other_failures += 1
        if self._session.shouldfail:
            self.recorder.stop(Stopped("new trials"))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if not self._config.pluginmanager.has_plugin("evals-workers"):
            self.begin(self._collection.manifest(session.items))
        try:
            outcome = yield
        except (session.Failed, session.Interrupted):
            raise
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt | pytest.exit.Exception):
                self.recorder.stop(INTERRUPTED)
            else:
                self.recorder.stop(Stopped("everything", problem="pytest failed internally."))
            raise
        # Adjusting the count, and not the exit code, leaves every other cause of failure in force.
        if self._finish():
            session.testsfailed -= self._failures_left_to_gate
        elif self.has_run:
            session.testsfailed = max(1, session.testsfailed)
        return outcome

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            # After xdist has closed its workers, so that their last results are in.
            if self.has_run and not self._is_over:
                self._finish()
                # pytest.exit() may name any code, but a run that was cut short never passes.
                if session.exitstatus == pytest.ExitCode.OK and not self.recorder.run.gate.passed:
                    session.exitstatus = pytest.ExitCode.TESTS_FAILED
            # A shard may have no case of its own, and an optional eval's file may be skipped.
            has_passed = self.has_run and self.recorder.run.gate.passed
            if has_passed and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
                session.exitstatus = pytest.ExitCode.OK

    def _finish(self) -> bool:
        """Conclude and store the run. True if it passed."""
        if not self.has_run:
            return False
        self._is_over = True
        recorder = self.recorder
        self._collection.clashes.check()
        recorder.close()
        self.on_end()
        for results in recorder.results.values():
            for result in results.values():
                try:
                    self._hooks.announce(result)
                except Exception as error:
                    recorder.note_problem(f"A hook raised {type(error).__name__}.")
        has_metrics = self._config.hook.pytest_evals_metrics.get_hookimpls()
        recorder.finish(self._users_metrics if has_metrics else None)
        self.late_errors += self._outputs.write(recorder)
        try:
            self._config.hook.pytest_evals_run_finished(run=recorder.run)
        except Exception as error:
            self.late_errors.append(f"pytest_evals_run_finished raised:\n{format_error(error)}")
        return recorder.run.gate.passed and not self.late_errors

    def _users_metrics(self, result: EvalResult) -> dict[str, Any]:
        report = Report(replace(self.recorder.run, evals=[result]))
        added = self._config.hook.pytest_evals_metrics(report=report)
        return {name: value for metrics in reversed(added) for name, value in metrics.items()}
