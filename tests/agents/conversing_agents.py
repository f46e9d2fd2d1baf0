"""One agent in each form. Its tool writes to the trial's environment, a `Log`."""

import json

import sdk_agents
from agents import RunContextWrapper
from langchain.tools import ToolRuntime
from langgraph.checkpoint.memory import InMemorySaver
from mock_llm import lookup
from pydantic_ai import RunContext

from pytest_evals import record_step

TOOLS = [{"type": "function", "function": {"name": "lookup", "parameters": sdk_agents.SCHEMA}}]
client = sdk_agents.openai_client()


class Log:
    def __init__(self):
        self.keys = []


def noted(env, key):
    env.keys.append(key)
    return lookup(key)


def pydantic_ai():
    def lookup(context: RunContext[Log], key: int) -> str:
        return noted(context.deps, key)

    return sdk_agents.pydantic_ai("pydantic_ai", [lookup], deps_type=Log)


def openai_agents():
    def lookup(context: RunContextWrapper[Log], key: int) -> str:
        return noted(context.context, key)

    return sdk_agents.openai_agents("openai_agents", [lookup])


def langgraph(model, **options):
    def lookup(key: int, runtime: ToolRuntime[Log]) -> str:
        """Look up a key."""
        return noted(runtime.context, key)

    return sdk_agents.langgraph(model, [lookup], context_schema=Log, **options)


async def loop(model, messages, env):
    while True:
        reply = await client.chat.completions.create(model=model, messages=messages, tools=TOOLS)
        record_step(reply)
        messages.append(message := reply.choices[0].message)
        if not message.tool_calls:
            return messages
        for call in message.tool_calls:
            result = noted(env, **json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def function(messages, env):
    return await loop("function", messages, env)


class Agent:
    def __init__(self, env):
        self.env, self.messages = env, []

    async def run(self, message):
        self.messages.append({"role": "user", "content": message})
        return await loop("a_class", self.messages, self.env)


TARGETS = {
    "pydantic_ai": pydantic_ai(),
    "openai_agents": openai_agents(),
    "langgraph": langgraph("langgraph"),
    "checkpointer": langgraph("checkpointer", checkpointer=InMemorySaver()),
    "a_class": Agent,
    "function": function,
}
