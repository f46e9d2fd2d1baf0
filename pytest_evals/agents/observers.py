"""Observers see what a framework does during a case, which its result may not show.

A result leaves out the work of sub-agents and guardrails, and a chain's text does not say that it
was cut off. So each recording has an observer for every framework that runs inside it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from functools import wraps
from time import perf_counter
from typing import Any, TypeAlias, TypeVar, cast

from pytest_evals.agents.merging import merge_steps
from pytest_evals.agents.replies import Reply
from pytest_evals.agents.run import AgentRun, ContainerRun, Conversation
from pytest_evals.agents.steps import count_turns, tool_names
from pytest_evals.agents.timing import without_lost_parents
from pytest_evals.agents.usage import total_usage
from pytest_evals.store.records import Step, Usage

Method: TypeAlias = Callable[..., Any]
_O = TypeVar("_O", bound="Observer")

current_observers: ContextVar["Observers | None"] = ContextVar("evals_observers", default=None)


class Observer(ABC):
    """Follows one framework through one call of a target."""

    #: The value of `AgentRun.framework` on the results that this observer completes.
    framework: str
    #: Whether the target is the framework's own agent. Then every model call is seen, and the
    #: observer completes whatever is returned, and supplies the steps of a call that fails.
    sees_everything = False
    #: The reading of `perf_counter` from which the "start" of a step counts.
    began: float

    @abstractmethod
    def so_far(self) -> AgentRun:
        """The steps and tokens seen."""

    @abstractmethod
    def replies(self) -> list[Reply]:
        """The model calls seen, those of sub-agents and guardrails included."""

    def corrected(self, run: AgentRun) -> AgentRun:
        """The returned run, with the answer and the error that follow from what was seen."""
        return run

    def counts_tokens(self, *, has_result: bool, are_tokens_recorded: bool) -> bool:
        """Whether the tokens seen count, in place of those of the framework's own results.

        Tokens that the user recorded are taken for those that the results lack.
        """
        return not are_tokens_recorded or (self.sees_everything and not has_result)


class Observers:
    """The observers of one call of a target, which together complete the run that it returns.

    An observer is made when its framework is first called. It is *primary* if the target is that
    framework's agent, or returned that framework's result. A run with no primary observer gains
    only the retrievals, since nothing says that the calls seen are all that it made. Any other run
    also gains the tool calls and tokens of every observer, and the model turns of the primary ones.
    A step that the run has already gains the times at which it was seen.
    """

    def __init__(self) -> None:
        self._began = perf_counter()
        self._by_kind: dict[type[Observer], Observer] = {}
        # For each call of a framework, its observer and how many steps each observer had by then.
        # These put the steps of several frameworks in order.
        self._calls: list[tuple[Observer, dict[Observer, int]]] = []
        #: Reads the steps so far of an agent that is the target, until that agent returns.
        self.progress: Callable[[], AgentRun] | None = None

    @property
    def are_active(self) -> bool:
        return self.progress is not None or bool(self._by_kind)

    def for_call(self, kind: type[_O]) -> _O:
        """The observer of this kind, for a call of its framework that is starting."""
        if (observer := self._by_kind.get(kind)) is None:
            observer = kind()
            observer.began = self._began
            # Two threads of a case may ask at once, and setdefault gives both the same one.
            observer = self._by_kind.setdefault(kind, observer)
        if len(self._by_kind) > 1:
            self._calls.append(
                (observer, {one: len(one.so_far().steps) for one in self.every_observer()})
            )
        return cast(_O, observer)

    def replies(self) -> list[Reply]:
        return [reply for observer in self.every_observer() for reply in observer.replies()]

    def primary(self, run: AgentRun) -> list[Observer]:
        returned = {part.framework for part in run.parts()}
        return [
            one for one in self.every_observer() if one.sees_everything or one.framework in returned
        ]

    def completed(self, run: AgentRun, *, are_tokens_recorded: bool) -> AgentRun:
        """The run with its retrievals, its times, and the steps and tokens of its sub-agents."""
        unfinished = None
        if self.progress is not None and (so_far := self.progress()).steps:
            run = AgentRun.exactly(run.output, so_far.tools_used, so_far.steps, so_far.usage)
            unfinished = so_far.framework
        seen = {observer: observer.so_far() for observer in self.every_observer()}
        observed = list(self._in_order(seen))
        if not (primary := self.primary(run)):
            retrievals = [step for _, step in observed if step["type"] == "retrieval"]
            own = [step for observer, step in observed if observer.framework == unfinished]
            return _with_steps(run, observed, added=retrievals, timed=own)
        returned = {part.framework for part in run.parts()}
        counted = {
            observer: own.usage
            for observer, own in seen.items()
            if count_turns(own.steps)
            and observer.counts_tokens(
                has_result=observer.framework in returned, are_tokens_recorded=are_tokens_recorded
            )
        }
        # A sub-agent's turns are not the agent's, and recorded turns must not appear twice.
        with_turns = counted.keys() & primary
        added = [step for one, step in observed if step["type"] != "model" or one in with_turns]
        timed = [step for one, step in observed if one in primary]
        whole = _with_steps(run, observed, added=added, timed=timed)
        # A retrieval does not show which tools were called.
        if not counted and not tool_names(added):
            return whole
        whole = copy(whole)
        declared = run.declared or AgentRun(None)
        names = tool_names(whole.steps)
        if declared.tools_used is None and (names or _shows_all_tools(run, primary)):
            whole.tools_used = names
        if declared.usage is None and counted:
            whole.usage = total_usage([*counted.values(), *_unseen_tokens(run, list(counted))])
        return whole

    def every_observer(self) -> list[Observer]:
        """A copy, because a call that timed out may still be adding observers."""
        return list(self._by_kind.values())

    def _in_order(self, seen: dict[Observer, AgentRun]) -> Iterator[tuple[Observer, Step]]:
        """All steps. A framework that is called takes its steps before its caller goes on."""
        at_end = {observer: len(own.steps) for observer, own in seen.items()}
        taken = dict.fromkeys(seen, 0)
        called = None
        for next_called, counts in [*self._calls, (None, at_end)]:
            for observer in sorted(seen, key=lambda one: one is not called):
                for step in seen[observer].steps[taken[observer] : counts.get(observer, 0)]:
                    taken[observer] += 1
                    yield observer, step
            called = next_called


def current_observer(kind: type[_O]) -> _O | None:
    """The running case's observer of this kind, made at its first use. None outside a case."""
    if (observers := current_observers.get()) is None:
        return None
    return observers.for_call(kind)


