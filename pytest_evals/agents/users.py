"""The user's side of a conversation: a script, a model, or a function."""

import inspect
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from pytest_evals.agents.target import Target, is_async
from pytest_evals.agents.targets import name_of, resolve_target
from pytest_evals.agents.transcript import transcript
from pytest_evals.errors import DeclarationError
from pytest_evals.store.records import Message

STOP = "###STOP###"
# A function that never returns None must not run up a bill for ever.
_MOST_TURNS_OF_A_FUNCTION = 200
# Told to *be* the user, small models answer as an assistant. Asked for a line, they write one.
_PROMPT = """\
Write one short line of dialogue for the user in the chat below. Use only the facts in the user's \
brief. If the user needs nothing more from the assistant, end the line with {stop}.{reminder}

Brief: {goal}

{conversation}User:"""
_REMINDER = " Your last try had no words, so write at least one sentence."
_STOP_MARK = re.compile(r"[*_`]*#{2,}\s*STOP\s*#{2,}[*_`]*\.?", re.IGNORECASE)
_OWN_LABEL = re.compile(r"\A\s*User:")
_NEXT_SPEAKER = re.compile(r"^(?:User|Assistant):", re.MULTILINE)


class Situation(NamedTuple):
    """All that a user may know when it is to speak."""

    #: The user's and the assistant's texts so far.
    messages: list[Message]
    input: Any
    case: Any
    env: Any
    #: Whether the user has just given an empty message.
    is_asked_again: bool


class User(ABC):
    """A value of `Meta.user`. One instance serves every trial, so it keeps no state."""

    #: The conversation is ended after this many of the user's messages, if that is not None.
    max_turns: int | None = None
    #: Whether `speak` calls a model, whose tokens are unknown if it reports none.
    calls_a_model = False
    #: Whether a call of `speak` that failed can be made again without starting afresh.
    can_repeat = True
    #: Whether it can read any field of the case, and not only the input.
    takes_case = False

    @property
    @abstractmethod
    def description(self) -> str:
        """The same in every run, and stored with it."""

    @property
    def is_async(self) -> bool:
        """Whether `speak` is known not to block."""
        return True

    @abstractmethod
    def speak(self, situation: Situation) -> object:
        """The next message as anything that a target may return, or None to end."""

    def split_ending(self, text: str) -> tuple[str, bool]:
        """The message for the assistant, and whether it is the user's last."""
        return text, False


class ScriptedUser(User):
    """Sends the messages that the case's input lists, whatever the replies are."""

    description = "scripted_user()"

    def speak(self, situation: Situation) -> str | None:
        script: list[str] = situation.input
        turn = len(situation.messages) // 2
        return script[turn] if turn < len(script) else None


class SimulatedUser(User):
    """Asks a model for each message, in one prompt that holds the goal and the texts so far."""

    calls_a_model = True

    def __init__(self, agent: object, max_turns: int) -> None:
        self._agent = agent
        self.max_turns = max_turns

    @cached_property
    def _target(self) -> Target:
        return resolve_target(self._agent)

    @property
    def description(self) -> str:
        return f"simulated_user({self._target.name!r}, max_turns={self.max_turns})"

    @property
    def is_async(self) -> bool:
        return self._target.is_async

    def speak(self, situation: Situation) -> object:
        goal, messages = situation.input, situation.messages
        if not isinstance(goal, str):
            goal = json.dumps(goal, ensure_ascii=False, default=str)
        prompt = _PROMPT.format(
            goal=goal,
            stop=STOP,
            conversation=transcript(messages) + "\n" if messages else "",
            reminder=_REMINDER if situation.is_asked_again else "",
        )
        # A lone surrogate cannot be sent.
        return self._target.call(prompt.encode(errors="replace").decode())

    def split_ending(self, text: str) -> tuple[str, bool]:
        """A model may copy the transcript's label, and go on to write the lines after its own."""
        own_line = _NEXT_SPEAKER.split(_OWN_LABEL.sub("", text), maxsplit=1)[0]
        message, marks = _STOP_MARK.subn("", own_line)
        return message.strip(), marks > 0


class FunctionUser(User):
    """Calls a function of `messages`, which may also take `case` and `env` by name."""

    max_turns = _MOST_TURNS_OF_A_FUNCTION

    def __init__(self, function: Callable[..., object], has_env: bool) -> None:
        self._function = function
        signature = inspect.signature(function)
        supplied = ("case", "env") if has_env else ("case",)
        self._keywords = [name for name in supplied if name in signature.parameters]
        self.can_repeat = "env" not in self._keywords
        self.takes_case = "case" in self._keywords
        self._takes_messages_by_name = "messages" in signature.parameters
        try:
            self._call(signature.bind, Situation([], None, None, None, False))
        except TypeError as error:
            raise DeclarationError(
                f"Meta.user cannot call {self.description} ({error}). Give it the parameter "
                "`messages`, then `case` if it needs that, and `env` if Meta.environment is set."
            ) from None

    @property
    def description(self) -> str:
        return name_of(self._function)

    @property
    def is_async(self) -> bool:
        return is_async(self._function)

    def speak(self, situation: Situation) -> object:
        return self._call(self._function, situation)

    def _call(self, function: Callable[..., object], situation: Situation) -> object:
        messages = [message.copy() for message in situation.messages]
        keywords = {name: getattr(situation, name) for name in self._keywords}
        if self._takes_messages_by_name:
            return function(messages=messages, **keywords)
        return function(messages, **keywords)


def scripted_user() -> User:
    """A `Meta.user` that sends the messages which the case's input lists, one a turn."""
    return ScriptedUser()


def simulated_user(agent: object, max_turns: int = 10) -> User:
    """A `Meta.user` played by `agent`, which is anything that a judge may be.

    The case's input is the user's goal. The agent sees that and the texts of the conversation, but
    no tool traffic. It ends the conversation by writing ###STOP###.
    """
    if not isinstance(max_turns, int) or isinstance(max_turns, bool) or max_turns < 1:
        raise DeclarationError("simulated_user: max_turns must be a whole number, 1 or more.")
    return SimulatedUser(agent, max_turns)


def resolve_user(given: object, has_env: bool) -> User:
    """Check a value of `Meta.user`."""
    if isinstance(given, User):
        return given
    if given is scripted_user or given is simulated_user:
        example = "scripted_user()" if given is scripted_user else "simulated_user(agent)"
        raise DeclarationError(f"Meta.user is a factory that was not called. Call it: {example}.")
    if isinstance(given, type) or not callable(given):
        raise DeclarationError(
            "Meta.user must be scripted_user(), simulated_user(agent), or a function of `messages` "
            "that returns the next message."
        )
    return FunctionUser(given, has_env)


def script_of(items: object) -> list[str]:
    """The texts that a scripted user is to send. Raises ValueError, which names the fault."""
    if not isinstance(items, list) or not items:
        raise ValueError("it is not a list of messages, or is an empty one")
    script = []
    for number, item in enumerate(items, 1):
        text = item
        if isinstance(item, Mapping) and item.get("role") == "user":
            text = item.get("content")
        if not isinstance(text, str) or not text.strip():
            raise ValueError(f"its item {number} is not a message of the user's, or is empty")
        script.append(text)
    return script
