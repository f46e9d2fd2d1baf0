"""The model calls that a user recorded, and whether a returned result is one of them."""

from copy import copy

from pytest_evals.agents.replies import Reply, reply_of
from pytest_evals.agents.run import AgentRun, ContainerRun
from pytest_evals.agents.shapes import field, response_id
from pytest_evals.agents.steps import last_reply
from pytest_evals.agents.usage import read_usage, total_usage
from pytest_evals.store.records import Usage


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

    def add_response(self, response: object, run: AgentRun) -> None:
        self.usages.append(run.usage)
        self._given.append(response)
        for own in run.parts():
            self.replies.append(reply_of(own.output, last_reply(own.steps), error=own.error))

    def add_usage(self, usage: object) -> None:
        self.usages.append(read_usage(usage))
        self._given.append(usage)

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


def _usage_object(response: object) -> object:
    """The SDK's own object for a response's tokens. Ollama's response holds the counts itself."""
    found = (field(response, name) for name in ("usage", "usage_metadata"))
    return next((usage for usage in found if usage is not None), response)
