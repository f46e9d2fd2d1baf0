"""One trial: call the target, score what it gave, decide. Every failure is recorded."""

from collections import deque
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from time import perf_counter
from typing import Any

from msgspec.structs import replace

from pytest_evals.agents.recording import Recording
from pytest_evals.agents.results import UnreadableResult, plain_run, read_result
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.usage import total_usage
from pytest_evals.datasets.case import Case
from pytest_evals.engine.attempts import Attempts
from pytest_evals.engine.callers import Caller, CaseTimeout, is_awaitable
from pytest_evals.engine.own_score import OwnScore
from pytest_evals.engine.stored_output import (
    copy_output,
    restore_output,
    store_output,
    why_not_scorable,
)
from pytest_evals.engine.tracebacks import ends_the_run, format_error, is_skip
from pytest_evals.engine.work import Work
from pytest_evals.errors import EvalsError
from pytest_evals.scoring.bound import BoundScorer
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.score import Score, score_value
from pytest_evals.store.records import CaseResult, Stage, Trial, Usage
from pytest_evals.values.copies import copy_data
from pytest_evals.values.secrets import shortened
from pytest_evals.values.snapshot import Snapshot

_INSTANT_SECONDS = 0.001


class _NeedsFreshFixtures(Exception):
    """The target was refused, and must not be tried again on the fixtures that it has used."""


