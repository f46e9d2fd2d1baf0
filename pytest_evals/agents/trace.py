"""Build a trace from an SDK's conversation."""

from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.steps import decoded, tool_names
from pytest_evals.store.records import Step, Usage


class Trace:
    """Collects a conversation in order, joining each tool's result to its call."""

    def __init__(self, framework: str | None = None) -> None:
        self._framework = framework
        self.steps: list[Step] = []
        # The text of the latest model turn: an earlier turn's is not the answer.
        self.answer = ""
        # The calls that have no result yet, by id.
        self._waiting: dict[str, list[Step]] = {}

    def model(self, text: str, answer: str | None = None) -> None:
        """Add a turn. `answer` is given where only a part of the text is the answer."""
        self.answer = text if answer is None else answer
        self.steps.append({"type": "model", "content": text})

    def call(self, call_id: object, name: str, arguments: object) -> None:
        step: Step = {"type": "tool", "name": name}
        if arguments is not None:
            step["arguments"] = decoded({} if arguments == "" else arguments)
        self.steps.append(step)
        # Some servers give every call the same id, or none.
        self._waiting.setdefault(str(call_id), []).append(step)

    def waiting(self, call_id: object) -> list[Step]:
        """The calls with this id that have no result yet."""
        return self._waiting.get(str(call_id), [])

    def result(self, call_id: object, content: object, *, failed: bool = False) -> None:
        if waiting := self.waiting(call_id):
            waiting.pop(0)["error" if failed else "result"] = content

    def number_steps(self, since: int, turn: int, turns: int) -> None:
        """Mark the steps from the index `since` on with their turn, unless it is the last one."""
        if turns > 1 and turn < turns:
            for step in self.steps[since:]:
                step["turn"] = turn

    @property
    def tools_used(self) -> list[str]:
        return tool_names(self.steps)

    def run(self, output: object, usage: Usage | None = None, error: str | None = None) -> AgentRun:
        """The run of a whole conversation, whose tools are therefore known."""
        run = AgentRun.exactly(output, self.tools_used, self.steps.copy(), usage, error)
        run.framework = self._framework
        return run
