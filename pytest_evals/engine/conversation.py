"""A trial that is a conversation between `Meta.user` and the target."""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import pairwise
from time import perf_counter
from typing import Any, TypeVar

from pytest_evals.agents.chat import Chat
from pytest_evals.agents.failures import transient_failure
from pytest_evals.agents.history import FunctionChat, without_earlier_turns
from pytest_evals.agents.reasoning import without_reasoning
from pytest_evals.agents.recording import Recording
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.steps import lacks_tools
from pytest_evals.agents.target import Target
from pytest_evals.agents.usage import total_usage
from pytest_evals.agents.users import ScriptedUser, Situation, User
from pytest_evals.analysis.recorded import FIRST_TOKEN
from pytest_evals.datasets.case import Case
from pytest_evals.declare.plan import Plan
from pytest_evals.declare.scripts import read_script
from pytest_evals.engine.attempts import Attempts
from pytest_evals.engine.callers import Caller
from pytest_evals.engine.target_call import call_recorded, raise_reported_error, read_call
from pytest_evals.errors import EvalsError
from pytest_evals.scoring.score import shown
from pytest_evals.scoring.values import as_text
from pytest_evals.store.records import Ending, Message, Step, Trial, Usage

T = TypeVar("T")

_TRIES_FOR_A_MESSAGE = 3


