"""Read the SDK responses inside a user's own dict, list or record, and leave the rest as it is."""

from collections.abc import Callable
from copy import copy
from dataclasses import fields, is_dataclass
from operator import is_
from typing import Any

from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.shapes import has, tag
from pytest_evals.agents.unreadable import UnreadableResult, how_to_unwrap
from pytest_evals.agents.usage import total_usage

PLAIN_TYPES = frozenset({str, int, float, bool, type(None), bytes})
# Keys that an SDK's result has, and a user's own data seldom does.
_RESULT_KEYS = frozenset(
    {
        *("object", "choices", "role", "finish_reason", "stop_reason"),  # OpenAI and Anthropic
        *("candidates", "finishReason", "prompt_feedback", "promptFeedback"),  # Gemini
        *("usage_metadata", "usageMetadata"),
        *("done", "stopReason", "ResponseMetadata"),  # Ollama and Bedrock
        *("messages", "__interrupt__", "response_metadata", "parsing_error"),  # LangChain
        "lc",
    }
)
# An SDK's object with none of these, such as token counts or a tool call, is data like any other.
_REPLY_FIELDS = (
    *("candidates", "choices", "content", "delta", "generations", "message"),
    *("output", "parts", "raw_item", "text", "thinking"),
)
# A response of boto3 with none of these, such as a database's, holds no model's reply.
_BOTO3_REPLY_KEYS = frozenset({"body", "completion", "output", "stream"})
_SEARCHED_LEVELS = 4

Reader = Callable[[object], AgentRun | None]


class ContainerRun(AgentRun):
    """The run of a container. Its output is the container, with each response as its answer."""

    __slots__ = ("responses",)
    # Each response with its own run, so that one which was also recorded can count once.
    responses: list[tuple[object, AgentRun]]


def may_be_result(value: dict[Any, Any]) -> bool:
    """A quick test that spares most dicts the readers."""
    return (
        not _RESULT_KEYS.isdisjoint(value)
        # LangChain's and pydantic-ai's dumps of a message, and an AgentExecutor that gave up.
        or ("data" in value and "type" in value)
        or ("parts" in value and "kind" in value)
        or (tag(value, "output") or "").startswith("Agent stopped")
    )


def is_record(value: object) -> bool:
    """Whether it is a dataclass or a pydantic model."""
    kind = type(value)
    return is_dataclass(kind) or hasattr(kind, "__pydantic_fields_set__")


def read_container(value: object, read: Reader) -> AgentRun | None:
    """None if the value holds nothing of an SDK's. `read` reads one response."""
    search = _Search(read)
    output = search.answers_in(value, _SEARCHED_LEVELS)
    if output is value:
        return None
    runs = [run for _, run in search.found.values()]
    tools = [name for run in runs for name in run.tools_used or ()]
    are_tools_known = bool(tools) or (bool(runs) and all(r.tools_used is not None for r in runs))
    whole = ContainerRun.exactly(
        output,
        tools if are_tools_known else None,
        [step for run in runs for step in run.steps],
        total_usage(run.usage for run in runs),
        next((run.error for run in runs if run.error), None),
    )
    whole.responses = list(search.found.values())
    whole.framework = next((run.framework for run in runs if run.framework), None)
    return whole


class _Search:
    """One pass over a container. `found` has the responses met, by identity."""

    def __init__(self, read: Reader) -> None:
        self._read = read
        self.found: dict[int, tuple[object, AgentRun]] = {}

    def answers_in(self, container: Any, levels: int) -> Any:
        """A copy with each response as its answer; the same object if it holds none."""
        if not isinstance(container, dict | list | tuple):
            return self._answers_in_record(container, levels)
        parts = container.values() if isinstance(container, dict) else container
        if not levels or PLAIN_TYPES.issuperset(map(type, parts)):
            return container
        answers = [self._answer(part, levels - 1) for part in parts]
        if all(map(is_, answers, parts)):
            return container
        if isinstance(container, dict):
            return dict(zip(container, answers, strict=True))
        if isinstance(container, tuple):
            return getattr(container, "_make", tuple)(answers)
        return answers

    def _answers_in_record(self, record: Any, levels: int) -> Any:
        names = [one.name for one in fields(record)] if is_dataclass(record) else vars(record)
        values = {name: getattr(record, name, None) for name in names}
        answers = self.answers_in(values, levels)
        if answers is values:
            return record
        changed = copy(record)
        for name, answer in answers.items():
            # A frozen record refuses the usual way to set a field.
            object.__setattr__(changed, name, answer)
        return changed

    def _answer(self, part: Any, levels: int) -> Any:
        if type(part) in PLAIN_TYPES:
            return part
        if isinstance(part, list | tuple) or (isinstance(part, dict) and _is_own_data(part)):
            return self.answers_in(part, levels)
        from pytest_evals.agents import sdks

        if not isinstance(part, dict | AgentRun) and not sdks.is_internal(part):
            return self.answers_in(part, levels) if is_record(part) else part
        if (run := self._read(part)) is not None:
            self.found[id(part)] = part, run
            return run.output
        if isinstance(part, dict):
            return self.answers_in(part, levels)
        if has(part, "content") and (has(part, "role") or has(part, "response_metadata")):
            return part.content  # It is a user's or a tool's message.
        if any(has(part, name) for name in _REPLY_FIELDS):
            raise UnreadableResult(how_to_unwrap(part))
        return part


def _is_own_data(part: dict[Any, Any]) -> bool:
    """A chat message as a dict is part of the user's own data, such as a history."""
    if "ResponseMetadata" in part:
        return _BOTO3_REPLY_KEYS.isdisjoint(part)
    is_chat_message = "role" in part and "stop_reason" not in part
    return is_chat_message or not may_be_result(part)
