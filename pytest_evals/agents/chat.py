"""The target's side of a conversation."""

from abc import ABC, abstractmethod
from typing import Any


class Chat(ABC):
    """Gives a target one trial's messages, one turn at a time, and keeps what it must remember.

    A turn is a call of `send` and, if that gave a whole reply, a call of `keep`.
    """

    #: Whether a `send` that failed leaves the target as it was, so that it can be made again.
    can_repeat_turn = True
    #: Whether each model step of a turn's trace was said to the user, and is no inner working.
    says_its_model_steps = False

    @abstractmethod
    def send(self, text: str) -> object:
        """Call the target with the user's next message. The result may be an awaitable."""

    @abstractmethod
    def keep(self, result: Any, reply: str) -> None:
        """Add the turn to the history. `reply` is the text that was read from `result`."""


def user_message(text: str) -> dict[str, Any]:
    return {"role": "user", "content": text}


def assistant_message(text: str) -> dict[str, Any]:
    return {"role": "assistant", "content": text}
