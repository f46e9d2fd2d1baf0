"""Running items. pytest takes them one by one; the engine runs ahead of them."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from itertools import takewhile
from typing import Any

import pytest

from pytest_evals.declare.plan import Plan
from pytest_evals.engine.interrupts import interrupts
from pytest_evals.engine.launcher import Launcher
from pytest_evals.engine.reuse import Briefing
from pytest_evals.engine.sweep import Sweep
from pytest_evals.engine.tracebacks import format_error
from pytest_evals.engine.work import Work, without_output
from pytest_evals.reports.cases import case_message
from pytest_evals.reports.text import printable
from pytest_evals.session.capture import OutputRouter
from pytest_evals.session.nodes import CaseItem
from pytest_evals.session.protocol import Home, Share
from pytest_evals.session.timers import TimedCaller
from pytest_evals.store.records import CaseResult, Declaration, Trial
from pytest_evals.values.secrets import Secrets
from pytest_evals.values.snapshot import Snapshot

# About what pytest itself takes to run an item.
_SECONDS_AN_ITEM = 0.0006


class CaseFailed(AssertionError):
    pass


class CaseRepr:
    """A failure's text, worded only if something asks for it: junit does, our summary does not."""

    __slots__ = ("_declaration", "_result")

    def __init__(self, result: CaseResult, declaration: Declaration) -> None:
        self._result, self._declaration = result, declaration

    def __str__(self) -> str:
        return case_message(self._result, self._declaration)

    def toterminal(self, writer: Any) -> None:
        writer.line(str(self))


