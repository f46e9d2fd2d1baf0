"""A conversation with a function, and telling a turn's own messages from the history."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any, TypeGuard

from pytest_evals.agents.chat import Chat, assistant_message, user_message
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.sdks import conversation, langchain_messages
from pytest_evals.agents.sdks.blocks import text_of
from pytest_evals.agents.shapes import field, has, tag

_DEEPEST = 4


class FunctionChat(Chat):
    """Calls a function with all the messages so far, in OpenAI's form.

    If the function returns a list of messages, those that it added join the history as they are,
    so it sees its own tool calls again. Any other result joins it as one assistant message.
    """

    def __init__(self, function: Callable[[list[Any]], object], can_repeat_turn: bool) -> None:
        self.can_repeat_turn = can_repeat_turn
        self._function = function
        self._history: list[Any] = []
        self._text = ""
        self._last_reply: str | None = None

    def send(self, text: str) -> object:
        self._text = text
        # What the function does to its argument must not reach a later turn or a retry.
        return self._function([*map(copy, self._history), user_message(text)])

    def keep(self, result: Any, reply: str) -> None:
        returned = result.output if isinstance(result, AgentRun) else result
        added: Sequence[object] = [assistant_message(reply)]
        if _is_list_of_messages(returned):
            asked = _place_of_question(returned, self._text, self._last_reply)
            added = returned if asked is None else returned[asked + 1 :]
        self._history += [user_message(self._text), *added]
        self._last_reply = reply


def without_earlier_turns(result: Any, text: str, last_reply: str | None, depth: int = 0) -> Any:
    """What a target returned for the user's message `text`, less any history before that.

    Otherwise every turn would count the tool calls and tokens of the earlier ones again. A history
    is also looked for inside a run, a graph's state, a dict or a tuple.
    """
    if isinstance(result, str) or depth > _DEEPEST:
        return result
    if _is_list_of_messages(result):
        asked = _place_of_question(result, text, last_reply)
        return list(result[asked:]) if asked else result
    trimmed = partial(without_earlier_turns, text=text, last_reply=last_reply, depth=depth + 1)
    if type(result) is tuple:
        return tuple(map(trimmed, result))
    if isinstance(result, AgentRun):
        result = copy(result)
        result.output = trimmed(result.output)
    elif isinstance(result, dict):
        if changed := {key: new for key, old in result.items() if (new := trimmed(old)) is not old}:
            result = copy(result)
            result.update(changed)
    elif has(result, "value", "interrupts"):
        result = type(result)(value=trimmed(result.value), interrupts=result.interrupts)
    return result


def _is_list_of_messages(value: object) -> TypeGuard[Sequence[object]]:
    if isinstance(value, list) and any(map(langchain_messages.is_message, value)):
        return True
    return conversation.is_conversation(value)


def _place_of_question(messages: Sequence[object], text: str, last_reply: str | None) -> int | None:
    """The index of the message that opened this turn; None if the whole list is the answer to it.

    An agent may reword that message, as one that adds retrieved context does. It may also add
    messages in the user's role, as a ReAct loop does. So the first of these rules to apply decides:

    1. It is the last message with the user's own words, if that follows the last turn's reply.
    2. It is the first of the user's messages after that reply.
    3. A list that has neither, and opens with the assistant, holds only what is new.
    4. In the first turn it is the first of the user's messages, and in any other the last.
    """
    questions: list[int] = []
    for at in reversed(range(len(messages))):
        content = field(messages[at], "content")
        if conversation.is_question(messages[at]) or tag(messages[at], "type") == "human":
            if content == text:
                return at
            questions.append(at)
        elif questions and last_reply and text_of(content).endswith(last_reply):
            return questions[-1]
    speaker = tag(messages[0], "role") or tag(messages[0], "type")
    if not questions or speaker not in ("system", "developer", "user", "human"):
        return None
    return questions[-1] if last_reply is None else questions[0]
