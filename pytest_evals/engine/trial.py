"""One trial: call the target, store its output, score it, and decide. Every failure is recorded."""

from copy import deepcopy
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from pytest_evals.agents.metrics import mean_metrics, shared_name
from pytest_evals.agents.recording import Recording
from pytest_evals.agents.run import AgentRun
from pytest_evals.datasets.case import Case
from pytest_evals.declare.methods import EvalMethods
from pytest_evals.engine.attempts import Attempts
from pytest_evals.engine.callers import Caller, CaseTimeout
from pytest_evals.engine.events import OutputReady
from pytest_evals.engine.jobs import CaseJob
from pytest_evals.engine.score_method import ScoreMethod
from pytest_evals.engine.score_sheet import ScoreSheet
from pytest_evals.engine.scorer_calls import ScorerCalls
from pytest_evals.engine.stored_output import copy_output, restore_output, store_output
from pytest_evals.engine.target_call import call_recorded, raise_reported_error, read_call
from pytest_evals.engine.tracebacks import ends_the_run, is_skip, note_error
from pytest_evals.errors import EvalsError
from pytest_evals.store.records import CaseResult, Trial
from pytest_evals.values.copies import copy_data
from pytest_evals.values.secrets import shortened
from pytest_evals.values.snapshot import Snapshot

if TYPE_CHECKING:
    from pytest_evals.agents.users import User
    from pytest_evals.declare.environment import EnvironmentFactory
    from pytest_evals.engine.conversation import ConversationRun
    from pytest_evals.engine.trial_environment import TrialEnvironment

_NOT_SCORED = "The run ended before this output was scored."


class _NeedsFreshFixtures(Exception):
    """The target was refused, and must not be tried again on the fixtures that it has used."""