class ConversationRun:
    """One try at a conversation, from the user's first message to the target's last reply.

    The two speak in turn, until one fails, the user ends it, or it reaches `max_turns`.

    Each call of either side has a `Recording` of its own. So a turn's steps and tokens are read
    just as those of a single-turn case are, and the user's tokens stay apart from the target's.

    A call that a provider refused is made again in place, unless it may have changed something
    that the rest depends on: the environment, fixtures or the target's own memory. Then the error
    goes up to the trial, which starts a new conversation.

    Attributes:
        latency: The seconds spent in the target, over all the turns that it answered.
        metrics: What those turns gave to `record_metric`.
    """

    def __init__(
        self,
        plan: Plan,
        user: User,
        predict: Callable[..., object] | None,
        case: Case,
        env: Any,
        attempts: Attempts,
        new_recording: Callable[[], Recording],
    ) -> None:
        """`predict` calls the eval's overridden `predict()`, if it has one."""
        self.latency = 0.0
        self.metrics: dict[str, list[float]] = {}
        self._plan = plan
        self._user = user
        self._chat = _new_chat(plan.target, predict, env)
        self._case = case
        self._env = env
        self._attempts = attempts
        self._new_recording = new_recording
        self._input = plan.input_of(case)
        if isinstance(user, ScriptedUser):
            self._input = read_script(self._input)
        self._messages: list[Message] = []
        self._ended: Ending | None = None
        self._user_usages: list[Usage | None] = []
        # The run of each turn that was answered, with when its call began.
        self._turns: list[tuple[AgentRun, float]] = []
        # What is known of a turn that failed or is still running.
        self._recording: Recording | None = None
        self._failed_run: AgentRun | None = None

    async def hold(self, caller: Caller, can_repeat_turn: bool) -> None:
        """Hold the conversation to its end."""
        while self._ended is None:
            text, is_last = await self._next_message(caller)
            if text:
                self._messages.append({"role": "user", "content": text})
                self._attempts.stage = "target"
                answer = partial(self._answer, text, caller)
                await self._try(answer, caller, can_repeat_turn and self._chat.can_repeat_turn)
            if is_last:
                self._ended = "user"
            elif len(self._turns) == self._user.max_turns:
                self._ended = "max_turns"

    async def _try(self, call: Callable[[], Awaitable[T]], caller: Caller, can_repeat: bool) -> T:
        return await (self._attempts.run(call, caller) if can_repeat else call())

    async def _next_message(self, caller: Caller) -> tuple[str, bool]:
        """The user's next message, and whether it is the last. Only the last may be empty."""
        self._attempts.stage = "user"
        user = self._user
        for number in range(_TRIES_FOR_A_MESSAGE):
            situation = Situation(self._messages, self._input, self._case, self._env, number > 0)
            if isinstance(user, ScriptedUser):
                said = user.speak(situation)
            else:
                ask = partial(self._ask_user, situation, caller)
                said = await self._try(ask, caller, user.can_repeat)
            if said is None and not self._messages:
                raise EvalsError("The user ended the conversation before its first message.")
            text, is_last = ("", True) if said is None else user.split_ending(said)
            if text.strip() or (is_last and self._messages):
                return text, is_last
        what = "an empty message" if self._messages else "no words to open the conversation with"
        raise EvalsError(f"The user gave {what}, {_TRIES_FOR_A_MESSAGE} times in a row.")

    async def _ask_user(self, situation: Situation, caller: Caller) -> str | None:
        user, recording = self._user, Recording()
        result = await call_recorded(
            partial(user.speak, situation), user.is_async, caller, recording
        )
        _, run, _ = read_call(result, recording)
        # A call that was turned away has no tokens, which would make those of its retry unknown.
        is_model_call = user.calls_a_model or run.usage or run.is_response
        if is_model_call and transient_failure(run.error) is None:
            self._user_usages.append(run.usage)
        raise_reported_error(run, "user's model")
        if run.output is None:
            # A model's client gives None for a reply without text, which does not mean the end.
            return "" if user.calls_a_model else None
        if not isinstance(run.output, str):
            raise EvalsError(f"The user's message must be text, but it is {shown(run.output)}.")
        return _plain_text(run.output)

    async def _answer(self, text: str, caller: Caller) -> None:
        self._failed_run = None
        self._recording = recording = self._new_recording()
        send = partial(self._chat.send, text)
        result = await call_recorded(send, self._plan.is_async, caller, recording)
        seconds = perf_counter() - recording.began
        await recording.wait_for_spans(caller.sleep)
        last_reply = _plain_text(self._turns[-1][0].output) if self._turns else None
        _, run, _ = read_call(without_earlier_turns(result, text, last_reply), recording)
        if run.error:
            self._failed_run = run
            raise_reported_error(run)
        reply = _plain_text(run.output)
        self._chat.keep(result, reply)
        self._recording = None
        self._turns.append((run, recording.began))
        said = "\n\n".join(filter(None, [*self._said_before(reply, run), reply]))
        self._messages.append({"role": "assistant", "content": said})
        self.latency += seconds
        for name, values in recording.metrics.items():
            self.metrics.setdefault(name, []).extend(values)
        if waits := self.metrics.get(FIRST_TOKEN):
            # A mean would hide a slow turn from a gate.
            self.metrics[FIRST_TOKEN] = [max(waits)]

    def _said_before(self, reply: str, run: AgentRun) -> list[str]:
        """What else the assistant said in a turn, such as "Let me check" before a tool call."""
        if run.messages is not None:
            texts = [one["content"] for one in run.messages if one["role"] == "assistant"]
            return texts[:-1] if texts[-1:] == [reply] else texts
        if not self._chat.says_its_model_steps:
            return []
        return [
            without_reasoning(AgentRun(step.get("content") or "")).output
            for step, following in pairwise(run.steps)
            if (step["type"], following["type"]) == ("model", "tool")
        ]

    def so_far(self) -> AgentRun:
        """One run of all the turns, with what a turn that did not finish had done."""
        turns = self._turns.copy()
        if recording := self._recording:
            unfinished = self._failed_run or AgentRun(
                None, steps=recording.steps, usage=recording.usage
            )
            if unfinished.steps or unfinished.usage or unfinished.error:
                turns.append((unfinished, recording.began))
        steps = [
            _placed(step, number, began - turns[0][1])
            for number, (run, began) in enumerate(turns, 1)
            for step in run.steps
        ]
        # A target that records its tool calls records nothing in a turn that needs none.
        known = [run.tools_used for run, _ in turns if run.tools_used is not None]
        called = [name for names in known for name in names]
        # If a turn's spans may lack some tool calls, that turn has a note which says so.
        tools = called if known and not lacks_tools(steps) else None
        output = turns[-1][0].output if turns else None
        whole = AgentRun.exactly(output, tools, steps, total_usage(run.usage for run, _ in turns))
        whole.messages, whole.ended = self._messages.copy(), self._ended
        if not all(isinstance(run.output, str) for run, _ in self._turns):
            whole.replies = [run.output for run, _ in self._turns]
        return whole

    def note_user_tokens(self, record: Trial) -> None:
        record.user_usage = total_usage(self._user_usages)
        record.user_usage_unknown = None in self._user_usages


def _new_chat(target: Target | None, predict: Callable[..., object] | None, env: Any) -> Chat:
    if predict:
        # The Eval's instance lasts for the whole conversation, and may hold state.
        return FunctionChat(lambda messages: predict(messages=messages), can_repeat_turn=False)
    assert target is not None
    if target.new_chat:
        return target.new_chat(env)
    return FunctionChat(partial(target.call_in, env), can_repeat_turn=True)


def _plain_text(said: object) -> str:
    return said if type(said) is str else as_text(said)


def _placed(step: Step, turn: int, seconds_before: float) -> Step:
    """The step with its turn, and with its start counted from that of the first turn."""
    placed = step | {"turn": turn}
    if "duration" in step and isinstance(start := step.get("start"), float | int):
        placed["start"] = round(start + seconds_before, 6)
    return placed
