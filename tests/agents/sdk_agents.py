"""The same one-tool agent in each SDK. Their own retries are off, so ours can be counted."""

import json
import os
import tempfile
from functools import cache

from mock_llm import lookup

from pytest_evals import record_step

SCHEMA = {"type": "object", "properties": {"key": {"type": "integer"}}, "required": ["key"]}


def openai_client():
    from openai import AsyncOpenAI

    return AsyncOpenAI(max_retries=0)


def pydantic_ai(model, tools=(lookup,), **options):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(openai_client=openai_client())
    return Agent(OpenAIChatModel(model, provider=provider), tools=tools, **options)


def openai_agents(model, tools=(lookup,), **options):
    from agents import Agent, OpenAIResponsesModel, function_tool

    served = OpenAIResponsesModel(model, openai_client())
    return Agent(name="finder", model=served, tools=list(map(function_tool, tools)), **options)


def chat_model(model):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=model, max_retries=0, base_url=os.environ["OPENAI_BASE_URL"])


def langgraph(model, tools=(lookup,), **options):
    from langchain.agents import create_agent

    return create_agent(chat_model(model), tools=list(tools), **options)


def langchain(model, tools=(lookup,)):
    """A chain that ends in a string, and so returns neither its tool calls nor its tokens."""
    from langchain_core.messages import HumanMessage
    from langchain_core.output_parsers import StrOutputParser
    from langchain_core.runnables import RunnableLambda
    from langchain_core.tools import tool

    chat = chat_model(model)
    if not tools:
        return chat
    find = tool(tools[0])
    choose = chat.bind_tools([find])

    async def look(question):
        reply = await choose.ainvoke(question)
        return [HumanMessage(question), reply, await find.ainvoke(reply.tool_calls[0])]

    return RunnableLambda(look) | chat | StrOutputParser()


@cache
def configure_mlango():
    from mlango.conf import settings

    folder = tempfile.TemporaryDirectory()
    settings.configure(BASE_DIR=folder.name, TRACING=False)
    return folder


def mlango(model, tools=(lookup,)):
    configure_mlango()
    from mlango.agents import Agent
    from mlango.agents.providers.base import clear_provider_cache, get_provider

    clear_provider_cache()
    get_provider("anthropic").options["max_retries"] = 0
    meta = type("Meta", (), {"model": model, "tools": list(tools)})
    name = "".join(filter(str.isalnum, model.title()))
    return type(Agent)(name, (Agent,), {"Meta": meta, "__module__": __name__})


def openai_chat(model, tools=(lookup,)):
    """A hand-written loop that returns its messages."""
    client = openai_client()
    offered = [{"type": "function", "function": {"name": "lookup", "parameters": SCHEMA}}]
    options = {"model": model} | ({"tools": offered} if tools else {})

    async def ask(question):
        messages = [{"role": "user", "content": question}]
        while True:
            completion = await client.chat.completions.create(messages=messages, **options)
            if not tools:
                return completion
            record_step(completion)
            messages.append(message := completion.choices[0].message)
            if not message.tool_calls:
                return messages
            for call in message.tool_calls:
                result = tools[0](**json.loads(call.function.arguments))
                record_step("lookup", arguments=call.function.arguments, result=result)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    return ask


def openai_responses(model, tools=(lookup,)):
    """A hand-written loop that records every response, and returns the last one too."""
    client = openai_client()
    offered = [{"type": "function", "name": "lookup", "parameters": SCHEMA}] if tools else []

    async def ask(question):
        items = [{"role": "user", "content": question}]
        while True:
            response = await client.responses.create(model=model, input=items, tools=offered)
            record_step(response)
            call = response.output[0]
            if call.type != "function_call":
                return response
            result = tools[0](**json.loads(call.arguments))
            record_step(call.name, result=result)
            items += [
                call,
                {"type": "function_call_output", "call_id": call.call_id, "output": result},
            ]

    return ask


def anthropic(model, tools=(lookup,)):
    """A sync hand-written loop that records all but the message it returns."""
    from anthropic import Anthropic

    client = Anthropic(max_retries=0)
    offered = [{"name": "lookup", "input_schema": SCHEMA}] if tools else []

    def ask(question):
        messages = [{"role": "user", "content": question}]
        while True:
            reply = client.messages.create(
                model=model, max_tokens=99, messages=messages, tools=offered
            )
            if reply.stop_reason != "tool_use":
                return reply
            record_step(reply)
            call = reply.content[-1]
            result = tools[0](**call.input)
            record_step(call.name, arguments=call.input, result=result)
            returned = {"type": "tool_result", "tool_use_id": call.id, "content": result}
            messages.append({"role": "assistant", "content": reply.content})
            messages.append({"role": "user", "content": [returned]})

    return ask


BUILDERS = {
    build.__name__: build
    for build in (
        pydantic_ai,
        openai_agents,
        langgraph,
        langchain,
        mlango,
        openai_chat,
        openai_responses,
        anthropic,
    )
}