class TrialRun:
    """A job's next trial, from its start to its record.

    `run` is one coroutine, which reaches users' code only through a `Caller`. So the same steps
    serve a serial eval on the main thread and a concurrent one on an event loop:

    1. Set up the environment, and call the target or hold a conversation with it. After a refusal,
       do both again. If `stored` is set, take its output instead.
    2. Publish the output, so that it is on disk before anything else can go wrong.
    3. Call the scorers that have given no score yet. Their results go on a `ScoreSheet`.
    4. Decide whether the trial passes.
    5. Tear down the environment, whatever has happened.

    Attributes:
        stored: An earlier run's trial, whose output is to be scored and whose scores are kept.
        record: The case's result as if this were its only trial. It is errored until decided.
        environment: That of the current try, from its set-up until it has been torn down.
    """

    environment: "TrialEnvironment | None" = None
    # What the target has done so far in its current try. Both are dropped once there is an output.
    _recording: Recording | None = None
    _conversation: "ConversationRun | None" = None
    _sheet: ScoreSheet | None = None
    _instance: EvalMethods | None = None
    _has_called_target = False

    def __init__(self, job: CaseJob) -> None:
        self.job = job
        self._plan = job.plan
        self._secrets = job.setup.secrets
        number, self.stored = job.start_trial()
        self.record = job.blank_record("errored")
        self.record.trial = number

    @property
    def _env(self) -> Any:
        return self.environment.value if self.environment else None

    async def run(self, caller: Caller) -> CaseResult | None:
        """Return the record, or None if the trial has to start again with fresh fixtures."""
        self._attempts = attempts = Attempts(self._plan.options.retries, self.job.publish_refusal)
        attempts.retries = self.job.refusals
        try:
            if self.stored:
                output, run = self._restore(self.stored)
            else:
                try_target = partial(self._try_target, caller)
                output, run = await attempts.run(try_target, caller, self.job.refusals)
                self._publish_unfinished()
            await self._score(output, run, caller)
            if self.record.error is None:
                self._decide()
        except _NeedsFreshFixtures:
            self.job.refusals = attempts.retries
            return None
        except BaseException as error:
            if ends_the_run(error):
                raise
            if isinstance(error, GeneratorExit):
                self.environment = None  # The loop has gone, so nothing can be awaited.
            self._note_failure(self.record, error)
        finally:
            if self.environment:
                await self._tear_down_at_end(caller)
        self._note_time(self.record)
        return self.record

    def deliver(self, record: CaseResult | None) -> None:
        """Hand to the job what `run` returned."""
        if record is None:
            self.job.put_back(self.record.trial, None)
        else:
            self.job.finish_trial(record)

    def timed_out_record(self, why: str) -> CaseResult:
        """A record for a trial that is out of time but still running, and so may change its own."""
        record = deepcopy(self.record)
        if self._sheet:
            self._sheet.write_to(record)
        self._note_failure(record, CaseTimeout(why))
        self._note_time(record)
        return record

    async def _try_target(self, caller: Caller) -> tuple[Any, AgentRun]:
        """Return what `score()` is to get, and the run that scorers are to get."""
        plan = self._plan
        if self._has_called_target:
            await self._prepare_retry(caller)
        self._has_called_target = True
        if plan.environment:
            await self._set_up(plan.environment, caller)
        self._make_instance()
        if plan.user:
            return await self._converse(plan.user, caller)
        began = perf_counter()
        self._recording = recording = self._new_recording()
        result = await call_recorded(self._call_target, plan.is_async, caller, recording)
        self.record.latency = perf_counter() - began
        if recording.spans is not None:
            await recording.wait_for_spans(caller.sleep)
        # An overridden score() may know how to read what we cannot.
        output, run, is_agent_run = read_call(result, recording, may_be_unreadable=plan.own_score)
        self._recording = None
        self._store(self.record, run, output, is_agent_run=is_agent_run)
        if recording.metrics:
            self.record.metrics = mean_metrics(recording.metrics, self._secrets)
        raise_reported_error(run)
        return output, run

    def _new_recording(self) -> Recording:
        environment = self.environment.recording if self.environment else None
        return Recording(self._plan.options.opentelemetry, environment)

    async def _prepare_retry(self, caller: Caller) -> None:
        self._recording = self._conversation = None
        await self._tear_down(caller)
        self.record = replace(self.job.blank_record("errored"), trial=self.record.trial)
        if self.job.setup.has_case_fixtures:
            raise _NeedsFreshFixtures
        caller.restart_clock()

    async def _set_up(self, factory: "EnvironmentFactory", caller: Caller) -> None:
        # This needs asyncio, whose import a plain sync eval is spared.
        from pytest_evals.engine.trial_environment import TrialEnvironment

        self._attempts.stage = "environment"
        environment = TrialEnvironment(factory, self._fresh_case(), self._plan.is_async)
        self.environment = environment
        await environment.set_up(caller)
        self._attempts.stage = "target"
        caller.restart_clock()

    async def _tear_down(self, caller: Caller) -> None:
        if (environment := self.environment) is None:
            return
        self._attempts.stage = "environment"
        try:
            await environment.tear_down(caller)
        finally:
            if environment.closed.done():
                self.environment = None
        if environment.recording.metrics:
            ours = mean_metrics(environment.recording.metrics, self._secrets)
            others = self.record.metrics or {}
            if shared := ours.keys() & others:
                raise shared_name(min(shared))
            self.record.metrics = others | ours

    async def _tear_down_at_end(self, caller: Caller) -> None:
        record = self.record
        # A teardown may be slow, and a run that is killed meanwhile must not lose the scores.
        if record.scores and record.error is None:
            self._publish_unfinished()
        first_stage = record.errored_in
        try:
            await self._tear_down(caller)
        except BaseException as error:
            if ends_the_run(error):
                raise
            self._note_error(record, error)
            record.errored_in = first_stage or record.errored_in

    async def _converse(self, user: "User", caller: Caller) -> tuple[Any, AgentRun]:
        from pytest_evals.engine.conversation import ConversationRun

        plan = self._plan
        predict = self._predict if plan.own_predict else None
        self._conversation = conversation = ConversationRun(
            plan, user, predict, self._fresh_case(), self._env, self._attempts, self._new_recording
        )
        has_state = plan.environment is not None or self.job.setup.has_case_fixtures
        await conversation.hold(caller, can_repeat_turn=not has_state)
        run = self._store_conversation(self.record, conversation)
        self._conversation = None
        self.record.latency = conversation.latency
        if conversation.metrics:
            self.record.metrics = mean_metrics(conversation.metrics, self._secrets)
        return run.output, run

    def _store_conversation(self, record: CaseResult, conversation: "ConversationRun") -> AgentRun:
        run = conversation.so_far()
        self._store(record, run, run.output, is_agent_run=True)
        conversation.note_user_tokens(record)
        return run

    def _make_instance(self) -> None:
        if self._plan.needs_instance:
            self._instance = self._plan.instance(self.record.trial, self.job.setup.instance)
            if self.environment:
                self._instance.env = self._env

    def _call_target(self) -> Any:
        if self._plan.own_predict:
            return self._predict()
        return self._plan.call_target(self._fresh_case(), self._env)

    def _predict(self, **given: object) -> Any:
        assert self._instance is not None
        fixtures = self._fixtures(self._plan.predict_fixtures)
        return self._instance.predict(self._fresh_case(), **fixtures, **given)

    def _store(self, record: CaseResult, run: AgentRun, output: Any, *, is_agent_run: bool) -> None:
        instance = self._instance if self._plan.own_predict else None
        store_output(
            record, run, output, self._secrets, is_agent_run=is_agent_run, instance=instance
        )
        record.cost_usd = self._plan.cost(record.usage)

    def _restore(self, stored: Trial) -> tuple[Any, AgentRun]:
        self._make_instance()
        record = self.record
        copy_output(record, stored, self._secrets)
        record.reused, record.cost_usd = True, self._plan.cost(stored.usage)
        record.latency, record.duration = stored.latency, stored.latency or 0.0
        record.scores, record.reasons = dict(stored.scores), dict(stored.reasons)
        record.judge_replies, record.unreadable = stored.judge_replies, stored.unreadable
        record.judge_usage = stored.judge_usage
        record.metrics, record.relevant = stored.metrics, stored.relevant
        record.user_usage, record.user_usage_unknown = stored.user_usage, stored.user_usage_unknown
        record.env_scorers, record.scorer_metrics = stored.env_scorers, stored.scorer_metrics
        return restore_output(stored)

    def _publish_unfinished(self) -> None:
        """Publish the trial as it would stand if the run were killed now."""
        record = replace(self.record, status="errored", errored_in="scorer", error=_NOT_SCORED)
        if self._sheet:
            self._sheet.write_to(record)
        self.job.setup.publish(OutputReady(record))

    async def _score(self, output: Any, run: AgentRun, caller: Caller) -> None:
        self._attempts.stage = "scorer"
        plan, is_concurrent = self._plan, self.job.setup.is_concurrent
        context = plan.context(self._fresh_case(), run, self._env)
        if self.environment:
            self.record.env_scorers = plan.env_scorer_codes(self.job.case) or None
        self._sheet = sheet = ScoreSheet(plan.scorer_names, self._secrets)
        try:
            # A judge's steps go to a recording of their own, as they are no part of the trace.
            with sheet.recording:
                if self._instance is not None and plan.own_score:
                    fixtures = self._fixtures(plan.score_fixtures)
                    method = ScoreMethod(plan, self._instance, context, sheet, is_concurrent)
                    await method.call(output, fixtures, self._attempts, caller)
                else:
                    scorers = [one for one in plan.scorers if one.name not in self.record.scores]
                    calls = ScorerCalls(context, sheet, self._attempts, self._publish_unfinished)
                    await calls.call(scorers, caller, is_concurrent)
        finally:
            self._sheet = None
            error = sheet.write_to(self.record)
            self.job.exception = self.job.exception or error

    def _decide(self) -> None:
        record = self.record
        if self.environment and self._instance is not None:
            # A rescore has no environment, and must decide as this run does.
            vars(self._instance).pop("env", None)
        decider = self._plan if self._instance is None else self._instance
        verdict = decider.decide(record.scores.copy())
        if verdict is None:
            record.status, record.note = "undecided", "decide() gave no verdict"
        elif verdict in (True, False):
            record.status = "passed" if verdict else "failed"
        else:
            raise EvalsError(
                f"decide() returned {shortened(repr(verdict), 80)}; return True, False or None."
            )

    def _note_failure(self, record: CaseResult, error: BaseException) -> None:
        recording = self._recording
        if recording and (recording.steps or recording.usage):
            so_far = AgentRun(None, steps=recording.steps, usage=recording.usage)
            self._store(record, so_far, so_far, is_agent_run=True)
        elif self._conversation:
            self._store_conversation(record, self._conversation)
        if is_skip(error):
            if record.error is None:
                record.status, record.note = "undecided", Snapshot(self._secrets).text(str(error))
            return
        self._note_error(record, error)

    def _note_error(self, record: CaseResult, error: BaseException) -> None:
        if isinstance(error, CaseTimeout):
            when = f"after {self.job.setup.timeout:g} s in the {self._attempts.stage}{error}"
            error = CaseTimeout(f"Timeout: the case timed out {when}.")
        note_error(record, error, self._attempts.stage, self._secrets)
        self.job.exception = self.job.exception or error

    def _note_time(self, record: CaseResult) -> None:
        record.duration += self._attempts.elapsed()
        record.retries = self._attempts.retries

    def _fresh_case(self) -> Case:
        """Nothing that a target does to its input may reach a retry, a scorer or another trial."""
        return Case(copy_data(self.job.case.row))

    def _fixtures(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: self.job.setup.fixtures[name] for name in names}
