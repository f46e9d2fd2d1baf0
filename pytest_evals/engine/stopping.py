"""The reasons to stop a run early. Each is a policy that watches the run's events."""

import time
from collections import Counter
from collections.abc import Container
from typing import Protocol

from pytest_evals.engine.events import (
    CallRefused,
    CaseFinished,
    CaseStarted,
    Event,
    OutputReady,
    Stopped,
    TrialFinished,
)
from pytest_evals.store.records import CaseResult, Stage

INTERRUPTED = Stopped("everything", problem="The run was interrupted.")

_OUTAGE_SECONDS = 120.0
_MOST_KEY_REFUSALS = 10
# A provider that is down refuses at once. A call that has lasted this long is being served.
_REFUSAL_SECONDS = 30.0


class StopPolicy(Protocol):
    def watch(self, event: Event) -> Stopped | None:
        """The order to give, if this event is a reason to stop."""


class StopState:
    """What the orders so far have stopped. An order is never taken back."""

    def __init__(self) -> None:
        self.orders: set[Stopped] = set()
        self.has_given_up = False
        # Both hold the keys of evals. None among them stands for all.
        self._not_run_ahead: set[str | None] = set()
        self._stopped: set[str | None] = set()

    def add(self, order: Stopped) -> None:
        self.orders.add(order)
        if order.what == "running ahead":
            self._not_run_ahead.add(order.eval)
        else:
            self._stopped.add(order.eval)
        if order.what == "everything":
            self.has_given_up = True

    def may_run_ahead(self, key: str) -> bool:
        return self._not_run_ahead.isdisjoint((key, None))

    def is_stopped(self, key: str) -> bool:
        return key in self._stopped or None in self._stopped


class FailFast:
    """`Meta.fail_fast`: an errored case stops its own eval.

    `orders` maps the key of each such eval to the order that is given when it has an error.
    """

    def __init__(self) -> None:
        self.orders: dict[str, Stopped] = {}

    def watch(self, event: Event) -> Stopped | None:
        if type(event) is CaseFinished and event.result.status == "errored":
            return self.orders.get(event.result.eval)
        return None


class MaxFailures:
    """`-x` and `--maxfail`. `evals` holds the keys of the evals whose failures pytest counts.

    pytest stops the session when it reaches the failed item, which may be far off, behind a slow
    case. Until then only the cases that it waits for are paid for.
    """

    def __init__(self, most: int, evals: Container[str]) -> None:
        self._failures_left = most
        self._evals = evals

    def watch(self, event: Event) -> Stopped | None:
        if type(event) is CaseFinished:
            result = event.result
            if result.status in ("failed", "errored") and result.eval in self._evals:
                self._failures_left -= 1
                if self._failures_left <= 0:
                    return Stopped("running ahead")
        return None


class Outage:
    """Stops a run whose provider serves nothing, instead of sending it every case.

    Targets and judges are watched apart, as one may be down while the other works. An output shows
    that a target got through, and a verdict shows that the judges did.

    An outage is an unbroken series of refusals. A long pause breaks the series, because either a
    slow call was being served in that time or nothing was called. A wait for a retry does not.
    """

    def __init__(self, stops: StopState) -> None:
        self._stops = stops
        # Both are by stage, and count from the last call that got through.
        self._key_refusals: Counter[Stage] = Counter()
        self._failing_since: dict[Stage, float] = {}
        # By stage, when the last retry that is waiting will have begun.
        self._retrying_until: dict[Stage, float] = {}
        # For each case in flight, when its latest call began or its next one will.
        self._calling_since: dict[tuple[str, str], float] = {}

    def watch(self, event: Event) -> Stopped | None:
        if type(event) is CaseStarted:
            self._calling_since[event.eval, event.id] = time.monotonic()
        elif type(event) is OutputReady:
            if self._key_refusals or self._failing_since:
                for stage in ("environment", "user", "target"):
                    self._got_through(stage)
        elif type(event) is CaseFinished:
            self._calling_since.pop((event.result.eval, event.result.id), None)
            self._note_verdict(event.result)
        elif type(event) is TrialFinished:
            self._note_verdict(event.record)
        elif type(event) is CallRefused and (problem := self._problem_after(event)):
            return Stopped("new trials", problem=f"The run was stopped: {problem}.")
        return None

    def _note_verdict(self, record: CaseResult) -> None:
        if record.status in ("passed", "failed"):
            self._got_through("scorer")

    def _got_through(self, stage: Stage) -> None:
        self._key_refusals.pop(stage, None)
        self._failing_since.pop(stage, None)

    def _problem_after(self, refusal: CallRefused) -> str | None:
        stage, now = refusal.stage, time.monotonic()
        if refusal.is_key_or_quota:
            self._key_refusals[stage] += 1
            if self._key_refusals[stage] < _MOST_KEY_REFUSALS:
                return None
            return f"{_one(stage)}'s key or quota was refused {_MOST_KEY_REFUSALS} times in a row"
        self._calling_since[refusal.eval, refusal.id] = now + refusal.wait
        retrying_until = self._retrying_until.get(stage, now)
        self._retrying_until[stage] = max(retrying_until, now + refusal.wait)
        if now - retrying_until > _REFUSAL_SECONDS:
            self._failing_since[stage] = now
        if now - self._failing_since.setdefault(stage, now) < _OUTAGE_SECONDS:
            return None
        # A slow agent may be served for many minutes before it has an output to show for it.
        for (key, _), since in self._calling_since.copy().items():
            if now - since > _REFUSAL_SECONDS and not self._stops.is_stopped(key):
                return None
        return f"no call of {_one(stage)} got through to its provider for two minutes"


def _one(stage: Stage) -> str:
    return "an environment" if stage == "environment" else f"a {stage}"
