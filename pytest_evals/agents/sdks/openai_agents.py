"""openai-agents agents and their results."""

from functools import partial
from typing import Any

from pytest_evals.agents.chat import Chat, assistant_message, user_message
from pytest_evals.agents.observers import Observer, observer_of_target
from pytest_evals.agents.replies import Reply
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.sdks.blocks import add_turn, blocks_of, text_of
from pytest_evals.agents.shapes import field, has, packages, tag
from pytest_evals.agents.steps import last_reply, tool_names
from pytest_evals.agents.target import Target, labelled, require_prompt
from pytest_evals.agents.trace import Trace
from pytest_evals.agents.usage import read_usage, total_usage
from pytest_evals.store.records import Step

FRAMEWORK = "openai-agents"
# The SDK swallows a tool's exception and tells the model this.
_TOOL_FAILED = "An error occurred while running the tool"


class AgentsObserver(Observer):
    """Keeps a case's runs. One inside another adds its tokens and tool calls, but no turns.

    The hooks in `openai_agents_hooks` fill in the attributes.
    """

    framework = FRAMEWORK

    def __init__(self) -> None:
        self.steps: list[Step] = []
        # The tokens of each model call.
        self.usages: list[object] = []
        # The running total of each outermost run, by identity.
        self.totals: dict[int, object] = {}
        self.seen_replies: list[Reply] = []

    def so_far(self) -> AgentRun:
        usage, own_total = total_usage(self.usages), total_usage(self.totals.values())
        # The SDK's total also has calls that no hook reports, such as those that compact a session.
        if usage and own_total and own_total.input_tokens > usage.input_tokens:
            usage = own_total
        return AgentRun.exactly(None, tool_names(self.steps), self.steps.copy(), usage)

    def replies(self) -> list[Reply]:
        return self.seen_replies.copy()


def target(agent: Any) -> Target | None:
    if isinstance(agent, type) or has(agent, "run"):
        return None
    if not has(agent, "handoffs", "instructions", "tools"):
        return None

    def call(input: object, env: object = None) -> object:
        return _AgentChat(agent, env).send(input)

    model = tag(agent, "model") or tag(field(agent, "model"), "model")
    name = labelled("openai-agents agent", field(agent, "name"), model)
    return Target(call, True, name, call, partial(_AgentChat, agent))


class _AgentChat(Chat):
    """Runs an agent on its own earlier items, with the environment as its `context`.

    After a handoff, the agent that took over gets the next message.
    """

    says_its_model_steps = True

    def __init__(self, agent: Any, env: object) -> None:
        self._agent = agent
        self._env = env
        self._history: list[Any] = []
        self._text: Any = None

    async def send(self, text: Any) -> object:
        from agents import AgentsException, Runner

        require_prompt(text)
        self._text = text
        input: Any = [*self._history, user_message(text)] if self._history else text
        observer = observer_of_target(AgentsObserver)
        try:
            return await Runner.run(self._agent, input, context=self._env)
        except AgentsException as error:
            # The SDK raises a refusal. That of a guardrail's agent is not this agent's answer.
            seen, refusal = observer.so_far(), tag(error, "refusal")
            if not refusal or refusal != last_reply(seen.steps):
                raise
            run = AgentRun(refusal, steps=seen.steps, usage=seen.usage)
            run.framework = FRAMEWORK
            return run

    def keep(self, result: Any, reply: str) -> None:
        if isinstance(result, AgentRun):
            self._history += [user_message(self._text), assistant_message(reply)]
        else:
            self._agent, self._history = result.last_agent, result.to_input_list()


def is_own(value: object) -> bool:
    """The SDK's package is named `agents`, as many users' are, so `MODULES` cannot name it."""
    shapes = (("final_output", "raw_responses"), ("raw_item",), ("output", "to_input_items"))
    return "agents" in packages(value) and any(has(value, *names) for names in shapes)


def read(result: Any) -> AgentRun | None:
    if not has(result, "final_output", "new_items", "raw_responses"):
        return None
    trace, output = Trace(FRAMEWORK), result.final_output
    error: str | None = None
    for response in result.raw_responses:
        error = add_turn(trace, response.output)
    for item in result.new_items:
        if item.type in ("tool_call_output_item", "handoff_output_item"):
            returned = getattr(item, "output", field(item.raw_item, "output"))
            add_output(trace, field(item.raw_item, "call_id"), returned)
    if field(result, "interruptions"):
        error = "The agent stopped to wait for the approval of a tool."
    elif field(result, "is_complete") is False:
        error = "The streamed run has not finished: read stream_events() to its end first."
    elif result.raw_responses and _is_commentary(output, result.raw_responses[-1]):
        output = trace.answer
    return trace.run(output, read_usage(result.context_wrapper.usage), error)


def add_output(trace: Trace, call_id: object, output: object) -> None:
    failed = isinstance(output, str) and output.startswith(_TOOL_FAILED)
    trace.result(call_id, output, failed=failed)


def _is_commentary(output: object, response: Any) -> bool:
    """The SDK takes the last message for the answer, whatever its phase."""
    remarks = (block for block in blocks_of(response.output) if tag(block, "phase") == "commentary")
    return isinstance(output, str) and output in map(text_of, remarks)
