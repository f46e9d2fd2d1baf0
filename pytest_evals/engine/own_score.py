"""Calling an overridden `score()`, and the declared scorers that it asks for with `super()`."""

from collections.abc import Mapping
from typing import Any

from pytest_evals.agents.failures import transient_failure
from pytest_evals.agents.run import AgentRun
from pytest_evals.datasets.case import Case
from pytest_evals.declare.eval import Eval
from pytest_evals.declare.plan import Plan
from pytest_evals.engine.callers import is_awaitable
from pytest_evals.engine.tracebacks import ends_the_run, is_skip
from pytest_evals.scoring.builtin import as_run
from pytest_evals.scoring.context import TrialContext


class OwnScore:
    """One trial's call of an overridden `score()`.

    `super().score()` comes back to this object, so that the declared scorers behave as they do
    without the override. They see the trial's recorded steps, one that raises costs only its own
    score, and none is paid for twice when another is refused and `score()` is called again.
    """

    def __init__(self, plan: Plan, instance: Eval, output: Any, run: AgentRun) -> None:
        self._plan = plan
        self._instance = instance
        self._output = output
        self._run = run
        # What the declared scorers gave for the trial's own output.
        self._declared: dict[str, Any] = {}
        self._returned: dict[Any, Any] | None = None
        # What each scorer raised, by its name.
        self.errors: dict[Any, BaseException] = {}
        instance._apply_scorers = self._apply_scorers

    @property
    def values(self) -> dict[Any, Any]:
        """The scores so far. If score() did not return, those that the declared scorers gave."""
        values = (self._declared if self._returned is None else self._returned).copy()
        return {name: value for name, value in values.items() if not is_awaitable(value)}

    def call(self, case: Case, fixtures: dict[str, Any]) -> Any:
        """Call score(). If that leaves anything to await, return a coroutine that does so."""
        self._returned = None
        self.errors.clear()
        returned = self._instance.score(case, self._output, **fixtures)
        if is_awaitable(returned) or any(map(is_awaitable, _as_dict(returned).values())):
            return self._await_scores(returned)
        self._returned = _as_dict(returned)
        return None

    async def _await_scores(self, returned: Any) -> None:
        while is_awaitable(returned):
            returned = await returned
        self._returned = scores = _as_dict(returned)
        for name, value in scores.items():
            if is_awaitable(value):
                try:
                    scores[name] = await value
                except (Exception, SystemExit) as error:
                    self._keep_error(name, error)
        self._raise_any_refusal()

    def _apply_scorers(self, case: Case, output: Any) -> dict[str, Any]:
        """What `super().score()` returns. A scorer that raised is left out, and errors the case."""
        is_own_output = output is self._output
        run = self._run if is_own_output else self._run_with_answer(output)
        scores = self._declared if is_own_output else {}
        given, expected = self._plan.input_and_reference(case)
        returned = {}
        for scorer in self._plan.scorers:
            name = scorer.name
            try:
                value = (
                    scores[name]
                    if name in scores
                    else scorer.call(TrialContext(run, expected, given, case))
                )
            except (Exception, SystemExit) as error:
                self._keep_error(name, error)
                continue
            if is_awaitable(value):
                returned[name] = _awaited_into(scores, name, value)
            else:
                returned[name] = scores[name] = value
        self._raise_any_refusal()
        return returned

    def _run_with_answer(self, output: Any) -> AgentRun:
        """An override may pass on a part of the output, which the same steps led to."""
        part, whole = as_run(output), self._run
        if part.tools_used is not None and part.steps == whole.steps:
            return part
        tools = part.tools_used if whole.tools_used is None else whole.tools_used
        return AgentRun.exactly(part.output, tools, whole.steps or part.steps, whole.usage)

    def _keep_error(self, name: Any, error: BaseException) -> None:
        if ends_the_run(error) or is_skip(error):
            raise error
        self.errors[name] = error

    def _raise_any_refusal(self) -> None:
        """A rate limit has to reach the engine, which waits and calls score() again."""
        for name, error in self.errors.items():
            if transient_failure(error) is not None:
                raise self.errors.pop(name)


async def _awaited_into(scores: dict[str, Any], name: str, awaitable: Any) -> Any:
    scores[name] = await awaitable
    return scores[name]


def _as_dict(returned: Any) -> dict[Any, Any]:
    return dict(returned) if isinstance(returned, Mapping) else {"score": returned}
