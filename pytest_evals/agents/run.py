"""What an agent did for one input, in the same form for every SDK."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from typing import Any, Self

from pytest_evals.agents.documents import rankings_in
from pytest_evals.agents.steps import as_step, tool_name, tools_shown
from pytest_evals.agents.usage import read_usage
from pytest_evals.errors import EvalsError
from pytest_evals.store.records import Ending, Message, Step, Usage


class ReportedError(str):
    """The error of a run, with the code or HTTP status that the provider gave for it, if any."""

    code: object

    def __new__(cls, message: str, code: object = None) -> Self:
        error = super().__new__(cls, message)
        error.code = code
        return error


class CutOff(ReportedError):
    """The error of a run whose reply stopped before its end, as at a token limit or a filter."""


class AgentRun:
    """An agent's answer, with how it got there.

    `tools_used` names each call in order. If it is not given it is read from the steps, and is
    None where they cannot tell: pass `[]` to say that no tool was called. `usage` is anything
    with input and output (or prompt and completion) tokens. A run with an `error` is errored.
    `accept_cut_off=True` has the answer scored even if a model call behind it was cut off.
    """

    __slots__ = (
        *("output", "tools_used", "steps", "usage", "error", "messages", "ended", "replies"),
        *("accept_cut_off", "declared", "framework", "is_read", "is_response"),
    )

    def __init__(
        self,
        output: Any,
        tools_used: Iterable[object] | None = None,
        steps: Iterable[object] | None = (),
        usage: object = None,
        error: object = None,
        *,
        accept_cut_off: bool = False,
    ) -> None:
        self.output = output
        self.steps: list[Step] = []
        if steps:
            self.steps = [as_step(step) for step in _several(steps, "steps")]
        self.tools_used: list[str] | None = None
        if tools_used is not None:
            self.tools_used = [tool_name(tool) for tool in _several(tools_used, "tools_used")]
        elif self.steps:
            self.tools_used = tools_shown(self.steps)
        self.usage: Usage | None = read_usage(usage)
        self.error: str | None = error_text(error) if error else None
        #: The user's and the assistant's texts, if this is the run of a conversation.
        self.messages: list[Message] | None = None
        #: What ended the conversation, if `Meta.user` held it: "user" or "max_turns".
        self.ended: Ending | None = None
        # The output of each turn of that conversation, if some are not text.
        self.replies: list[Any] | None = None
        self.accept_cut_off = accept_cut_off
        # Whether `output` is the answer already. Reading it again could take a part of it
        # for reasoning.
        self.is_read = False
        # Whether it was read from the response of a single model call.
        self.is_response = False
        # The framework that made this result, whose observer may know more of the run.
        self.framework: str | None = None
        # The user's own run, if this was read from its output. What that gives is final.
        self.declared: AgentRun | None = None

    @classmethod
    def exactly(
        cls,
        output: Any,
        tools_used: list[str] | None,
        steps: list[Step],
        usage: Usage | None = None,
        error: str | None = None,
    ) -> Self:
        """A run from parts that are in our form already, as stored ones are.

        Nothing is derived, so tools that were unknown stay unknown.
        """
        run = cls(output)
        run.tools_used, run.steps, run.usage, run.error = tools_used, steps, usage, error
        run.is_read = True
        return run

    def with_output(self, output: Any) -> Self:
        """A copy in which only `output` is to be scored: a part of the answer, or one reply."""
        run = copy(self)
        run.output, run.is_read = output, True
        return run

    @property
    def retrieved(self) -> list[dict[str, Any]] | None:
        """The documents of all retrievals, in order, each with an "id", a "text" or both.

        None means that no retrieval was recorded, and an empty list that one found nothing.
        """
        if not (rankings := rankings_in(self.steps)):
            return None
        return [document for documents in rankings for document in documents]

    def parts(self) -> list["AgentRun"]:
        """The run of each response or result that this one was read from."""
        return [self]

    @property
    def was_cut_off(self) -> bool:
        """Whether the error is that the reply stopped early. `output` is then the partial text."""
        return isinstance(self.error, CutOff)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, AgentRun):
            return NotImplemented
        names = ("output", "tools_used", "steps", "usage", "error")
        return all(getattr(self, name) == getattr(other, name) for name in names)

    def __str__(self) -> str:
        return str(self.output)

    def __repr__(self) -> str:
        return (
            f"AgentRun({self.output!r}, tools_used={self.tools_used!r}, steps={self.steps!r}, "
            f"usage={self.usage!r}, error={self.error!r})"
        )


class Conversation(AgentRun):
    """The run of a list of chat messages, which may open with history or examples."""

    __slots__ = ("earlier_steps",)
    # Counts the steps before the last question, which most runs are never asked for.
    earlier_steps: Callable[[], int]


class ContainerRun(AgentRun):
    """The run of a container. Its output is the container, with each response as its answer."""

    __slots__ = ("responses",)
    # Each response with its own run, so that one which was also recorded can count once.
    responses: list[tuple[object, AgentRun]]

    def parts(self) -> list[AgentRun]:
        return [run for _, run in self.responses]


def error_text(error: object) -> str:
    if isinstance(error, BaseException):
        return f"{type(error).__name__}: {error}"
    if isinstance(error, ReportedError):
        return error
    return str(error)


def _several(given: object, name: str) -> Iterable[object]:
    """One name or one step given bare must not be taken apart."""
    if isinstance(given, str) or (isinstance(given, Mapping) and {"type", "name"} & set(given)):
        return [given] if given else []
    if not isinstance(given, Iterable):
        raise EvalsError(f"A run's {name} must be a list, not {type(given).__name__}.")
    return given
