"""The model calls that a user recorded, and whether a returned result is one of them."""

from copy import copy
from typing import NamedTuple

from pytest_evals.agents.replies import Reply, reply_of
from pytest_evals.agents.run import AgentRun, ContainerRun
from pytest_evals.agents.shapes import field, response_id
from pytest_evals.agents.steps import last_reply
from pytest_evals.agents.usage import read_usage, total_usage
from pytest_evals.store.records import Usage


class Call(NamedTuple):
    """One model call, with whatever may tell that a span shows the same one."""

    id: str | None
    usage: Usage | None
    text: str | None


class RecordedCalls:
    """Counts each call once, whether it was recorded, returned, or both.

    A call is known by its objects or its id where it has them, and only otherwise by its counts.
    """

    def __init__(self) -> None:
        # The tokens of each call.
        self.usages: list[Usage | None] = []
        # The responses and usage objects, as they were given.
        self._given: list[object] = []
        # How each recorded response ended.
        self.replies: list[Reply] = []
        self._responses: list[tuple[object, AgentRun]] = []
        self._bare_usages: list[Usage | None] = []

    def add_response(self, response: object, run: AgentRun) -> None:
        self.usages.append(run.usage)
        self._given.append(response)
        self._responses.append((response, run))
        for own in run.parts():
            self.replies.append(reply_of(own.output, last_reply(own.steps), error=own.error))

    def add_usage(self, usage: object) -> None:
        self.usages.append(read_usage(usage))
        self._given.append(usage)
        self._bare_usages.append(self.usages[-1])

    def without_recorded(self, run: ContainerRun) -> ContainerRun:
        """The run with only the responses, and their tokens, that were not recorded."""
        run = copy(run)
        run.responses = [pair for pair in run.responses if not self._has(pair[0])]
        run.usage = total_usage(part.usage for part in run.parts())
        return run

    def total(
        self, returned: Usage | None, responses: list[object], *, has_further_turns: bool
    ) -> Usage | None:
        """All tokens, given those of the returned run and the responses that it was read from.

        The returned tokens are added to the recorded ones, unless they are among them already.
        `has_further_turns` says that the run has model turns which were not recorded.
        """
        recorded = total_usage(self.usages)
        if responses and all(map(self._has, responses)):
            return recorded
        if not has_further_turns and not any(map(self._is_another_call, responses)):
            if not any(self.usages):
                return returned
            # The run may report the total of what was recorded, or be the last recorded response.
            if returned in (None, recorded, self.usages[-1]):
                return recorded
        return total_usage([recorded, returned])

    def one_by_one(self, returned: AgentRun, result: object) -> list[Call]:
        """The single calls that were recorded or returned. An agent's result is not one."""
        calls = [Call(None, usage, None) for usage in self._bare_usages]
        for response, run in self._responses:
            calls += _single_calls(response, run)
        recorded = calls.copy()
        for call in _single_calls(result, returned):
            if not any(_may_be_same(call, one) for one in recorded):
                calls.append(call)
        return calls

    def _has(self, response: object) -> bool:
        """Whether this very response, or its own usage object, was recorded."""
        if isinstance(response, AgentRun) or not self._given:
            return False
        usage = _usage_object(response)
        return any(one is response or one is usage for one in self._given)

    def _is_another_call(self, response: object) -> bool:
        """Equal counts are usually one call seen twice, but samples of one prompt have them too."""
        if not self._given:
            return False
        recorded_ids = [response_id(one) for one in self._given]
        if any(recorded_ids) and (own_id := response_id(response)):
            return own_id not in recorded_ids
        # An SDK makes an object for each call, so another object of the same class is another call.
        own = _usage_object(response)
        is_alike = any(type(_usage_object(one)) is type(own) for one in self._given)
        return is_alike and hasattr(own, "model_dump")


def _single_calls(result: object, run: AgentRun) -> list[Call]:
    if run.declared is not None and run.declared.usage is not None:
        return []  # The user has put a count of their own in the place of the response's.
    responses = run.responses if isinstance(run, ContainerRun) else [(result, run)]
    # LangChain may give a message an id of its own making, which no span has.
    return [
        Call(None if own.framework else response_id(response), own.usage, last_reply(own.steps))
        for response, own in responses
        if own.is_response
    ]


def _may_be_same(one: Call, other: Call) -> bool:
    return one.id == other.id if one.id and other.id else one.usage == other.usage


def _usage_object(response: object) -> object:
    """The SDK's own object for a response's tokens. Ollama's response holds the counts itself."""
    found = (field(response, name) for name in ("usage", "usage_metadata"))
    return next((usage for usage in found if usage is not None), response)
