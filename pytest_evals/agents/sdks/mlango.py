"""mlango agents and their results. Its models need nothing: they have `load` and `predict`."""

from functools import partial
from typing import Any

from pytest_evals.agents.chat import Chat
from pytest_evals.agents.observers import watching
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.sdks.conversation import follow
from pytest_evals.agents.sdks.stops import stop_error
from pytest_evals.agents.shapes import has, packages, tag
from pytest_evals.agents.target import Target, labelled
from pytest_evals.agents.trace import Trace
from pytest_evals.agents.usage import read_usage, total_usage
from pytest_evals.store.records import Usage


def target(agent: Any) -> Target | None:
    if "mlango" not in packages(agent) or not has(agent, "run", "get_tools"):
        return None
    cls = agent if isinstance(agent, type) else type(agent)

    name = labelled(cls.__name__, _model_name(cls))
    new_chat = partial(_AgentChat, agent)
    return Target(lambda input: new_chat(None).send(input), False, name, new_chat=new_chat)


class _AgentChat(Chat):
    """Runs an agent on its own earlier messages. mlango has no place for an environment."""

    def __init__(self, agent: Any, env: object) -> None:
        self._agent = agent
        self._options: dict[str, object] = {}

    def send(self, text: str) -> object:
        if isinstance(self._agent, type):
            self._agent = self._agent()
        if getattr(self._agent.run, "__module__", None) != "mlango.agents.agent":
            return self._agent.run(text, **self._options)
        # The same loop as run(), and it shows the steps before a failure.
        events: list[Any] = []
        with watching(lambda: _so_far(events)):
            for event in self._agent.stream(text, **self._options):
                events.append(event)
        return events[-1].result

    def keep(self, result: Any, reply: str) -> None:
        # An overridden run() that returns anything else has to keep its own history.
        if has(result, "messages", "tool_results"):
            self._options["history"] = result.messages


def _model_name(cls: Any) -> object:
    try:
        return cls.get_model()
    except Exception:  # The default model is in the settings, which a fixture may yet configure.
        return None


def read(result: Any) -> AgentRun | None:
    if not has(result, "output", "tools_used", "tool_results", "messages"):
        return None
    # Memory of earlier runs comes before this one's question.
    questions = [at for at, message in enumerate(result.messages) if _is_question(message)]
    trace = follow(result.messages[max(questions, default=0) :])
    if (usage := read_usage(result.usage)) is not None:
        usage += Usage(result.usage.cache_read_tokens + result.usage.cache_write_tokens, 0)
    reason = tag(result, "stop_reason")
    error = stop_error(reason, result.output) if isinstance(result.output, str) else None
    # mlango reports every refusal as an error, but one that has text is an answer.
    if result.error and reason != "refusal":
        error = result.error
    return trace.run(result.output, usage, error)


def _is_question(message: dict[str, object]) -> bool:
    return message["role"] == "user" and isinstance(message["content"], str)


def _so_far(events: list[Any]) -> AgentRun:
    trace, turns, text = Trace(), [], ""
    for event in events:
        match type(event).__name__:
            case "TextChunk":
                text += event.text
            case "StepFinished":
                trace.model(text)
                turns.append(event)
                text = ""
            case "ToolCalled":
                trace.call(event.tool_call_id, event.name, event.arguments)
            case "ToolFinished":
                trace.result(event.tool_call_id, event.content, failed=event.is_error)
    return trace.run(None, total_usage(turns))
