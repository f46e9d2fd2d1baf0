"""Calling an overridden `score()`, and the declared scorers that it asks for with `super()`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from pytest_evals.agents.failures import transient_failure
from pytest_evals.agents.run import AgentRun
from pytest_evals.datasets.case import Case
from pytest_evals.declare.methods import EvalMethods
from pytest_evals.declare.plan import Plan
from pytest_evals.engine.attempts import Attempts
from pytest_evals.engine.callers import Caller, is_awaitable
from pytest_evals.engine.score_sheet import ScoreSheet
from pytest_evals.scoring.builtin import as_run
from pytest_evals.scoring.context import TrialContext


class ScoreMethod:
    """One trial's call of an overridden `score()`.

    `super().score()` comes back to this object, so that the declared scorers behave as they do
    without the override. They see the trial's recorded steps, one that raises costs only its own
    score, and none is paid for twice when another is refused and `score()` is called again.
    """

    def __init__(
        self,
        plan: Plan,
        instance: EvalMethods,
        context: TrialContext,
        sheet: ScoreSheet,
        is_concurrent: bool,
    ) -> None:
        self._plan = plan
        self._instance = instance
        self._context = context
        self._sheet = sheet
        self._is_concurrent = is_concurrent
        # What the declared scorers gave for the trial's own output.
        self._declared: dict[str, Any] = {}
        self._returned: dict[Any, Any] | None = None
        vars(instance)["_apply_scorers"] = self._apply_scorers

    async def call(
        self, output: Any, fixtures: dict[str, Any], attempts: Attempts, caller: Caller
    ) -> None:
        """Put the scores on the sheet. If `score()` raises, those of the declared scorers count."""
        self._output = output
        call_once = partial(self._call_once, fixtures)
        try:
            await attempts.run(partial(caller.call, call_once, self._plan.score_is_async), caller)
        finally:
            sheet = self._sheet
            scores = self._declared if self._returned is None else self._returned
            for name, value in scores.copy().items():
                if not is_awaitable(value):
                    sheet.values[sheet.stored_text(str(name))] = value
            sheet.order = list(sheet.values | sheet.errors)

    def _call_once(self, fixtures: dict[str, Any]) -> Any:
        """Call `score()`. If that leaves anything to await, return a coroutine that does so."""
        self._returned = None
        self._sheet.errors.clear()
        returned = self._instance.score(self._context.case, self._output, **fixtures)
        if is_awaitable(returned) or any(map(is_awaitable, _as_dict(returned).values())):
            return self._await_scores(returned)
        self._returned = _as_dict(returned)
        return None

    async def _await_scores(self, returned: Any) -> None:
        # This runs on a loop, so asyncio is loaded already. A sync eval is spared its import.
        import asyncio

        while is_awaitable(returned):
            returned = await returned
        self._returned = scores = _as_dict(returned)
        pending = [name for name, value in scores.items() if is_awaitable(value)]

        async def await_score(name: Any) -> None:
            try:
                scores[name] = await scores[name]
            except (Exception, SystemExit) as error:
                self._sheet.add_error(str(name), error)

        # Any of them may use the environment, which is for one scorer at a time.
        if self._is_concurrent and self._plan.environment is None:
            await asyncio.gather(*map(await_score, pending))
        else:
            for name in pending:
                await await_score(name)
        self._raise_any_refusal()

    def _apply_scorers(self, case: Case, output: Any) -> dict[str, Any]:
        """What `super().score()` returns. A scorer that raised is left out, and errors the case."""
        is_own_output = output is self._output
        run = self._context.run if is_own_output else self._run_with_answer(output)
        context = self._plan.context(case, run, self._context.env)
        scores = self._declared if is_own_output else {}
        returned = {}
        for scorer in self._plan.scorers:
            name = scorer.name
            try:
                value = scores[name] if name in scores else scorer.call(context)
            except (Exception, SystemExit) as error:
                self._sheet.add_error(name, error)
                continue
            if is_awaitable(value):
                returned[name] = _awaited_into(scores, name, value)
            else:
                returned[name] = scores[name] = value
        self._raise_any_refusal()
        return returned

    def _run_with_answer(self, output: Any) -> AgentRun:
        """An override may pass on a part of the output, which the same steps led to."""
        part, whole = as_run(output), self._context.run
        if part.tools_used is not None and part.steps == whole.steps:
            return part
        tools = part.tools_used if whole.tools_used is None else whole.tools_used
        run = AgentRun.exactly(part.output, tools, whole.steps or part.steps, whole.usage)
        run.messages, run.ended, run.replies = whole.messages, whole.ended, whole.replies
        return run

    def _raise_any_refusal(self) -> None:
        """A rate limit has to reach the retry loop, which waits and calls `score()` again."""
        errors = self._sheet.errors
        for name, error in errors.items():
            if transient_failure(error) is not None:
                raise errors.pop(name)


async def _awaited_into(scores: dict[str, Any], name: str, awaitable: Any) -> Any:
    scores[name] = await awaitable
    return scores[name]


def _as_dict(returned: Any) -> dict[Any, Any]:
    return dict(returned) if isinstance(returned, Mapping) else {"score": returned}
