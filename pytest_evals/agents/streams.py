"""A target's answer that arrives in pieces."""

from pytest_evals.agents.target import Target


def stream_reader(value: object) -> Target | None:
    """If the value is a stream, a way to read it to its end. `call` is to be given the value."""
    return None
