"""Running a case's item. pytest takes items one by one, while the engine runs ahead of them."""

from collections.abc import Generator
from contextlib import ExitStack
from functools import cache
from typing import Any

import pytest

from pytest_evals.engine.events import KeptApart, Stopped
from pytest_evals.engine.interrupts import interrupts
from pytest_evals.engine.jobs import CaseJob, EvalSetup, without_output
from pytest_evals.engine.reuse import EarlierWork, make_job
from pytest_evals.engine.runner import Runner
from pytest_evals.engine.stopping import INTERRUPTED, MaxFailures
from pytest_evals.session.capture import OutputRouter
from pytest_evals.session.flags import is_debugging
from pytest_evals.session.item_reports import (
    CaseFailed,
    CaseRepr,
    NotRun,
    describe_error,
    make_safe,
    skip_exception,
)
from pytest_evals.session.lookahead import Lookahead, project_hooks
from pytest_evals.session.messages import AskEarlierWork, Coordinator, Note
from pytest_evals.session.nodes import CaseItem
from pytest_evals.session.timers import TimedCaller
from pytest_evals.store.records import Trial
from pytest_evals.values.secrets import Secrets
from pytest_evals.values.snapshot import Snapshot

# This is about what pytest itself takes to run and report an item.
_SECONDS_AN_ITEM = 0.0006
_MOVES_ITEMS = "this --dist mode may move cases between workers. Use --dist load"


