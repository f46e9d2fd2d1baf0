"""Recording the run, and turning its gate into pytest's exit code."""

import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from typing import Any

import pytest
from msgspec.structs import replace

from pytest_evals.engine.inputs import InputWatcher
from pytest_evals.engine.recorder import RunRecorder
from pytest_evals.engine.reuse import Briefing
from pytest_evals.engine.tracebacks import format_error
from pytest_evals.errors import EvalsError
from pytest_evals.report import Report
from pytest_evals.session.collection import Collection
from pytest_evals.session.flags import Flags, only_looks
from pytest_evals.session.outputs import Outputs
from pytest_evals.session.protocol import Crew, Manifest, Share
from pytest_evals.session.signals import interrupt_on_sigterm
from pytest_evals.store.records import CaseResult, EvalResult, Inputs
from pytest_evals.values.secrets import Secrets

_CAPTURED_CHARACTERS = 10_000
_NOTHING_FOUND = (
    "--evals found no Eval class. It looks in test files, in files named on the command line, and "
    "in files that match the ini option eval_files (now: {}), under the paths given or else "
    "under testpaths."
)


class Controller:
    crew: Crew
    recorder: RunRecorder

    def __init__(
        self,
        config: pytest.Config,
        flags: Flags,
        outputs: Outputs,
        secrets: Secrets,
        collection: Collection,
        watcher: InputWatcher,
    ) -> None:
        self._config = config
        self._flags = flags
        self._secrets = secrets
        self._collection = collection
        self._only_looks = only_looks(config)
        self._outputs = outputs
        self.has_run = self._is_over = False
        # The eval's key and the case's id, by node id.
        self.cases: dict[str, tuple[str, str]] = {}
        self._ids: dict[str, list[str]] = {}
        self._item_order: dict[pytest.Item, int] = {}
        # Failed reports that are the gate's to judge.
        self.judged_by_gate = 0
        self.other_failures = 0
        self.notes: dict[str, None] = {}
        self.idle_seconds: defaultdict[str, float] = defaultdict(float)
        # What went wrong after the verdict.
        self.late_errors: list[str] = []
        self.on_begin: Callable[[], None] = lambda: None
        self.on_end: Callable[[], None] = lambda: None
        self._seen_early: list[Inputs] = []
        self._seen_lock = threading.RLock()
        self.watcher = watcher
        watcher.report_to(self.saw, flags.settings)

    def saw(self, inputs: Inputs) -> None:
        with self._seen_lock:
            if self.has_run:
                self.recorder.saw(inputs)
            else:
                self._seen_early.append(inputs)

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
            self.recorder = RunRecorder(
                settings,
                selections,
                self._secrets,
                watcher=self.watcher,
                scope=manifest.scope,
                partial=manifest.partial,
                chosen_by_outcome=manifest.chosen_by_outcome,
                on_store_error=lambda: self.crew.stop("results cannot be stored"),
            )
        except EvalsError as error:
            raise pytest.UsageError(self._secrets.mask(str(error))) from None
        with self._seen_lock:
            self.has_run = True
            for inputs in self._seen_early:
                self.recorder.saw(inputs)
        self._scores_are_heard = bool(self._config.hook.pytest_evals_score.get_hookimpls())
        if not selections and (manifest.found or not may_be_excused):
            self.recorder.note_problem("A gate is stated, but no case was selected.")
        if broken:
            self.recorder.note_problem("Collection failed, so evals may be missing.")
        for listing in manifest.listings:
            key, ids = listing.selection.result.key, listing.selection.ids
            self._ids[key] = ids
            self.cases.update(zip(listing.node_ids, ((key, one) for one in ids), strict=True))
        self.on_begin()

    @property
    def stopped_by(self) -> object:
        return self._session.shouldfail

    def started(self, key: str, case_id: str) -> None:
        self.recorder.started(key, case_id)

    def finished(self, result: CaseResult) -> None:
        self.recorder.finished(result)

    def spare(self, result: CaseResult) -> None:
        self.recorder.spare(result)

    def share(self) -> Share:
        return Share()

    def briefing(self, key: str, *, ordered: bool) -> Briefing:
        return self.recorder.briefing(key, self._ids[key], ordered=ordered)

    def upcoming(self, item: pytest.Item) -> Iterator[pytest.Item]:
        items = self._session.items
        self._item_order = self._item_order or {one: index for index, one in enumerate(items)}
        return map(items.__getitem__, range(self._item_order.get(item, len(items)) + 1, len(items)))

    def note(self, text: str) -> None:
        self.notes[text] = None

    def problem(self, text: str) -> None:
        if self.has_run:
            self.recorder.note_problem(text)

    def clash(self, text: str) -> None:
        if self.has_run:
            self.recorder.run.has_module_clash = True
            self.recorder.note_problem(text)

    def idled(self, key: str, seconds: float) -> None:
        self.idle_seconds[key] += seconds

    def tell_others(self, order: str, *arguments: str) -> None:
        """A serial run has no others."""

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
                    text = "\n".join(f"{name}:\n{body.rstrip()}" for name, body in report.sections)
                    result.captured = text[-_CAPTURED_CHARACTERS:]
                self._announce(result)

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
            self.judged_by_gate += 1
        else:
            self.other_failures += 1
        if self._session.shouldfail:
            self.crew.stop(str(self._session.shouldfail))

    def _announce(self, result: CaseResult) -> None:
        if not self.recorder.has_recorded(result):
            hook = self._config.hook
            try:
                for name, value in result.scores.items() if self._scores_are_heard else ():
                    hook.pytest_evals_score(result=result, name=name, value=value)
            finally:
                hook.pytest_evals_case_finished(result=result)

    @pytest.hookimpl(tryfirst=True)
    def pytest_evals_case_finished(self, result: CaseResult) -> None:
        self.recorder.record(result)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if not self._config.pluginmanager.has_plugin("evals-workers"):
            self.begin(self._collection.manifest(session.items))
        try:
            outcome = yield
        except (session.Failed, session.Interrupted):
            raise
        except BaseException as error:
            is_interrupt = isinstance(error, KeyboardInterrupt | pytest.exit.Exception)
            self._abort("The run was interrupted." if is_interrupt else "pytest failed internally.")
            raise
        # Adjusting the count, not the exit code, leaves every other cause of failure in force.
        if self._finish():
            session.testsfailed -= self.judged_by_gate
        elif self.has_run:
            session.testsfailed = max(1, session.testsfailed)
        return outcome

    def _abort(self, problem: str) -> None:
        self.crew.halt()
        if self.has_run:
            self.recorder.note_problem(problem)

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
        # A target may import its modules only when it is called.
        for _, message in self._collection.clashes.find():
            self.clash(message)
        recorder.seal()
        self.on_end()
        for results in recorder.results.values():
            for result in results.values():
                try:
                    self._announce(result)
                except Exception as error:
                    recorder.note_problem(f"A hook raised {type(error).__name__}.")
        has_metrics = self._config.hook.pytest_evals_metrics.get_hookimpls()
        recorder.conclude(self._users_metrics if has_metrics else None)
        try:
            self._config.hook.pytest_evals_run_finished(run=recorder.run)
        except Exception as error:
            self.late_errors.append(f"pytest_evals_run_finished raised:\n{format_error(error)}")
        return recorder.run.gate.passed and not self.late_errors

    def _users_metrics(self, result: EvalResult) -> dict[str, Any]:
        report = Report(replace(self.recorder.run, evals=[result]))
        added = self._config.hook.pytest_evals_metrics(report=report)
        return {name: value for metrics in reversed(added) for name, value in metrics.items()}

    @pytest.hookimpl(tryfirst=True)
    def pytest_evals_run_finished(self) -> None:
        self.recorder.save()
        self.late_errors += self._outputs.write(self.recorder)
