"""A conversation as text for a model to read."""

from collections.abc import Iterable

from pytest_evals.store.records import Message


def transcript(messages: Iterable[Message]) -> str:
    """Further lines of a message are indented, so that no text can pass for another message."""
    return "\n".join(
        f"{message['role'].title()}: " + "\n  ".join(message["content"].splitlines())
        for message in messages
    )