class CaseRunner:
    """It is also the engine's sink: results pass through here on their way home."""

    def __init__(self, config: pytest.Config, home: Home, secrets: Secrets) -> None:
        self._config = config
        self._home = home
        self._secrets = secrets
        self._output = OutputRouter(config)
        self._undo = ExitStack()
        self._share = Share()
        self._launcher: Launcher | None = None
        self._plans: dict[str, Plan] = {}
        self._sweeps: dict[str, Sweep] = {}
        self._briefings: dict[str, Briefing] = {}
        self._stopped_evals: set[str] = set()
        self._is_stopped = self._is_held = False
        # Evals whose failures count towards -x or --maxfail, and how many there have been.
        self._counted: set[str] = set()
        self._failures = 0
        self._maxfail: int = config.getoption("maxfail") or config.getoption("stepwise", 0)
        self.is_in_sync_call = False
        self.started, self.spare = home.started, home.spare

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        # At the debugger's prompt, Ctrl-C only clears the line.
        if not self._is_debugging:
            self._undo.enter_context(interrupts.watching_ctrl_c())

    @property
    def _is_debugging(self) -> bool:
        return bool(
            self._config.getoption("usepdb", False) or self._config.getoption("trace", False)
        )

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> None:
        if isinstance(item, CaseItem):
            item.time_limit = settings.timeout
            self._timed_caller = TimedCaller(item, settings)

    def why_serial(self, item: CaseItem) -> str | None:
        fixtures = item.parent.fixtures
        if self._is_debugging:
            return "the debugger is on"
        if fixtures.per_case and fixtures.is_autouse:
            return (
                f"the autouse fixture {fixtures.per_case!r} is function-scoped. Set "
                "Meta.autouse = False to leave such fixtures out"
            )
        if fixtures.per_case:
            return (
                f"it asks for the function-scoped fixture {fixtures.per_case!r}. Give that a wider "
                "scope (Meta.autouse = False leaves out only autouse fixtures)"
            )
        if not self._share.owns_queue:
            return "this --dist mode may move cases between workers. Use --dist load"
        return None

    def set_up(self, item: CaseItem) -> None:
        # An ordinary test may have caught a KeyboardInterrupt on purpose.
        interrupts.forget()
        if item.teardown_error:
            raise item.teardown_error
        if item.work is None and item.result is None and self._has_stopped(item):
            raise _not_run()
        item.parent.fixtures.set_up(item)
        interrupts.raise_if_swallowed()
        if item.parent.fixtures.per_case:
            self._secrets.refresh()

    def run(self, item: CaseItem) -> None:
        __tracebackhide__ = True
        # A plugin that runs an item again must not roll its case again.
        if item.result is None:
            self._run_in_engine(item)
        if item.has_tries_left:
            return
        result = item.result
        if result is None:
            raise _not_run()
        if result.status in ("undecided", "skipped"):
            raise _skip(f"{result.status}: {result.note}")
        if result.status != "passed":
            # The original, so that --pdb stops where it was raised.
            original = item.work and item.work.exception
            if result.status == "errored" and isinstance(original, Exception):
                raise original
            raise CaseFailed(result.id)

    def _run_in_engine(self, item: CaseItem) -> None:
        item.has_tries_left = False
        sweep = self._sweep(item)
        if item.time_limit and sweep.is_inline:
            sweep.caller = self._timed_caller
        elif item.time_limit:
            # The item's wait is not its case's time, so the engine applies the limit instead.
            item.ihook.pytest_timeout_cancel_timer(item=item)
        self.is_in_sync_call = sweep.is_inline
        try:
            work = item.work = item.work or self._begin(item, sweep)
            if item.parent.fixtures.per_case:
                work.take_fixtures(vars(item)["funcargs"], vars(item).get("instance"))
            sweep.finish(work)
        finally:
            self.is_in_sync_call = False
        item.result = work.result
        item.has_tries_left = work.result is None and not sweep.stopped
        if work.logged:
            self._output.show_live_log(work)
        for stream, texts in (work.printed or {}).items():
            item.add_report_section("call", stream, "".join(texts))

    def _sweep(self, item: CaseItem) -> Sweep:
        plan = item.plan
        if sweep := self._sweeps.get(plan.key):
            return sweep
        if self._launcher is None:
            self._share = self._home.share()
            self._launcher = Launcher(self, self._secrets, self._share.index, self._share.of)
        reason = self.why_serial(item)
        if reason and plan.concurrency > 1:
            self._home.note(f"{plan.result.label} ran one case at a time, because {reason}.")
        self._secrets.refresh()
        # pytest-timeout's one alarm cannot time several trials, nor leave out a wait for a turn.
        is_timed = bool(item.time_limit and (plan.options.repeats > 1 or plan.options.rate_limit))
        concurrency = 1 if reason else self._launcher.concurrency(plan)
        loop = item.parent.fixtures.loop
        sweep = self._launcher.sweep(plan, concurrency, loop, is_timed=is_timed)
        self._sweeps[plan.key], self._plans[plan.key] = sweep, plan
        if self._has_stopped(item):
            sweep.stop()
        if not item.get_closest_marker("xfail"):
            self._counted.add(plan.key)
        # Added after the fixtures, so it runs before they are torn down.
        owner = item if loop and item.parent.fixtures.per_case else item.parent
        owner.addfinalizer(lambda: self._close(sweep))
        return sweep

    def _close(self, sweep: Sweep) -> None:
        plan = sweep.plan
        sweep.close()
        del self._sweeps[plan.key]
        if sweep.idle_seconds and plan.options.concurrency is None:
            self._home.idled(plan.key, sweep.idle_seconds)

    def _begin(self, item: CaseItem, sweep: Sweep) -> Work:
        """Hand the item's case to the engine, and with it those that may run ahead."""
        briefing = self._briefing(item)
        if sweep.concurrency == 1:
            return self._prepare(item, item, sweep, briefing)
        batch = [item] if item.was_queued else [item, *self._may_run_ahead(item)]
        works = []
        for member in batch:
            member.was_queued = True
            member.work = self._prepare(member, item, sweep, briefing)
            self._output.capture(member.work)
            works.append(member.work)
        suspects = set(briefing.suspects)
        for work in works:
            if work.case.id in suspects:
                sweep.finish(work)
        if self._is_held:
            sweep.hold()
        sweep.start(works, briefing, _SECONDS_AN_ITEM)
        return works[0]

    def _briefing(self, item: CaseItem) -> Briefing:
        key = item.plan.key
        if (briefing := self._briefings.get(key)) is None:
            # -x should stop at the first failure in order, having paid for little else.
            briefing = self._briefings[key] = self._home.briefing(key, ordered=bool(self._maxfail))
        return briefing

    def _may_run_ahead(self, item: CaseItem) -> Iterator[CaseItem]:
        # Only while the class stays set up; and marks that let this item run let those run too.
        for other in takewhile(lambda one: one.parent is item.parent, self._home.upcoming(item)):
            if isinstance(other, CaseItem) and other.plan is item.plan and not other.was_queued:
                other.was_queued = True
                if not any(map(_may_skip, other.own_markers)):
                    yield other

    def _prepare(self, item: CaseItem, current: CaseItem, sweep: Sweep, briefing: Briefing) -> Work:
        work = sweep.prepare(item.case, briefing)
        work.fixtures = vars(current)["funcargs"]
        if current.time_limit and not sweep.is_inline:
            work.timeout = min(work.timeout or current.time_limit, current.time_limit)
        return work

    def finished(self, result: CaseResult) -> None:
        self._home.finished(result)
        if result.status not in ("failed", "errored"):
            return
        if result.status == "errored" and self._plans[result.eval].options.fail_fast:
            self.stop_eval(result.eval)
            self._home.tell_others("stop_eval", result.eval)
        self._failures += result.eval in self._counted
        if 0 < self._maxfail <= self._failures and not self._is_held:
            # The failing item's turn may be far off, behind a slow case.
            self.hold()
            self._home.tell_others("hold")

    def _has_stopped(self, item: CaseItem) -> bool:
        return self._is_stopped or item.plan.key in self._stopped_evals

    def hold(self) -> None:
        self._is_held = True
        for sweep in list(self._sweeps.values()):
            sweep.hold()

    def stop_eval(self, key: str) -> None:
        self._stopped_evals.add(key)
        if sweep := self._sweeps.get(key):
            sweep.stop()

    def stop(self, reason: str) -> None:
        self._is_stopped = True
        self._session.shouldfail = self._session.shouldfail or reason
        for sweep in list(self._sweeps.values()):
            sweep.stop()

    def halt(self) -> None:
        self._is_stopped = True
        for sweep in list(self._sweeps.values()):
            sweep.halt()

    def forget_briefings(self) -> None:
        """A worker has crashed, and some of its cases may come here."""
        self._briefings.clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self) -> None:
        self.halt()

    def pytest_unconfigure(self) -> None:
        self._output.close()
        self._undo.close()

    def describe_failure(self, item: CaseItem, error: BaseException) -> "CaseRepr | str":
        result = item.result
        if result and result.status in ("failed", "errored"):
            return CaseRepr(result, item.plan.result.declaration)
        self._secrets.refresh()
        if isinstance(error, pytest.FixtureLookupError):
            lines = error.formatrepr().errorstring.splitlines()
            text = "\n".join(line.strip() for line in lines)
        else:
            text = format_error(error)
        return printable(Snapshot(self._secrets).text(text))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CaseItem):
            if report.sections or report.skipped or report.user_properties:
                _make_safe(report, Snapshot(self._secrets).text)
            if call.when == "call" or (call.when == "setup" and call.excinfo):
                self._settle(item, call, report)
            elif call.when == "teardown" and call.excinfo and item.has_tries_left:
                item.teardown_error = call.excinfo.value
        return report

    def _settle(self, item: CaseItem, call: pytest.CallInfo[None], report: Any) -> None:
        error = call.excinfo and call.excinfo.value
        if item.has_tries_left and not error:
            return
        item.work, item.has_tries_left = None, False
        if error and item.result is None and not isinstance(error, _NotRun):
            outcome = self._outcome_outside_engine(item, error)
            item.result = Work(item.plan, item.case, self._secrets).as_case(outcome)
            self._plans[item.result.eval] = item.plan
            self.finished(item.result)
        if result := item.result:
            report.duration = result.duration if call.when == "call" else report.duration
            if result.status in ("failed", "errored"):
                report.eval_status = result.status

    def _outcome_outside_engine(self, item: CaseItem, error: BaseException) -> Trial:
        if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
            return without_output("skipped", note=Snapshot(self._secrets).text(str(error)))
        text = str(self.describe_failure(item, error))
        return without_output("errored", error=text, errored_in="fixture")


def _make_safe(report: Any, stored: Callable[[str], str]) -> None:
    """Mask secrets, and escape what a terminal or xdist's channel would choke on."""
    report.sections = [(name, printable(stored(body))) for name, body in report.sections]
    report.user_properties = [
        (name, value if (text := stored(str(value))) == str(value) else text)
        for name, value in report.user_properties
    ]
    if isinstance(report.longrepr, tuple):
        report.longrepr = (*report.longrepr[:2], printable(stored(report.longrepr[2])))
    if hasattr(report, "wasxfail"):
        report.wasxfail = printable(stored(report.wasxfail))


def _may_skip(mark: pytest.Mark) -> bool:
    return mark.name in ("skip", "skipif") or not mark.kwargs.get("run", True)


class _NotRun(pytest.skip.Exception):  # type: ignore[misc,name-defined]
    """The run or the eval stopped first. The case gets no result, so the run is incomplete."""


def _not_run() -> BaseException:
    return _skip("not run, because the eval was stopped", _NotRun)


def _skip(reason: str, kind: Any = pytest.skip.Exception) -> BaseException:
    error: BaseException = kind(reason, _use_item_location=True)
    return error
