"""What the readers of providers' streams have in common."""

from abc import ABC, abstractmethod

from pytest_evals.agents.run import AgentRun


class StreamedReply(ABC):
    """One model call's reply, built from its events, which are an SDK's objects or their JSON."""

    #: Whether the event that ends a reply has arrived.
    has_ended = False

    @staticmethod
    @abstractmethod
    def can_begin_with(event: object) -> bool:
        """Whether the event shows that the stream has this form."""

    @abstractmethod
    def goes_on_with(self, event: object) -> bool:
        """Whether an event that could begin a reply of this form belongs to this one."""

    @abstractmethod
    def add(self, event: object) -> bool:
        """Take an event in, and say whether it had text, reasoning or a part of a tool call."""

    @abstractmethod
    def run(self) -> AgentRun:
        """The run of what has arrived. After a time-out, another thread may still be adding."""
