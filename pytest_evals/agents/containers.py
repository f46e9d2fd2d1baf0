"""Read the SDK responses inside a user's own dict, list or record, and leave the rest as it is."""

from collections.abc import Callable
from copy import copy
from operator import is_
from typing import Any

import msgspec

from pytest_evals.agents.run import AgentRun, ContainerRun
from pytest_evals.agents.shapes import field, has, listed, response_id, tag
from pytest_evals.agents.unreadable import UnreadableResult, how_to_unwrap
from pytest_evals.agents.usage import total_usage
from pytest_evals.values.fields import declared_fields, is_record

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
_SEARCHED_LEVELS = 32

Reader = Callable[[object], AgentRun | None]
# A response, with its run.
_Found = tuple[object, AgentRun]


def may_be_result(value: dict[object, object]) -> bool:
    """A quick test that spares most dicts the readers."""
    return (
        not _RESULT_KEYS.isdisjoint(value)
        # LangChain's and pydantic-ai's dumps of a message, and an AgentExecutor that gave up.
        or ("data" in value and "type" in value)
        or ("parts" in value and "kind" in value)
        or (tag(value, "output") or "").startswith("Agent stopped")
    )


def read_container(value: object, read: Reader) -> AgentRun | None:
    """None if the value holds nothing of an SDK's. `read` reads one response."""
    if type(value) is dict and PLAIN_TYPES.issuperset(map(type, value.values())):
        return None
    search = _Search(read)
    output = search.answers_in(value, _SEARCHED_LEVELS)
    if output is value:
        return None
    responses = _each_call_once(list(search.found.values()))
    runs = [run for _, run in responses]
    tools = [name for run in runs for name in run.tools_used or ()]
    steps = [step for run in runs for step in run.steps]
    error = next((run.error for _, run in search.found.values() if run.error), None)
    whole = ContainerRun.exactly(output, None, steps, total_usage(run.usage for run in runs), error)
    if tools or (runs and all(run.tools_used is not None for run in runs)):
        whole.tools_used = tools
    whole.responses = responses
    whole.framework = next((run.framework for run in runs if run.framework), None)
    return whole


class _Search:
    """One depth-first pass over a container, which replaces each response with its answer.

    The user's data is never changed: a part that holds a response is copied, and any other part
    stays the same object. `found` has each response that was met, with its run, by identity.
    """

    def __init__(self, read: Reader) -> None:
        self._read = read
        self.found: dict[int, _Found] = {}
        # Each container met, by identity, with its answers. This also ends a cycle.
        self._searched: dict[int, tuple[object, object]] = {}

    def answers_in(self, container: object, levels: int) -> Any:
        """A copy with each response as its answer; the same object if it holds none."""
        if not levels:
            return container
        if id(container) not in self._searched:
            self._searched[id(container)] = container, container
            self._searched[id(container)] = container, self._search(container, levels)
        return self._searched[id(container)][1]

    def _search(self, container: object, levels: int) -> object:
        if not isinstance(container, dict | list | tuple):
            return self._answers_in_record(container, levels)
        parts = container.values() if isinstance(container, dict) else container
        if PLAIN_TYPES.issuperset(map(type, parts)):
            return container
        if isinstance(container, list) and any(map(_is_thinking, parts)):
            return [self._answer(part, levels - 1) for part in parts if not _is_thinking(part)]
        answers = [self._answer(part, levels - 1) for part in parts]
        if all(map(is_, answers, parts)):
            return container
        if isinstance(container, dict):
            return dict(zip(container, answers, strict=True))
        if isinstance(container, tuple):
            return getattr(container, "_make", tuple)(answers)
        return answers

    def _answers_in_record(self, record: object, levels: int) -> object:
        # A computed field cannot be set, so only the declared ones are searched.
        kind: type = type(record)
        names = declared_fields(kind) or ()
        values = {name: getattr(record, name, None) for name in names}
        answers = self.answers_in(values, levels)
        if answers is values:
            return record
        changed = copy(record)
        for name in names:
            if answers[name] is values[name]:
                continue
            # A frozen record refuses the usual way to set a field.
            if isinstance(changed, msgspec.Struct):
                msgspec.structs.force_setattr(changed, name, answers[name])
            else:
                object.__setattr__(changed, name, answers[name])
        return changed

    def _answer(self, part: object, levels: int) -> object:
        if type(part) in PLAIN_TYPES:
            return part
        if isinstance(part, list | tuple) or (isinstance(part, dict) and _is_own_data(part)):
            return self.answers_in(part, levels)
        from pytest_evals.agents import sdks

        if not isinstance(part, dict | AgentRun) and not sdks.is_internal(part):
            return self.answers_in(part, levels) if is_record(part) else part
        if (run := self._read(part)) is not None:
            held = run.responses if isinstance(run, ContainerRun) else [(part, run)]
            self.found |= {id(pair[0]): pair for pair in held}
            return run.output
        if isinstance(part, dict):
            return self.answers_in(part, levels)
        if has(part, "content") and (has(part, "role") or has(part, "response_metadata")):
            return field(part, "content")  # It is a user's or a tool's message.
        if any(has(part, name) for name in _REPLY_FIELDS):
            raise UnreadableResult(how_to_unwrap(part))
        return part


def _is_own_data(part: dict[object, object]) -> bool:
    """A chat message as a dict is part of the user's own data, such as a history."""
    if "ResponseMetadata" in part:
        return _BOTO3_REPLY_KEYS.isdisjoint(part)
    is_chat_message = "role" in part and "stop_reason" not in part
    if is_chat_message:
        return not (tag(part, "thinking") or tag(part, "reasoning_content"))
    return not may_be_result(part)


def _is_thinking(block: object) -> bool:
    """Whether it is a block of thinking from Bedrock, Anthropic, Gemini or OpenAI, as a dict."""
    if not isinstance(block, dict):
        return False
    kind = tag(block, "type")
    return (
        ("reasoningContent" in block and len(block) == 1)
        or (kind == "thinking" and "signature" in block)
        or (block.get("thought") is True and "text" in block)
        or (kind == "reasoning" and "id" in block and isinstance(block.get("summary"), list))
    )


def _each_call_once(found: list[_Found]) -> list[_Found]:
    """Leave out the dump of a response that is there too, and a message that another one holds."""
    held = {id(message) for response, _ in found for message in listed(response, "messages")}
    # Only responses with the same texts and tools can be one call, so these are compared.
    by_outline: dict[str, list[_Found]] = {}
    counted = set()
    # A response goes before its message, which has no tokens, and an object before its dump.
    ranked = sorted(found, key=lambda one: (one[1].usage is None, isinstance(one[0], dict)))
    for response, run in ranked:
        outline = repr([step.get("name") or step.get("content") for step in run.steps])
        alike = by_outline.setdefault(outline, [])
        if id(response) not in held and not any(_repeats(response, run, *one) for one in alike):
            alike.append((response, run))
            counted.add(id(response))
    return [(response, run) for response, run in found if id(response) in counted]


def _repeats(response: object, run: AgentRun, other: object, others_run: AgentRun) -> bool:
    """Whether it is the same call as another that has the same text and tools."""
    if isinstance(response, AgentRun) or isinstance(other, AgentRun):
        return False
    if run.usage not in (None, others_run.usage):
        return False
    if own_id := response_id(response):
        return own_id == response_id(other) and isinstance(response, dict)
    is_its_message = run.usage is None and bool(others_run.usage or response_id(other))
    is_its_dump = isinstance(response, dict) and not isinstance(other, dict)
    return is_its_message or is_its_dump