class ItemRunner:
    """Gives each `CaseItem` its result, from the process's one `Runner`.

    pytest's own loop is left alone. When it reaches a case that the engine does not have yet, that
    case and all that may overlap with it are submitted as one batch. Each item then waits for its
    own result, which is usually there already, and turns it into a pass, a failure or a skip.

    Attributes:
        is_in_sync_call: Whether users' code is running on the main thread, where only a signal
            can stop it.
    """

    def __init__(
        self,
        config: pytest.Config,
        coordinator: Coordinator,
        lookahead: Lookahead,
        secrets: Secrets,
    ) -> None:
        self.is_in_sync_call = False
        self._config = config
        self._coordinator = coordinator
        self._lookahead = lookahead
        self._secrets = secrets
        self._output = OutputRouter(config)
        self._undo = ExitStack()
        # pytest reads every attribute of a plugin, so a cached property would be run too early.
        self._assignment = cache(coordinator.assignment)
        self._runner = Runner(coordinator.notify, secrets)
        self._earlier_work: dict[str, EarlierWork] = {}
        # The keys of the evals whose failures count towards -x, which those marked xfail do not.
        self._counted_evals: set[str] = set()
        self._maxfail: int = config.getoption("maxfail") or config.getoption("stepwise", 0)
        if self._maxfail:
            self._runner.policies.append(MaxFailures(self._maxfail, self._counted_evals))

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        # At the debugger's prompt, Ctrl-C only clears the line.
        if not is_debugging(self._config):
            self._undo.enter_context(interrupts.watching_ctrl_c())

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> None:
        if isinstance(item, CaseItem):
            item.time_limit = settings.timeout
            self._timed_caller = TimedCaller(item, settings)

    def set_up(self, item: CaseItem) -> None:
        # An ordinary test may have caught a KeyboardInterrupt on purpose.
        interrupts.forget()
        if item.teardown_error:
            raise item.teardown_error
        is_new = item.job is None and item.result is None
        if is_new and self._runner.stops.is_stopped(item.plan.key):
            raise NotRun
        item.parent.fixtures.set_up(item)
        interrupts.raise_if_swallowed()
        if item.parent.fixtures.per_case:
            self._secrets.refresh()

    def run(self, item: CaseItem) -> None:
        __tracebackhide__ = True
        # A plugin that runs an item again must not roll its case again.
        if item.result is None:
            self._wait_for_result(item)
        if item.has_tries_left:
            return
        result = item.result
        if result is None:
            raise NotRun
        if result.status in ("undecided", "skipped"):
            raise skip_exception(f"{result.status}: {result.note}")
        if result.status != "passed":
            # The original exception is raised, so that --pdb stops where it came from.
            original = item.job and item.job.exception
            if result.status == "errored" and isinstance(original, Exception):
                raise original
            raise CaseFailed(result.id)

    def _wait_for_result(self, item: CaseItem) -> None:
        item.has_tries_left = False
        if item.job is None:
            job = self._start(item)
        else:
            job = item.job
            if job.setup.has_case_fixtures:
                job.setup = self._eval_setup(item, leader=item)
        if item.time_limit and job.setup.caller:
            job.setup.caller = self._timed_caller
        elif item.time_limit:
            _cancel_alarm(item)
        self.is_in_sync_call = job.setup.caller is not None
        try:
            self._runner.wait(job, self._coordinator.on_result)
        finally:
            self.is_in_sync_call = False
        item.result = job.result
        item.has_tries_left = job.result is None and not self._runner.stops.is_stopped(job.plan.key)
        if job.printed is not None:
            self._output.add_to_report(job, item)

    def _start(self, leader: CaseItem) -> CaseJob:
        """Make the job of an item that has none. Submit it with those that may run ahead."""
        self._runner.share = self._assignment().share
        setup = self._eval_setup(leader, leader)
        if not setup.is_concurrent:
            leader.job = make_job(setup, leader.case, self._earlier([leader])[leader.plan.key])
            return leader.job
        batch = self._lookahead.batch(leader, self._coordinator.upcoming(leader))
        earlier_work = self._earlier(batch.items)
        setups = {leader.plan.key: setup}
        jobs = []
        for item in batch.items:
            key = item.plan.key
            if key not in setups:
                setups[key] = self._eval_setup(item, leader)
            item.job = make_job(setups[key], item.case, earlier_work[key])
            self._output.capture(item.job)
            jobs.append(item.job)
        if batch.lacks_overlap_flag:
            self._runner.publish(KeptApart(tuple(setups)))
        for job in jobs:
            if job.case.id in earlier_work[job.plan.key].suspects:
                _cancel_alarm(leader)
                self._runner.wait(job)
        self._runner.submit(jobs, _SECONDS_AN_ITEM)
        return jobs[0]

    def _eval_setup(self, item: CaseItem, leader: CaseItem) -> EvalSetup:
        """How the item's eval runs under the fixtures that are set up for `leader`."""
        fixtures = leader.parent.fixtures
        setup = self._runner.set_up(
            item.plan,
            one_at_a_time=self._why_serial(item) is not None,
            loop=fixtures.loop,
            item_timeout=leader.time_limit,
            may_overrule=item.plan.options.fail_fast and bool(project_hooks(item)),
        )
        setup.fixtures = vars(leader)["funcargs"]
        if fixtures.per_case:
            setup.has_case_fixtures, setup.instance = True, vars(leader).get("instance")
        return setup

    def _why_serial(self, item: CaseItem) -> str | None:
        if item.parent.why_serial or self._assignment().keeps_its_items:
            return item.parent.why_serial
        return _MOVES_ITEMS

    def _earlier(self, items: list[CaseItem]) -> dict[str, EarlierWork]:
        """What is known of each eval's cases. It is asked for when an eval is first met."""
        known = self._earlier_work
        new = {item.plan.key: item for item in items if item.plan.key not in known}
        if new:
            # -x should stop at the first failure in order, having paid for little else.
            question = AskEarlierWork(list(new), may_reorder=not self._maxfail)
            known.update(zip(new, self._coordinator.earlier_work(question), strict=True))
            self._secrets.refresh()
            for item in new.values():
                self._meet_eval(item)
        return known

    def _meet_eval(self, item: CaseItem) -> None:
        if not item.get_closest_marker("xfail"):
            self._counted_evals.add(item.plan.key)
        if item.plan.concurrency > 1 and (reason := self._why_serial(item)):
            label = item.plan.result.label
            self._coordinator.notify(Note(f"{label} ran one case at a time, because {reason}."))

    def forget_earlier_work(self) -> None:
        self._earlier_work = {}

    def stop(self, order: Stopped) -> None:
        self._runner.stop(order)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        # No trial may outlive the fixtures that it runs under. Those that trials share are torn
        # down only when pytest leaves their class, or stops.
        if self._session.shouldfail or self._session.shouldstop:
            self.stop(Stopped("new trials"))
        elif nextitem and nextitem.parent is item.parent:
            return
        self._runner.wait_for_stopped()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self.stop(Stopped("new trials"))
        self._runner.wait_for_stopped()

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self) -> None:
        self.stop(INTERRUPTED)

    def pytest_unconfigure(self) -> None:
        self._runner.close()
        self._output.close()
        self._undo.close()

    def describe_failure(self, item: CaseItem, error: BaseException) -> CaseRepr | str:
        result = item.result
        if result and result.status in ("failed", "errored"):
            return CaseRepr(result, item.plan.result.declaration)
        return describe_error(error, self._secrets)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CaseItem):
            if report.sections or report.skipped or report.user_properties:
                make_safe(report, self._secrets)
            if call.when == "call" or (call.when == "setup" and call.excinfo):
                self._complete_report(item, call, report)
            elif call.when == "teardown" and call.excinfo and item.has_tries_left:
                item.teardown_error = call.excinfo.value
        return report

    def _complete_report(
        self, item: CaseItem, call: pytest.CallInfo[None], report: pytest.TestReport
    ) -> None:
        """This is the report that carries the case's outcome, unless more tries are to come."""
        error = call.excinfo and call.excinfo.value
        if item.has_tries_left and not error:
            return
        if error and item.result is None and not isinstance(error, NotRun):
            job = item.job or CaseJob(self._runner.set_up(item.plan), item.case)
            item.result = job.as_result(self._outcome_outside_engine(error))
            self._runner.overrule(job, item.result)
        item.job, item.has_tries_left = None, False
        if result := item.result:
            if call.when == "call":
                report.duration = result.duration
            if result.status in ("failed", "errored"):
                vars(report)["eval_status"] = result.status
            if result.status == "errored" and item.plan.options.fail_fast:
                self._runner.give_order(Stopped("new trials", eval=item.plan.key))

    def _outcome_outside_engine(self, error: BaseException) -> Trial:
        """A mark, a hook or a fixture has ended the item before it could wait for its case."""
        if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
            return without_output("skipped", note=Snapshot(self._secrets).text(str(error)))
        text = describe_error(error, self._secrets)
        return without_output("errored", error=text, errored_in="fixture")


def _cancel_alarm(item: CaseItem) -> None:
    """The item's wait is not its case's time, so the engine applies pytest-timeout's limit."""
    if item.time_limit:
        item.ihook.pytest_timeout_cancel_timer(item=item)
