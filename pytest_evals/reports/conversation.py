"""A trial's messages and its trace, put together as the turns of one conversation."""

from collections import defaultdict
from typing import NamedTuple

from pytest_evals.reports.figures import counted
from pytest_evals.store.records import Declaration, Message, Step, Trial


class Event(NamedTuple):
    """Something that the assistant said or did. A reply that the trace holds too has both."""

    reply: str | None
    # The step's index in the trace.
    index_in_trace: int | None


class Turn(NamedTuple):
    """A message of the user's, and all that the assistant did until the next."""

    # From 1. Turn 0 is what came before the user first spoke, so it has no message.
    number: int
    message: str | None
    events: list[Event]

    @property
    def title(self) -> str:
        return f"turn {self.number}" if self.number else "opening"


def turn_count(trial: Trial, declaration: Declaration) -> int | None:
    """None unless the trial is a conversation. One question and its answer are not."""
    if not trial.messages:
        return None
    count = sum(message["role"] == "user" for message in trial.messages)
    return count if count > 1 or trial.ended or declaration.user else None


def ending(trial: Trial, declaration: Declaration) -> str:
    """Why the conversation ended, to follow the word "ended". A returned log does not say."""
    count = turn_count(trial, declaration) or 0
    turns = counted(count, "turn")
    if trial.ended == "user":
        return f"by the user, after {turns}"
    if trial.ended == "max_turns":
        return f"at the limit of {turns}, before the user had finished"
    if trial.errored_in in ("target", "user") or (declaration.user and trial.error):
        return f"by an error, {turns} in"
    return f"after {turns}"


def turns_of(trial: Trial, declaration: Declaration) -> list[Turn]:
    """The turns in order, with every step of the trace in one. Empty if it is no conversation."""
    if turn_count(trial, declaration) is None:
        return []
    messages, replies = _split(trial.messages or [])
    indexes = _steps_by_turn(trial.trace, replies)
    turns = [
        Turn(number, message, _events(trial.trace, indexes[number], replies[number]))
        for number, message in enumerate(messages)
    ]
    return turns if turns[0].events else turns[1:]


def _split(messages: list[Message]) -> tuple[list[str | None], list[list[str]]]:
    """The user's message and the assistant's replies, each by the number of the turn."""
    asked: list[str | None] = [None]
    replies: list[list[str]] = [[]]
    for message in messages:
        if message["role"] == "user":
            asked.append(message["content"])
            replies.append([])
        else:
            replies[-1].append(message["content"])
    return asked, replies


def _steps_by_turn(trace: list[Step], replies: list[list[str]]) -> list[list[int]]:
    """A step that names no turn belongs to the last, unless it is part of a log's opening."""
    last = len(replies) - 1
    opening = _opening_length(trace, replies[0])
    indexes: list[list[int]] = [[] for _ in replies]
    for index, step in enumerate(trace):
        number = step.get("turn")
        if type(number) is not int or not 0 <= number <= last:
            number = 0 if index < opening else last
        indexes[number].append(index)
    return indexes


def _opening_length(trace: list[Step], greetings: list[str]) -> int:
    """How many steps it takes to say the greetings, if that is done before any turn begins."""
    said = 0
    for index, step in enumerate(trace):
        if not greetings or step.get("turn"):
            break
        if _said(step) == greetings[said].strip():
            said += 1
            if said == len(greetings):
                return index + 1
    return 0


def _said(step: Step) -> str | None:
    content = step.get("content")
    return content.strip() if step.get("type") == "model" and isinstance(content, str) else None


def _parts(reply: str, texts: list[str]) -> list[str]:
    """A turn's message joins all that the assistant said. Each part is shown where it was said."""
    if reply.strip() in texts:
        return [reply]
    parts = []
    for text in texts:
        if reply.startswith(f"{text}\n\n"):
            parts.append(text)
            reply = reply[len(text) + 2 :]
    return [*parts, reply]


def _events(trace: list[Step], indexes: list[int], replies: list[str]) -> list[Event]:
    """A turn's steps and replies in one order. Each reply takes the place of the step that said it.

    They are matched from the end, as a model may say the same thing before its final reply.
    """
    saying: dict[str | None, list[int]] = defaultdict(list)
    for index in indexes:
        saying[_said(trace[index])].append(index)
    texts = [text for index in indexes if (text := _said(trace[index]))]
    replies = [part for reply in replies for part in _parts(reply, texts)]
    left = list(indexes)
    events = []
    for reply in reversed(replies):
        if saying[reply.strip()]:
            match = saying[reply.strip()][-1]
            while left and left[-1] >= match:
                index = left.pop()
                saying[_said(trace[index])].pop()
                events.append(Event(reply if index == match else None, index))
        else:
            events.append(Event(reply, None))
    return [*(Event(None, index) for index in left), *reversed(events)]