class TrialRun:
    """With `stored`, that trial's output is scored again, and its `scores` are kept."""

    # If so, the record is no result: the trial starts over once it has fresh fixtures.
    was_refused = False
    _stage: Stage = "target"
    # The target's, until it has returned.
    _recording: Recording | None = None
    _judging: Recording | None = None
    # The tokens that users' own judges gave with their scores.
    _own_judges: tuple[Usage | None, ...] = ()
    # The built-in judges whose replies came with a score.
    _noted_judges: tuple[str | None, ...] = ()

    def __init__(self, work: Work, index: int, stored: Trial | None) -> None:
        self.work = work
        self.plan = work.plan
        if stored and not work.is_rescored and self._why_not_scorable(stored):
            stored = None
        self.stored = stored
        self.record = work.blank("errored")
        self.record.trial = index

    async def run(self, caller: Caller) -> CaseResult:
        """The case's result, as if this were its only trial."""
        record = self.record
        self._attempts = attempts = Attempts(caller, self.plan.options.retries, self.work.refusals)
        try:
            self._freshen()
            output, run = self._restore(self.stored) if self.stored else await self._predict()
            self._stage = "scorer"
            # A judge's own steps are no part of the case's trace.
            with Recording() as self._judging:
                if self.plan.own_score:
                    await self._call_score(output, run)
                else:
                    await self._call_scorers(run)
            if record.error is None:
                self._decide()
        except _NeedsFreshFixtures:
            self.was_refused = True
        except BaseException as error:
            self._end_with(error)
        if (judging := self._judging) is not None:
            self._count_judges(judging)
            if judging.verdicts:
                self._note_inner_judges(judging.verdicts.copy())
        record.duration += attempts.elapsed()
        record.retries = attempts.retries
        return record

    def given_up(self, why: str) -> CaseResult:
        """The record of a trial that is out of time yet still running, and so may change."""
        self._end_with(CaseTimeout(why))
        return replace(deepcopy(self.record), duration=self._attempts.elapsed())

    def _end_with(self, error: BaseException) -> None:
        if ends_the_run(error):
            raise error
        recording = self._recording
        if recording and (recording.steps or recording.usage):
            run = AgentRun(None, steps=recording.steps, usage=recording.usage)
            self._keep(run, run, True)
        if not is_skip(error):
            self._note_error(error)
        elif self.record.error is None:
            self.record.status, self.record.note = "undecided", self._text(str(error))

    def _freshen(self) -> None:
        if self.plan.own_predict or self.plan.own_score or self.plan.own_decide:
            self._eval = self.plan.instance(self.record.trial, self.work.prepared)
        if self._recording:
            self._recording.clear()

    def _renew(self) -> None:
        if self.work.fixtures_serve_one_try:
            raise _NeedsFreshFixtures
        self._freshen()

    async def _predict(self) -> tuple[Any, AgentRun]:
        with Recording() as recording:
            self._recording = recording
            output = await self._attempts.call(self._call_target, self.plan.is_async, self._renew)
        self.record.latency = self._attempts.elapsed()
        try:
            read = read_result(output)
        except UnreadableResult:
            if not self.plan.own_score:
                raise
            read = None
        returned = read or plain_run(output)
        run, self._recording = recording.merged(returned, output), None
        is_agent_run = read is not None or run is not returned
        if isinstance(output, str):
            output = run.output  # Any reasoning block has gone to the trace.
        elif isinstance(output, AgentRun):
            output = returned
        self._keep(run, output, is_agent_run)
        if run.error:
            raise EvalsError(f"The agent reported an error: {run.error}")
        return output, run

    def _call_target(self) -> Any:
        if self.plan.own_predict:
            fixtures = self._fixtures(self.plan.predict_fixtures)
            return self._eval.predict(self._fresh_case(), **fixtures)
        return self.plan.call_target(self._fresh_case())

    def _keep(self, run: AgentRun, returned: object, is_agent_run: bool) -> None:
        record, secrets = self.record, self.work.secrets
        instance = self._eval if self.plan.own_predict else None
        store_output(record, run, returned, secrets, is_agent_run=is_agent_run, instance=instance)
        if record.usage:
            record.cost_usd = self.work.cost(record.usage)

    def _why_not_scorable(self, stored: Trial) -> str | None:
        left = [one for one in self.plan.scorers if one.name not in stored.scores]
        return why_not_scorable(stored, self.plan, left, self.work.fixtures_serve_one_try)

    def _restore(self, stored: Trial) -> tuple[Any, AgentRun]:
        record = self.record
        copy_output(record, stored, self.work.secrets)
        record.reused, record.cost_usd = True, self.work.cost(stored.usage)
        record.latency, record.duration = stored.latency, stored.latency or 0.0
        record.scores, record.reasons = dict(stored.scores), dict(stored.reasons)
        record.judge_replies, record.unreadable = stored.judge_replies, stored.unreadable
        record.judge_usage = stored.judge_usage
        if reason := self._why_not_scorable(stored):
            self._stage = "scorer"
            raise EvalsError(reason)
        return restore_output(stored)

    def _fresh_case(self) -> Case:
        """Nothing that a target does to its input may reach a retry, a scorer or another trial."""
        return Case(copy_data(self.work.case.row))

    async def _call_scorers(self, run: AgentRun) -> None:
        case = self._fresh_case()
        given, expected = self.plan.input_and_reference(case)
        arguments = (TrialContext(run, expected, given, case),)
        todo = deque(one for one in self.plan.scorers if one.name not in self.record.scores)
        values: dict[str, Any] = {}
        while todo:
            try:
                if todo[0].quick:
                    value = todo[0].call(*arguments)
                else:
                    call = partial(_call_in_a_row, todo, arguments, values)
                    value = await self._attempts.call(call, todo[0].is_async)
                values[todo.popleft().name] = value
            except (Exception, SystemExit) as error:
                if ends_the_run(error) or is_skip(error) or isinstance(error, CaseTimeout):
                    raise
                self._note_error(error, todo.popleft().name)
            finally:
                self._note_scores(values.copy())
                values.clear()

    async def _call_score(self, output: Any, run: AgentRun) -> None:
        own = OwnScore(self.plan, self._eval, output, run)
        call = partial(own.call, self._fresh_case(), self._fixtures(self.plan.score_fixtures))
        try:
            await self._attempts.call(call, self.plan.score_is_async)
        finally:
            self._note_scores({self._text(str(name)): value for name, value in own.values.items()})
            for name, error in own.errors.copy().items():
                self._note_error(error, str(name))

    def _note_scores(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            try:
                self._note_score(name, value)
            except Exception as error:
                self._note_error(error, name)

    def _note_score(self, name: str, value: Any) -> None:
        record = self.record
        record.scores[name] = score_value(value)
        if not isinstance(value, Score):
            return
        if value.reason:
            record.reasons[name] = self._text(value.reason)
        self._note_reply(name, value)
        if (value.usage or value.reply is not None) and not value.is_counted:
            self._own_judges += (value.usage,)

    def _note_reply(self, name: str, score: Score) -> None:
        record = self.record
        self._noted_judges += (score.judge,)
        if score.reply is not None:
            record.judge_replies = {**(record.judge_replies or {}), name: self._text(score.reply)}
        if score.unreadable:
            record.unreadable += (name,)

    def _note_inner_judges(self, verdicts: list[Score]) -> None:
        """Keep the replies of judges whose scores the user's code turned into plain numbers.

        The gate could not tell otherwise that such a judge is down. If the code asked a judge
        again, one reply that could be read is enough.
        """
        best = {score.judge: score for score in verdicts}
        best |= {score.judge: score for score in verdicts if not score.unreadable}
        for judge, score in best.items():
            if judge not in self._noted_judges:
                self._note_reply(self._text(str(judge)), score)

    def _count_judges(self, judging: Recording) -> None:
        """One call of unknown size makes the total unknown."""
        spent = judging.judged.copy()
        if (recorded := judging.usage) or self._own_judges:
            spent.append(total_usage(self._own_judges) or recorded)
        if spent:
            if (stored := self.stored) and (stored.judge_usage or stored.judge_replies):
                spent.append(stored.judge_usage)
            self.record.judge_usage = total_usage(spent)

    def _decide(self) -> None:
        record = self.record
        decide = self._eval.decide if self.plan.own_decide else self.plan.decide
        verdict = decide(record.scores.copy())
        if verdict is None:
            record.status, record.note = "undecided", "decide() gave no verdict"
        elif verdict in (True, False):
            record.status = "passed" if verdict else "failed"
        else:
            raise EvalsError(
                f"decide() returned {shortened(repr(verdict), 80)}; return True, False or None."
            )

    def _fixtures(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: self.work.fixtures[name] for name in names}

    def _note_error(self, error: BaseException, scorer: str | None = None) -> None:
        if isinstance(error, CaseTimeout):
            when = f"after {self.work.timeout:g} s in the {self._stage}{error}"
            error = CaseTimeout(f"Timeout: the case timed out {when}.")
        self.work.secrets.refresh()
        text = format_error(error)
        if scorer is not None:
            separator = " " if isinstance(error, EvalsError) else "\n"
            text = f"Scorer {scorer!r}:{separator}{text}"
        record = self.record
        record.error = self._text(text if record.error is None else f"{record.error}\n\n{text}")
        record.status, record.errored_in = "errored", self._stage
        self.work.exception = self.work.exception or error

    def _text(self, text: str) -> str:
        return Snapshot(self.work.secrets).text(text)


def _call_in_a_row(
    todo: deque[BoundScorer], arguments: tuple[Any, ...], values: dict[str, Any]
) -> Any:
    """Call the first scorer, and sync ones after it while they are instant: a trip to a thread
    costs far more than they do. The last one called is left in `todo`, and its value returned."""
    while True:
        began = perf_counter()
        value = todo[0].call(*arguments)
        is_last = len(todo) == 1 or todo[0].is_async or todo[1].is_async or is_awaitable(value)
        if is_last or perf_counter() - began > _INSTANT_SECONDS:
            return value
        values[todo.popleft().name] = value