def observer_of_target(kind: type[_O]) -> _O:
    """The observer for a framework's own agent that is about to be run as the target."""
    observer = current_observer(kind) or Observers().for_call(kind)
    observer.sees_everything = True
    return observer


@contextmanager
def watching(progress: Callable[[], AgentRun]) -> Iterator[None]:
    """Let the case read an agent's steps so far, should the block raise or never end."""
    observers = current_observers.get() or Observers()
    observers.progress = progress
    yield
    observers.progress = None


def wrap(owner: object, name: str, wrapper: Callable[[Method], Method]) -> None:
    """Replace a method of a framework's with `wrapper(method)`, if this release has it."""
    if (method := getattr(owner, name, None)) is not None:
        setattr(owner, name, wraps(method)(wrapper(method)))


def _with_steps(
    run: AgentRun, observed: list[tuple[Observer, Step]], *, added: list[Step], timed: list[Step]
) -> AgentRun:
    """The run with the `added` steps. The `timed` ones only complete steps that it has."""
    if not added and not timed:
        return run
    steps = [step for _, step in observed]
    only_timed = set(map(id, timed)) - set(map(id, added))
    wanted = only_timed.union(map(id, added))
    # What happened during this call comes after the history that a list of messages opens with.
    history = run.earlier_steps() if isinstance(run, Conversation) and not timed else 0
    merged = merge_steps([step for step in steps if id(step) in wanted], run.steps[history:])
    # A step that matched one of the run's has become a new dict.
    kept = [step for step in merged if id(step) not in only_timed]
    whole = copy(run)
    whole.steps = without_lost_parents(run.steps[:history] + kept, steps)
    return whole


def _shows_all_tools(run: AgentRun, observers: list[Observer]) -> bool:
    """A single response may be the end of a hand-written loop, whose tools nothing has seen."""
    watched = {observer.framework for observer in observers}
    return any(observer.sees_everything for observer in observers) or all(
        part.tools_used is not None or (part.framework in watched and not part.is_response)
        for part in run.parts()
    )


def _unseen_tokens(run: AgentRun, observers: list[Observer]) -> list[Usage | None]:
    """The tokens of the returned responses and results that none of these observers covers."""
    covered = {observer.framework for observer in observers}
    if not isinstance(run, ContainerRun) and not run.is_response and run.framework is None:
        return []  # It is a plain answer, which came of the calls that were seen.
    return [part.usage for part in run.parts() if part.framework not in covered]
