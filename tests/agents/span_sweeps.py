"""Run agents under real instrumentations, and print each sweep's cases as JSON.

It is a program of its own, because instrumenting changes the SDKs for the whole process.
"""

import json
import os
import sys
from contextlib import ExitStack

import msgspec
import sdk_agents
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from mock_llm import lookup
from openinference.instrumentation import langchain as openinference_langchain
from openinference.instrumentation import openai as openinference_openai
from opentelemetry.instrumentation.genai import langchain as official_langchain
from opentelemetry.instrumentation.genai import openai as official_openai
from pydantic import BaseModel
from pydantic_ai import Agent

from pytest_evals import Eval, record_step

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
INSTRUMENTORS = {
    "official": official_openai.OpenAIInstrumentor,
    "official-lc": official_langchain.LangChainInstrumentor,
    "oi": openinference_openai.OpenAIInstrumentor,
    "oi-lc": openinference_langchain.LangChainInstrumentor,
}


def plain_loop(model, history=(), returns=lambda reply, _: reply.choices[0].message.content):
    """A hand-written loop that records nothing."""
    client = sdk_agents.openai_client()
    tools = [{"type": "function", "function": {"name": "lookup", "parameters": sdk_agents.SCHEMA}}]

    async def ask(question):
        messages = [*history, {"role": "user", "content": question}]
        while True:
            reply = await client.chat.completions.create(
                model=model, messages=messages, tools=tools
            )
            messages.append(message := reply.choices[0].message)
            if not message.tool_calls:
                return returns(reply, messages)
            for call in message.tool_calls:
                result = lookup(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    return ask


def history(turns):
    return [{"role": role, "content": "Hello."} for role in ("user", "assistant") * turns]


def pydantic_text(model, **options):
    agent = sdk_agents.pydantic_ai(model, **options)

    async def ask(question):
        return (await agent.run(question)).output

    return ask


def langgraph_text(model, earlier=(), returns=lambda state: state["messages"][-1].content):
    graph = sdk_agents.langgraph(model)

    async def ask(question):
        return returns(await graph.ainvoke({"messages": [*earlier, ("user", question)]}))

    return ask


def streaming(model):
    client = sdk_agents.openai_client()

    def ask(question):
        messages, options = [{"role": "user", "content": question}], {"include_usage": True}
        return client.chat.completions.create(
            model=model, messages=messages, stream=True, stream_options=options
        )

    return ask


class Key(BaseModel):
    key: int


def delegating(model):
    inner = sdk_agents.pydantic_ai(model, tools=())

    async def lookup(key: int) -> str:
        return (await inner.run(f"case {key}")).output

    return sdk_agents.pydantic_ai(model, tools=[lookup])


class Shelf(BaseRetriever):
    size: int = 3

    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(f"Page {n} on {query}", id=f"page-{n}") for n in range(self.size)]


class BestTwo(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return Shelf().invoke(query, {"callbacks": run_manager.get_child()})[:0:-1]


def retrieving(_):
    def ask(question):
        pages = BestTwo().invoke(question)
        return pages[0].page_content

    return ask


def recording_retrieval(_):
    def ask(question):
        pages = BestTwo().invoke(question)
        record_step(type="retrieval", documents=[{"id": page.id} for page in pages])
        return pages[0].page_content

    return ask


TARGETS = sdk_agents.BUILDERS | {
    "loop_text": plain_loop,
    "loop_response": lambda model: plain_loop(model, returns=lambda reply, _: reply),
    "loop_messages": lambda model: plain_loop(model, history(2), lambda _, messages: messages),
    "long_loop": lambda model: plain_loop(model, history(40)),
    "pydantic_text": pydantic_text,
    "structured": lambda model: pydantic_text(model, tools=(), output_type=Key),
    "streaming": streaming,
    "delegating": delegating,
    "langgraph_text": langgraph_text,
    "long_graph": lambda model: langgraph_text(model, history(40)),
    "long_graph_state": lambda model: langgraph_text(model, history(40), lambda state: state),
    "retrieving": retrieving,
    "retrieving_many": lambda _: lambda question: len(Shelf(size=100).invoke(question)),
    "recording_retrieval": recording_retrieval,
}
# A client that is collected closes sockets whose numbers another client may have by then.
BUILT = []


def sweep(name, size):
    """`name` is a target's, and then those of the instrumentations to run it under."""
    target_name, *settings = name.split()
    os.environ[CONTENT] = "no_content" if "no-content" in settings else "span_only"
    Agent.instrument_all("pydantic" in settings)
    BUILT.append(TARGETS[target_name](name))

    class Sweep(Eval):
        class Meta:
            dataset = [{"input": f"case {number} crowd={size}"} for number in range(size)]
            target = BUILT[-1]
            scorers = {"any": lambda output: True}
            concurrency = size
            timeout = 60
            opentelemetry = True

    with ExitStack() as stack:
        for setting in filter(INSTRUMENTORS.__contains__, settings):
            instrumentor = INSTRUMENTORS[setting]()
            instrumentor.instrument()
            stack.callback(instrumentor.uninstrument)
        return msgspec.to_builtins(list(Sweep.evaluate().cases))


if __name__ == "__main__":
    # A provider with the usual limit of 128 attributes. Other tests run without any.
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider

    trace.set_tracer_provider(TracerProvider())
    sizes = json.loads(sys.argv[1])
    print(json.dumps({name: sweep(name, size) for name, size in sizes.items()}))
