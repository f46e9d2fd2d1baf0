"""One trial: call the target, score what it gave, decide. Every failure is recorded."""

import random
from collections.abc import Callable, Mapping
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from pytest_evals.agents.failures import overload
from pytest_evals.agents.recording import Recording
from pytest_evals.agents.results import UnreadableResult, read_result
from pytest_evals.agents.run import AgentRun
from pytest_evals.declare.case import Case
from pytest_evals.engine.callers import Caller, CaseTimeout, is_awaitable
from pytest_evals.engine.tracebacks import ends_the_run, format_error, is_skip
from pytest_evals.errors import EvalsError
from pytest_evals.results.plain import Snapshot
from pytest_evals.results.records import Stage, Trial
from pytest_evals.scoring.score import Score, score_value

if TYPE_CHECKING:
    from pytest_evals.engine.work import Work

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 30.0
_LONGEST_RETRY_AFTER = 600.0
_CONTAINERS = frozenset((dict, list, set))
# Its own generator: a test's or a target's seeded one must be left alone.
_jitter = random.Random().uniform


class TrialRun:
    """With `stored`, that trial's output is scored again, and its `scores` are kept."""

    def __init__(self, work: "Work", index: int, stored: Trial | None) -> None:
        self.work = work
        self.plan = work.plan
        self.stored = stored
        self.trial = Trial(
            status="errored",
            output=None,
            scores={},
            reasons={},
            error=None,
            duration=0.0,
            trace=[],
            trial=index,
        )
        self._stage: Stage = "target"
        self._recording: Recording | None = None

    async def run(self, caller: Caller) -> Trial:
        self._caller = caller
        # Moved forward by each wait for a rate limit, which is nobody's latency.
        self._began = perf_counter()
        try:
            self._renew()
            output, run = self._restore(self.stored) if self.stored else await self._predict()
            self._stage = "scorer"
            await self._score(output, run)
            if self.trial.error is None:
                self._decide()
        except BaseException as error:
            self.end_with(error)
        self.trial.duration += perf_counter() - self._began
        return self.trial

    def end_with(self, error: BaseException) -> None:
        if ends_the_run(error):
            raise error
        recording = self._recording
        if self._stage == "target" and recording and (recording.steps or recording.usage):
            so_far = AgentRun(None, steps=recording.steps, usage=recording.usage)
            self._keep(so_far, is_agent_run=True)
        if not is_skip(error):
            self._note_error(error)
        elif self.trial.error is None:
            self.trial.status = "undecided"
            self.trial.note = self._text(str(error))

    def _renew(self) -> None:
        """Nothing that one try changes may reach the next, another trial, or the record."""
        self._case = Case(_copy(self.work.case.row))
        if self.plan.own_predict or self.plan.own_score or self.plan.own_decide:
            self._eval = self.plan.instance(self.trial.trial, self.work.prepared)

    async def _predict(self) -> tuple[Any, AgentRun]:
        output = await self._retrying(self._try_target)
        self.trial.latency = perf_counter() - self._began
        try:
            run = read_result(output)
        except UnreadableResult:
            if not self.plan.own_score:
                raise
            run = None
        returned = run or AgentRun(output)
        recording, self._recording = self._recording, None
        assert recording is not None
        merged = recording.merged(returned)
        run, is_agent_run = merged, run is not None or merged is not returned
        self._keep(run, is_agent_run)
        # An overridden score() was given the SDK's own result, which is not what is stored.
        self.trial.retyped |= self.plan.own_score and is_agent_run and output is not run
        if run.error:
            raise EvalsError(f"The agent reported an error: {run.error}")
        return output, run

    async def _try_target(self) -> Any:
        if self.trial.retries:
            self._renew()
        plan = self.plan
        if plan.own_predict:
            call = partial(self._eval.predict, self._case, **self._fixtures(plan.predict_fixtures))
        else:
            call = partial(plan.call_target, self._case)
        with Recording() as self._recording:
            return await self._caller.call(call, plan.is_async, self._seconds_left())

    def _keep(self, run: AgentRun, is_agent_run: bool) -> None:
        trial = self.trial
        self.work.secrets.refresh_if_stale()
        snapshot = Snapshot(self.work.secrets)
        trial.output = snapshot.value(run.output)
        changes = snapshot.changes
        if is_agent_run:
            # An unknown object in a tool's result does not keep the answer from being rescored.
            steps = Snapshot(self.work.secrets)
            trial.trace = [steps.fields(step) for step in run.steps]
            trial.tools_used = steps.whole(run.tools_used)
            trial.agent_run, trial.usage = True, run.usage
            changes |= steps.changes & {"cut", "masked"}
        if changes:
            trial.retyped = "retyped" in changes
            trial.altered = tuple(sorted(changes - {"retyped"}))
        if trial.usage and (price := self.plan.options.price):
            spent = trial.usage.input_tokens * price[0] + trial.usage.output_tokens * price[1]
            trial.cost_usd = spent / 1e6

    def _restore(self, stored: Trial) -> tuple[Any, AgentRun]:
        trial = self.trial
        answer, steps = _copy(stored.output), _copy(stored.trace)
        run = AgentRun.exactly(answer, stored.tools_used, steps, stored.usage)
        self._keep(run, stored.agent_run)
        trial.reused, trial.retyped, trial.altered = True, stored.retyped, stored.altered
        trial.latency, trial.duration = stored.latency, stored.latency or 0.0
        trial.scores, trial.reasons = dict(stored.scores), dict(stored.reasons)
        trial.judge_replies, trial.unreadable = stored.judge_replies, stored.unreadable
        trial.judge_usage = stored.judge_usage
        if stored.altered:
            self._stage = "scorer"
            raise EvalsError(
                f"The stored output was {' and '.join(stored.altered)}, so it cannot be scored "
                "again. Run the target for this case."
            )
        return run if stored.agent_run else run.output, run

    async def _score(self, output: Any, run: AgentRun) -> None:
        # Scorers get the row as it was, whatever the target did to its input.
        case = self._case if self.plan.own_predict else Case(_copy(self.work.case.row))
        if self.plan.own_score:
            await self._score_by_method(case, output)
            return
        given, expected = self.plan.input_and_reference(case)
        for scorer in self.plan.scorers:
            if scorer.name in self.trial.scores:
                continue
            try:
                if scorer.quick:
                    value = scorer.call(run, expected, given, case)
                else:
                    call = partial(scorer.call, run, expected, given, case)
                    value = await self._retrying(partial(self._try_scorer, call, scorer.is_async))
                self._note_score(scorer.name, value)
            except (Exception, SystemExit) as error:
                if ends_the_run(error) or is_skip(error) or isinstance(error, CaseTimeout):
                    raise
                self._note_error(error, scorer.name)

    async def _try_scorer(self, call: Callable[[], Any], is_async: bool) -> Any:
        # A judge's own steps are no part of the case's trace.
        with Recording():
            return await self._caller.call(call, is_async, self._seconds_left())

    async def _score_by_method(self, case: Case, output: Any) -> None:
        call = partial(self._eval.score, case, output, **self._fixtures(self.plan.score_fixtures))

        async def try_method() -> None:
            returned = await self._try_scorer(call, self.plan.score_is_async)
            values = dict(returned) if isinstance(returned, Mapping) else {"score": returned}
            try:
                for name, value in values.items():
                    if is_awaitable(value):
                        values[name] = await self._try_scorer(partial(values.get, name), True)
            finally:
                self._note_scores(values)

        await self._retrying(try_method)

    def _note_scores(self, values: Mapping[Any, Any]) -> None:
        for name, value in values.items():
            try:
                if not is_awaitable(value):
                    self._note_score(self._text(str(name)), value)
                elif hasattr(value, "close"):
                    value.close()  # Never reached, because an earlier one raised.
            except EvalsError as error:
                self._note_error(error, str(name))

    def _note_score(self, name: str, value: Any) -> None:
        trial = self.trial
        trial.scores[name] = score_value(value)
        if not isinstance(value, Score):
            return
        if value.reason:
            trial.reasons[name] = self._text(str(value.reason))
        if value.reply is not None:
            trial.judge_replies = {**(trial.judge_replies or {}), name: self._text(value.reply)}
        if value.unreadable:
            trial.unreadable += (name,)
        if value.usage:
            trial.judge_usage = (
                trial.judge_usage + value.usage if trial.judge_usage else value.usage
            )

    def _decide(self) -> None:
        scores = self.trial.scores
        verdict = (
            self._eval.decide(dict(scores)) if self.plan.own_decide else self.plan.decide(scores)
        )
        if verdict is None:
            self.trial.status, self.trial.note = "undecided", "decide() gave no verdict"
        elif verdict in (True, False):
            self.trial.status = "passed" if verdict else "failed"
        else:
            raise EvalsError(f"decide() returned {verdict!r:.80}; return True, False or None.")

    async def _retrying(self, attempt: Callable[[], Any]) -> Any:
        tries = 0
        while True:
            began = perf_counter()
            try:
                value = await attempt()
            except Exception as error:
                refusal = overload(error) if tries < self.plan.options.retries else None
                if refusal is None or (refusal.retry_after or 0) > _LONGEST_RETRY_AFTER:
                    raise
            else:
                self._caller.accepted()
                return value
            tries += 1
            self.trial.retries += 1
            await self._caller.back_off(_backoff(tries, refusal.retry_after), tries)
            self._began += perf_counter() - began

    def _seconds_left(self) -> float | None:
        limit = self.work.timeout
        return None if limit is None else limit - (perf_counter() - self._began)

    def _fixtures(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: self.work.fixtures[name] for name in names}

    def _note_error(self, error: BaseException, scorer: str | None = None) -> None:
        if isinstance(error, CaseTimeout):
            where = f"in the {self._stage}{error}"
            error = CaseTimeout(
                f"Timeout: the case timed out after {self.work.timeout:g} s {where}."
            )
        self.work.secrets.refresh()
        text = format_error(error)
        if scorer is not None:
            text = f"Scorer {scorer!r}:{' ' if text == str(error) else chr(10)}{text}"
        trial = self.trial
        trial.error = self._text(text if trial.error is None else f"{trial.error}\n\n{text}")
        trial.status, trial.errored_in = "errored", self._stage
        self.work.exception = self.work.exception or error

    def _text(self, text: str) -> str:
        return Snapshot(self.work.secrets).text(text)


def _backoff(tries: int, retry_after: float | None) -> float:
    # Jitter keeps cases that were refused together from coming back together.
    if retry_after:
        return retry_after * _jitter(1.0, 1.2)
    return min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 2.0 ** min(tries - 1, 10)) * _jitter(0.75, 1.25)


def _copy(value: Any) -> Any:
    """A copy of the built-in containers; objects inside them are shared."""
    kind = type(value)
    if kind is dict:
        return {
            key: _copy(part) if type(part) in _CONTAINERS else part for key, part in value.items()
        }
    if kind is list:
        return [_copy(part) if type(part) in _CONTAINERS else part for part in value]
    return set(value) if kind is set else value
