"""A conversation with a function, and telling a turn's own messages from the history."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

from pytest_evals.agents.chat import Chat, assistant_message, user_message
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.sdks import conversation
from pytest_evals.agents.sdks.blocks import text_of
from pytest_evals.agents.shapes import field, tag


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
        if conversation.is_conversation(returned):
            asked = _place_of_question(returned, self._text, self._last_reply)
            added = returned if asked is None else returned[asked + 1 :]
        self._history += [user_message(self._text), *added]
        self._last_reply = reply


def without_earlier_turns(result: Any, text: str, last_reply: str | None) -> object:
    """What a target returned for the user's message `text`, less any history before that.

    Otherwise every turn would count the tool calls and tokens of the earlier ones again.
    """
    if isinstance(result, list | tuple):
        asked = _place_of_question(result, text, last_reply)
        return list(result[asked:]) if asked else result
    if isinstance(result, AgentRun):
        run = copy(result)
        run.output = without_earlier_turns(result.output, text, last_reply)
        return run
    if isinstance(result, dict) and isinstance(result.get("messages"), list):
        state = copy(result)
        state["messages"] = without_earlier_turns(result["messages"], text, last_reply)
        return state
    return result


def _place_of_question(messages: Sequence[object], text: str, last_reply: str | None) -> int | None:
    """The index of the message that opened this turn; None if the list has no user's message.

    An agent may reword that message, or add more in the user's role, as a ReAct loop does. So the
    search goes back to the message with the user's own words, but not past the last turn's reply.
    """
    found = None
    for at in reversed(range(len(messages))):
        message = messages[at]
        content = field(message, "content")
        if _is_question(message):
            if content == text:
                return at
            found = at
        elif found is not None and last_reply and text_of(content).endswith(last_reply):
            break
    else:
        # The list has neither, so nothing shows where an earlier turn would end.
        return found if last_reply is None else _last_question(messages)
    return found


def _last_question(messages: Sequence[object]) -> int | None:
    places = (at for at, message in enumerate(messages) if _is_question(message))
    return max(places, default=None)


def _is_question(message: object) -> bool:
    return conversation.is_question(message) or tag(message, "type") == "human"
