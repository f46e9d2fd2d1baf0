"""Complete a returned run with what the observers of all frameworks saw during its case."""

from copy import copy
from typing import Any

from pytest_evals.agents.containers import ContainerRun
from pytest_evals.agents.merging import merge_steps
from pytest_evals.agents.observers import Observer, install_observers, loaded_frameworks
from pytest_evals.agents.replies import Reply
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.steps import count_turns, tool_names
from pytest_evals.agents.usage import total_usage
from pytest_evals.store.records import Step, Usage

_IMPORTED_LATE = (
    "The tools and tokens are unknown, because {0} was first imported during this case, too late "
    "for its sub-agents to be seen. Put `import {0}` at the top of the file."
)


class Observations:
    """The observers of one call of a target."""

    def __init__(self) -> None:
        self.observers: dict[type[Observer], Any] = {}
        self._observed_modules = install_observers()
        # For each call of a framework, its observer and how many steps each observer had by then.
        self._marks: list[tuple[Observer, dict[Observer, int]]] = []

    def observer(self, kind: type[Observer]) -> Any:
        """The observer of this kind, for a call of its framework that is starting."""
        # Two threads of a case may ask at once, and setdefault gives both the same one.
        observer = self.observers.get(kind) or self.observers.setdefault(kind, kind())
        if len(self.observers) > 1:
            counts = {one: len(one.so_far().steps) for one in tuple(self.observers.values())}
            self._marks.append((observer, counts))
        return observer

    def replies(self) -> list[Reply]:
        return [reply for one in tuple(self.observers.values()) for reply in one.replies()]

    def corrected(self, run: AgentRun) -> AgentRun:
        for observer in self._leading(run):
            run = observer.corrected(run)
        return run

    def completed(self, run: AgentRun, *, are_tokens_recorded: bool) -> AgentRun:
        """The run with the steps and tokens of sub-agents, of whichever framework."""
        if not (leading := self._leading(run)):
            return run
        seen = {one: one.so_far() for one in tuple(self.observers.values())}
        returned = {part.framework for part in _parts(run)}
        counted = {
            one: own.usage
            for one, own in seen.items()
            if count_turns(own.steps)
            and one.counts_tokens(
                has_result=one.framework in returned, are_tokens_recorded=are_tokens_recorded
            )
        }
        # A sub-agent's turns are not the agent's, and recorded turns must not appear twice.
        with_turns = [one for one in leading if one in counted]
        ordered = self._in_order(seen)
        steps = [step for one, step in ordered if step["type"] == "tool" or one in with_turns]
        if not steps and not counted:
            return run
        whole = copy(run)
        whole.steps = merge_steps(steps, run.steps)
        declared = run.declared or AgentRun(None)
        names = tool_names(whole.steps)
        if declared.tools_used is None and (names or _shows_all_tools(run, leading)):
            whole.tools_used = names
        if declared.usage is None and counted:
            whole.usage = total_usage([*counted.values(), *_unseen_tokens(run, list(counted))])
        return whole

    def without_guesses(self, run: AgentRun, returned: AgentRun) -> AgentRun:
        """A framework that was first imported during the case has gone unobserved."""
        if returned.framework is None and not self._leading(returned):
            return run
        late = [module for module in loaded_frameworks() if module not in self._observed_modules]
        if not late:
            return run
        note = {"type": "note", "content": _IMPORTED_LATE.format(late[0].partition(".")[0])}
        given = returned.declared or AgentRun(None)
        steps = [*run.steps, note]
        return AgentRun.exactly(run.output, given.tools_used, steps, given.usage, run.error)

    def _leading(self, run: AgentRun) -> list[Observer]:
        """The observers of the target itself, and of the results that it returned."""
        returned = {part.framework for part in _parts(run)}
        observers = tuple(self.observers.values())
        return [one for one in observers if one.sees_everything or one.framework in returned]

    def _in_order(self, seen: dict[Observer, AgentRun]) -> list[tuple[Observer, Step]]:
        """All steps. A framework that is called takes its steps before its caller goes on."""
        ordered: list[tuple[Observer, Step]] = []
        taken = dict.fromkeys(seen, 0)
        called = None
        for next_called, counts in [*self._marks, (None, None)]:
            for one in sorted(seen, key=lambda observer: observer is not called):
                end = None if counts is None else counts.get(one, 0)
                steps = seen[one].steps[taken[one] : end]
                ordered += [(one, step) for step in steps]
                taken[one] += len(steps)
            called = next_called
        return ordered


def _parts(run: AgentRun) -> list[AgentRun]:
    return [own for _, own in run.responses] if isinstance(run, ContainerRun) else [run]


def _shows_all_tools(run: AgentRun, observers: list[Observer]) -> bool:
    """A single response may be the end of a hand-written loop, whose tools nothing has seen."""
    watched = {one.framework for one in observers}
    return any(one.sees_everything for one in observers) or all(
        part.tools_used is not None or (part.framework in watched and not part.is_response)
        for part in _parts(run)
    )


def _unseen_tokens(run: AgentRun, observers: list[Observer]) -> list[Usage | None]:
    """The tokens of the returned responses and results that none of these observers covers."""
    covered = {one.framework for one in observers}
    if not isinstance(run, ContainerRun) and not run.is_response and run.framework is None:
        return []  # It is the answer that came of the calls seen.
    return [part.usage for part in _parts(run) if part.framework not in covered]
