"""What a framework's result leaves out: cut-offs, giving up, sub-agents and guardrails."""

import json
import os
import subprocess
import sys
from typing import TypedDict

import pytest
import replies as r
import sdk_agents
from agent_projects import run_evals
from mock_llm import lookup
from pydantic import BaseModel
from replies import chat, chat_call, evaluated, responses, said, untimed

from pytest_evals import AgentRun, Usage, correctness, record_step
from pytest_evals.agents.results import UnreadableResult, read_result

pytestmark = pytest.mark.xdist_group("sdk-edges")

INCOMPLETE = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
STATE = {"messages": r.QUESTION}


class Key(BaseModel):
    key: int


@pytest.fixture(scope="module")
def clients():
    with r.served_clients() as clients:
        yield clients


@pytest.fixture(autouse=True)
def script(clients, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clients.script()
    return clients.script


def model(**options):
    """A chat model with a client of its own, since each eval has an event loop of its own."""
    from langchain_openai import ChatOpenAI
    from openai import DefaultAsyncHttpxClient

    options |= {"base_url": os.environ["OPENAI_BASE_URL"], "max_retries": 0}
    return ChatOpenAI(model="m", http_async_client=DefaultAsyncHttpxClient(), **options)


def as_text(runnable):
    from langchain_core.output_parsers import StrOutputParser

    return runnable | StrOutputParser()


def graph(tools=(), chat_model=None, **options):
    from langchain.agents import create_agent

    return create_agent(chat_model or model(), tools=list(tools), **options)


def called(runnable):
    """A function of the user's that returns what the runnable does."""
    return lambda question: runnable.invoke(STATE)


def agents_on_chat():
    from agents import Agent, OpenAIChatCompletionsModel

    return Agent(name="a", model=OpenAIChatCompletionsModel("m", sdk_agents.openai_client()))


def run_by_hand(agent, **options):
    from agents import Runner

    async def ask(question):
        return await Runner.run(agent, question, **options)

    return ask


def pydantic_ai_on_responses():
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(openai_client=sdk_agents.openai_client())
    return Agent(OpenAIResponsesModel("m", provider=provider))


ON_CHAT = {
    "chat model": model,
    "chain": lambda: as_text(model()),
    "graph": graph,
    "graph in a function": lambda: called(graph()),
    "pydantic-ai": lambda: sdk_agents.pydantic_ai("m", ()),
    "openai-agents": agents_on_chat,
}
ON_RESPONSES = {
    "chat model": lambda: model(use_responses_api=True),
    "standard blocks": lambda: model(use_responses_api=True, output_version="v1"),
    "chain": lambda: as_text(model(use_responses_api=True)),
    "graph": lambda: graph((), model(use_responses_api=True)),
    "pydantic-ai": pydantic_ai_on_responses,
    "openai-agents": lambda: sdk_agents.openai_agents("m", ()),
}
on_chat = pytest.mark.parametrize("build", ON_CHAT.values(), ids=ON_CHAT)
on_responses = pytest.mark.parametrize("build", ON_RESPONSES.values(), ids=ON_RESPONSES)


@on_chat
@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_a_part_of_a_chat_reply_is_errored(script, build, reason):
    script(chat("Ber", reason))
    case = evaluated(build())
    assert (case.status, case.output, case.usage) == ("errored", "Ber", Usage(50, 5))
    assert f"({reason})" in case.error


@on_chat
@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_a_chat_reply_stopped_before_any_text_is_errored(script, build, reason):
    script(chat(None, reason))
    case = evaluated(build())
    assert (case.status, reason in case.error) == ("errored", True)


@on_responses
def test_an_incomplete_response_is_errored(script, build):
    script(responses(said("Ber", status="incomplete"), **INCOMPLETE))
    case = evaluated(build())
    assert (case.status, "max_output_tokens" in case.error) == ("errored", True)


# pydantic-ai never asks a server to wait for approval.
@pytest.mark.parametrize("name", [name for name in ON_RESPONSES if name != "pydantic-ai"])
def test_a_response_that_waits_for_approval_is_errored(script, name):
    from agents import HostedMCPTool

    target = ON_RESPONSES[name]()
    if name == "openai-agents":
        target.tools.append(HostedMCPTool({"type": "mcp", "server_label": "atlas"}))
    script(responses(r.MCP_APPROVAL))
    assert "approval" in evaluated(target).error


@on_chat
def test_a_chat_refusal_with_text_is_an_answer(script, build):
    script(chat(None, refusal="I cannot."))
    case = evaluated(build())
    assert (case.status, case.output, case.usage) == ("passed", "I cannot.", Usage(50, 5))


@on_responses
@pytest.mark.parametrize(
    "items",
    [
        [r.refused("Bergen")],
        [said("Oslo?", phase="commentary", id="1"), said("Bergen", phase="final_answer")],
        [said("Bergen", phase="final_answer"), said("Oslo?", phase="commentary", id="1")],
    ],
)
def test_the_final_answer_of_a_response(script, build, items):
    script(responses(*items))
    case = evaluated(build())
    assert (case.status, case.output) == ("passed", "Bergen")


@on_responses
def test_a_hosted_tool_is_a_call(script, build):
    script(responses(said("I will search.", id="1"), r.SEARCH, said("Bergen")))
    case = evaluated(build())
    assert (case.output, case.tools_used) == ("Bergen", ["web_search"])


@pytest.mark.parametrize("version", ["v0", "responses/v1", "v1"])
def test_an_mcp_call_in_each_of_langchains_formats(script, version):
    script(responses(r.MCP_LISTING, r.MCP_CALL, said("Bergen")))
    case = evaluated(graph((), model(use_responses_api=True, output_version=version)))
    call = {"type": "tool", "name": "find", "arguments": {"key": 3}, "result": "Bergen"}
    assert untimed(case.trace) == [{"type": "model", "content": "Bergen"}, call]


def test_mlango_at_a_token_limit_and_refusing(script):
    agent = sdk_agents.mlango("stops", ())
    script(r.claude("Ber", reason="max_tokens"), r.claude("No.", reason="refusal"))
    assert "max_tokens" in evaluated(agent).error
    assert evaluated(agent).status == "passed"


def test_openai_agents_run_by_a_function_tells_of_a_cut_off(script):
    script(chat("Ber", "length"))
    assert "(length)" in evaluated(run_by_hand(agents_on_chat())).error


@pytest.mark.parametrize(
    "metadata",
    [
        {"finish_reason": "MAX_TOKENS"},
        {"stop_reason": "pause_turn"},
        {"stopReason": "guardrail_intervened"},
        {"done_reason": "length"},
        {"prompt_feedback": {"block_reason": "SAFETY"}},
    ],
)
def test_a_langchain_message_of_any_provider_and_in_any_form(metadata):
    from langchain_core.load import dumpd
    from langchain_core.messages import AIMessage, message_to_dict

    message = AIMessage("Ber", response_metadata=metadata)
    dump = message.model_dump()
    for form in (message, dump, message_to_dict(message), dumpd(message), {"messages": [dump]}):
        run = read_result(form)
        assert (run.was_cut_off, run.output) == (True, "Ber")


def test_the_chunks_of_a_stream_are_not_a_conversation():
    from langchain_core.messages import AIMessageChunk

    with pytest.raises(UnreadableResult, match="join"):
        read_result([AIMessageChunk("Ber"), AIMessageChunk("gen")])


def test_only_the_turns_that_made_the_answer_must_be_whole(script):
    from langchain_core.runnables import RunnablePassthrough

    script(chat("geo", "length"), chat("Bergen"))
    assert evaluated(as_text(as_text(model()) | model())).status == "passed"
    script(chat("Ber", "length"), chat("Norway"))
    land = RunnablePassthrough.assign(land=as_text((lambda row: row["city"]) | model()))
    assert evaluated({"city": as_text(model())} | land).status == "errored"


async def result_of(sdk, question, tools=()):
    if sdk == "langgraph":
        return await graph(tools).ainvoke({"messages": [("user", question)]})
    if sdk == "pydantic_ai":
        return await sdk_agents.pydantic_ai("m", tools).run(question)
    return await run_by_hand(agent_of(sdk, tools))(question)


def agent_of(sdk, tools):
    from agents import function_tool

    if sdk == "openai_agents":
        return agents_on_chat().clone(tools=list(map(function_tool, tools)))
    return graph(tools) if sdk == "langgraph" else sdk_agents.pydantic_ai("m", tools)


FRAMEWORKS = ["langgraph", "pydantic_ai", "openai_agents"]


@pytest.mark.parametrize("sdk", FRAMEWORKS)
@pytest.mark.parametrize(("reason", "status"), [("length", "errored"), ("stop", "passed")])
def test_a_changed_answer_needs_every_seen_reply_whole(script, sdk, reason, status):
    async def ask(question):
        answer = read_result(await result_of(sdk, question)).output
        await result_of(sdk, "Is that polite?")
        return answer.upper()

    script(chat("Ber", reason), chat("Yes"))
    assert evaluated(ask).status == status


def test_a_judge_that_is_cut_off_inside_a_function_is_unreadable(script):
    chain = as_text(model())
    script(chat("Score: 1", "length"), chat("Score: 1"))
    judge = correctness(lambda prompt: chain.invoke(prompt))
    assert [judge("a", "a", input="?").unreadable for _ in range(2)] == [True, False]


@pytest.mark.parametrize("outer", FRAMEWORKS)
@pytest.mark.parametrize("inner", FRAMEWORKS)
def test_a_sub_agent_of_any_framework_counts_in_order(script, outer, inner):
    async def ask() -> str:
        """Ask the finder."""
        return read_result(await result_of(inner, "3", [lookup])).output

    def send() -> str:
        """Send the answer."""
        return "sent"

    async def wrapped(question):
        return AgentRun(await result_of(outer, question, [ask, send]))

    for target in (agent_of(outer, [ask, send]), wrapped):
        calls = chat_call("ask"), chat_call("lookup", key=3), chat("Found"), chat_call("send")
        for number, call in enumerate(calls):
            for one in call["choices"][0]["message"].get("tool_calls") or ():
                one["id"] = f"call{number}"
        last = chat("Bergen")
        script(*(one | {"id": f"reply{at}"} for at, one in enumerate([*calls, last])))
        case = evaluated(target)
        assert (case.output, case.usage) == ("Bergen", Usage(250, 25))
        assert case.tools_used == ["ask", "lookup", "send"]


@pytest.mark.parametrize("sdk", FRAMEWORKS)
@pytest.mark.parametrize("other", [*FRAMEWORKS, "raw"])
def test_the_tokens_of_all_results_in_a_dict_count(script, sdk, other):
    async def ask(question):
        first = await result_of(sdk, question)
        return {"a": first, "b": chat("Oslo") if other == "raw" else await result_of(other, "?")}

    script(chat("Bergen"), chat("Oslo"))
    case = evaluated(ask)
    assert (case.output, case.usage) == ({"a": "Bergen", "b": "Oslo"}, Usage(100, 10))


@pytest.mark.parametrize("hold", [lambda message: message, lambda message: {"answer": message}])
def test_a_returned_message_has_all_tokens_but_cannot_rule_out_tools(script, hold):
    chat_model = model()
    script(chat("Oslo?"), chat("Bergen"))
    case = evaluated(lambda q: hold(chat_model.invoke(as_text(chat_model).invoke(q))))
    assert (case.output, case.tools_used, case.usage) == (hold("Bergen"), None, Usage(100, 10))


def test_what_a_run_declares_beside_a_result_is_final(script):
    script(*[chat_call("lookup", key=3), chat("Bergen")] * 2)
    ask = called(delegating_graph())
    named = evaluated(lambda question: AgentRun(ask(question), tools_used=["mine"]))
    counted = evaluated(lambda question: AgentRun(ask(question), usage=(1, 1)))
    assert (named.tools_used, named.usage) == (["mine"], Usage(100, 10))
    assert (counted.tools_used, counted.usage) == (["lookup"], Usage(1, 1))


IMPORTS_LATE = """
from pytest_evals import Eval

async def ask(question):
    import sdk_agents

    return await sdk_agents.pydantic_ai("m").run(question)

class Late(Eval):
    class Meta:
        dataset = [{"id": name, "input": "case 3"} for name in ("first", "second")]
        target = ask
        scorers = {"any": lambda output, expected: True}
"""


def test_a_case_that_first_imports_its_framework_has_unknown_tools_and_tokens(tmp_path):
    first, second = run_evals(tmp_path, {"test_late.py": IMPORTS_LATE}).cases("Late").values()
    assert (first.get("tools_used"), first.get("usage")) == (None, None)
    assert "`import pydantic_ai` at the top" in first["trace"][-1]["content"]
    assert second["tools_used"] == ["lookup"]


def test_json_that_was_cut_off_is_errored_though_it_parses(script):
    from langchain_core.output_parsers import JsonOutputParser

    script(chat('{"city": "Ber', "length"))
    assert evaluated(model() | JsonOutputParser()).status == "errored"


@pytest.mark.filterwarnings("ignore:create_react_agent")
@pytest.mark.parametrize("wrap", [lambda agent: agent, called])
def test_langchain_giving_up_is_errored(script, wrap):
    from langchain.agents import middleware
    from langgraph.prebuilt import create_react_agent

    limits = [
        middleware.ModelCallLimitMiddleware(run_limit=1),
        middleware.ToolCallLimitMiddleware(run_limit=0, exit_behavior="end"),
        middleware.ToolCallLimitMiddleware(tool_name="lookup", run_limit=0, exit_behavior="end"),
        middleware.ModelRetryMiddleware(max_retries=0),
        middleware.ModelRetryMiddleware(max_retries=0, on_failure=lambda error: "Try later."),
    ]
    agents = [graph([lookup], middleware=[limit]) for limit in limits]
    agents.append(create_react_agent(model(), [lookup]).with_config(recursion_limit=2))
    for agent in agents:
        script(chat_call("lookup", key=3), {"choices": None})
        assert "LangChain gave up" in evaluated(wrap(agent)).error


def test_an_agent_executor_that_stops_is_errored():
    stopped = {"input": "Where?", "output": "Agent stopped due to max iterations."}
    assert "gave up" in read_result(stopped).error


def test_a_model_may_use_the_words_of_giving_up(script):
    script(chat("Sorry, need more steps to process this request."))
    assert evaluated(graph()).status == "passed"


def test_a_model_that_fails_over_to_another_has_answered(script):
    script({"choices": None}, chat("Bergen"))
    assert evaluated(as_text(model().with_fallbacks([model()]))).status == "passed"


def test_a_call_that_a_parser_drops_is_traced(script):
    script(chat_call("lookup", key=3))
    case = evaluated(as_text(model().bind_tools([lookup])))
    assert case.trace[1:] == [{"type": "tool", "name": "lookup", "arguments": {"key": 3}}]


def test_structured_output_is_no_tool_however_it_is_returned(script):
    from langchain.agents.structured_output import ToolStrategy

    reworded = graph(response_format=ToolStrategy(Key, tool_message_content="Noted."))
    for target in (
        reworded,
        (lambda question: STATE) | reworded.pick("structured_response"),
        model().with_structured_output(Key, method="function_calling", include_raw=True),
    ):
        script(chat_call("Key", key=3))
        assert evaluated(target).tools_used == []


def test_a_pydantic_ai_tool_may_be_named_like_the_output_tool(script):
    def final_result_of(key: int) -> str:
        return "won"

    script(chat_call("final_result_of", key=3), chat("Bergen"))
    case = evaluated(sdk_agents.pydantic_ai("m", [final_result_of]))
    assert case.tools_used == ["final_result_of"]


def delegating_graph():
    """Its node runs an agent, and keeps only that agent's last message."""
    from langgraph.graph import MessagesState, StateGraph

    agent, outer = graph([lookup]), StateGraph(MessagesState)
    outer.add_node("ask", lambda state: {"messages": agent.invoke(state)["messages"][-1:]})
    return outer.set_entry_point("ask").compile()


@pytest.mark.parametrize("wrap", [lambda agent: agent, called])
def test_a_langgraph_sub_agents_tools_and_tokens_count(script, wrap):
    script(chat_call("lookup", key=3), chat("Bergen"))
    case = evaluated(wrap(delegating_graph()))
    assert (case.output, case.tools_used, case.usage) == ("Bergen", ["lookup"], Usage(100, 10))


def test_a_state_shows_that_no_tool_was_called_only_if_its_run_was_seen(script):
    script(chat("Bergen"), chat("Bergen"))
    assert evaluated(called(graph())).tools_used == []
    assert read_result(graph().invoke(STATE)).tools_used is None


def test_tokens_recorded_beside_a_graph_count_once(script):
    agent, rewriter = graph(), model()

    def ask(question):
        record_step(usage=rewriter.invoke(question).usage_metadata)
        return agent.invoke(STATE)

    script(chat("Where?") | {"usage": {"prompt_tokens": 7, "completion_tokens": 1}}, chat("Bergen"))
    case = evaluated(ask)
    assert (case.usage, case.tools_used) == (Usage(57, 6), [])


def retriever():
    from langchain_core.documents import Document
    from langchain_core.retrievers import BaseRetriever

    class Atlas(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [Document("Oslo is the capital.")]

    return Atlas()


@pytest.mark.parametrize(
    "context",
    [
        retriever,
        lambda: retriever() | (lambda documents: documents[0].page_content),
        lambda: lambda question: "Oslo is the capital.",
    ],
)
def test_a_chains_question_and_context_are_in_the_trace_and_not_the_answer(script, context):
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_core.runnables import RunnableParallel, RunnablePassthrough

    script(chat("<think>Oslo?</think>Bergen"))
    prompt = ChatPromptTemplate.from_template("{context} {question}")
    given = RunnableParallel(context=context(), question=RunnablePassthrough(), size=len)
    case = evaluated(given.assign(answer=as_text(prompt | model())))
    assert case.output == {"size": 6, "answer": "Bergen"}
    assert "Oslo is the capital." in str(case.trace[-1])


@pytest.mark.parametrize("retrieves", [True, False])
def test_a_state_loses_its_input_only_along_with_what_was_retrieved(script, retrieves):
    from langgraph.graph import StateGraph

    def answer(state):
        found = {"context": retriever().invoke("Where?")} if retrieves else {}
        return found | {"answer": model().invoke(state["question"]).text}

    builder = StateGraph(TypedDict("State", {"question": str, "context": list, "answer": str}))
    builder.add_node("reply", answer).set_entry_point("reply")
    script(chat("Bergen"))
    kept = {} if retrieves else {"question": "Where?"}
    assert evaluated(builder.compile(), {"question": "Where?"}).output == kept | {
        "answer": "Bergen"
    }


ORDER = {"quantity": 2, "gift": False, "note": None, "size": "M", "colour": "red"}


def test_fields_that_the_model_wrote_stay_though_they_equal_the_input(script):
    from langchain_core.output_parsers import JsonOutputParser
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_core.runnables import RunnablePassthrough

    prompt = ChatPromptTemplate.from_template("{quantity} {gift} {note} {size} {colour}")
    written = ORDER | {"city": "Oslo"}
    script(*[chat(json.dumps(written))] * 2, chat("two"))
    assert evaluated(prompt | model() | JsonOutputParser(), ORDER).output == written
    # A parser that checks a field against constants returns the constant itself.
    assert evaluated(prompt | model() | (lambda reply: written), ORDER).output == written
    counted = RunnablePassthrough.assign(quantity=prompt | model() | (lambda reply: 2))
    assert evaluated(counted, ORDER).output == {"quantity": 2}


def test_a_document_that_the_model_quotes_stays(script):
    from langchain_core.output_parsers import JsonOutputParser

    written = {"quote": "Oslo is the capital.", "city": "Oslo"}
    script(chat(json.dumps(written)))
    chain = retriever() | (lambda found: found[0].page_content) | model() | JsonOutputParser()
    assert evaluated(chain).output == written


def guarded_agent(on_checked=id):
    from agents import GuardrailFunctionOutput, Runner, input_guardrail

    guard = sdk_agents.openai_agents("guard", ())

    @input_guardrail(run_in_parallel=False)
    async def check(context, agent, input):
        on_checked(await Runner.run(guard, input, context=context.context))
        return GuardrailFunctionOutput(None, tripwire_triggered=False)

    return sdk_agents.openai_agents("m", (), input_guardrails=[check])


@pytest.mark.parametrize("wrap", [lambda agent: agent, run_by_hand])
def test_a_guardrail_agents_tokens_count(script, wrap):
    script(responses(said("Safe")), responses(said("Bergen")))
    case = evaluated(wrap(guarded_agent()))
    assert case.usage == Usage(100, 10)
    assert untimed(case.trace) == [{"type": "model", "content": "Bergen"}]


def test_a_guardrail_agents_refusal_is_not_the_answer(script):
    script(responses(r.refused("I cannot.")))
    assert evaluated(guarded_agent()).status == "errored"


@pytest.mark.parametrize("wrap", [lambda agent: agent, run_by_hand])
def test_the_calls_of_an_agent_used_as_a_tool_count(script, wrap):
    finder = sdk_agents.openai_agents("finder").as_tool("ask", "Ask the finder.")
    calls = r.function_call("ask", '{"input": "3"}'), r.function_call("lookup", '{"key": 3}')
    script(*map(responses, (*calls, said("Found"), said("Bergen"))))
    case = evaluated(wrap(sdk_agents.openai_agents("m").clone(tools=[finder])))
    results = [(step["name"], step["result"]) for step in case.trace if step["type"] == "tool"]
    assert (results, case.usage) == ([("ask", "Found"), ("lookup", lookup(3))], Usage(200, 20))


@pytest.mark.parametrize("shares_usage", [True, False])
def test_a_pydantic_ai_delegates_tools_and_tokens_count_once(script, shares_usage):
    from pydantic_ai import RunContext

    finder = sdk_agents.pydantic_ai("finder")

    async def ask(context: RunContext) -> str:
        return (await finder.run("3", usage=context.usage if shares_usage else None)).output

    script(chat_call("ask"), chat_call("lookup", key=3), chat("Found"), chat("Bergen"))
    case = evaluated(sdk_agents.pydantic_ai("m", [ask]))
    assert [step.get("name") for step in case.trace] == [None, "ask", "lookup", None]
    assert (case.output, case.usage) == ("Bergen", Usage(200, 20))


def test_a_sub_agent_that_is_recorded_by_hand_counts_once(script):
    finder = sdk_agents.pydantic_ai("finder")

    async def ask() -> str:
        record_step(result := await finder.run("3"))
        return result.output

    script(chat_call("ask"), chat_call("lookup", key=3), chat("Found"), chat("Bergen"))
    case = evaluated(sdk_agents.pydantic_ai("m", [ask]))
    assert (sorted(case.tools_used), case.usage) == (["ask", "lookup"], Usage(200, 20))


def test_an_openai_agents_guardrail_that_is_recorded_by_hand_counts_once(script):
    check = responses(said("Safe"))
    check["usage"] |= {"input_tokens": 7, "output_tokens": 1}
    script(check, responses(said("Bergen")))
    agent = guarded_agent(lambda result: record_step(usage=result.context_wrapper.usage))
    assert evaluated(agent).usage == Usage(57, 6)


def test_a_streamed_pydantic_ai_run_still_works_inside_a_case():
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    agent = Agent(TestModel(custom_output_text="Bergen"))

    async def ask(question):
        async with agent.run_stream(question) as stream:
            return await stream.get_output()

    assert evaluated(ask).output == "Bergen"
    assert evaluated(lambda question: agent.run_sync(question)).output == "Bergen"
    assert evaluated(lambda q: agent.run_stream_sync(q).get_output()).output == "Bergen"


def test_the_input_list_of_an_agent_with_an_mcp_server(script):
    ask = run_by_hand(sdk_agents.openai_agents("m", ()))

    async def transcript(question):
        return (await ask(question)).to_input_list()

    script(responses(r.MCP_LISTING, r.MCP_CALL, said("Bergen")))
    case = evaluated(transcript)
    assert (case.output, case.tools_used) == ("Bergen", ["find"])


def test_the_users_own_run_hooks_still_fire(script):
    from agents import RunHooks

    seen = []

    class Mine(RunHooks):
        async def on_llm_end(self, context, agent, response):
            seen.append("reply")

        async def on_agent_end(self, context, agent, output):
            seen.append(output)

    script(responses(said("Bergen")))
    case = evaluated(run_by_hand(sdk_agents.openai_agents("m", ()), hooks=Mine()))
    assert (seen, case.usage) == (["reply", "Bergen"], Usage(50, 5))


# The exporter is replaced before anything runs, so nothing is sent anywhere.
COUNT_UPLOADS = """
import agents, replies, sdk_agents
from agents.tracing.processors import BatchTraceProcessor, default_exporter

uploaded, mine = [], []
default_exporter().endpoint = sdk_agents.os.environ["OPENAI_BASE_URL"]
default_exporter().export = uploaded.extend
own_exporter = type("Exporter", (), {"export": staticmethod(mine.extend)})()
agents.add_trace_processor(BatchTraceProcessor(own_exporter))
status = replies.evaluated(sdk_agents.openai_agents("m", ())).status
agents.tracing.get_trace_provider().force_flush()
print(status, bool(uploaded), bool(mine))
"""


@pytest.mark.parametrize(("setting", "is_uploaded"), [(None, False), ("0", True)])
def test_openai_agents_uploads_traces_only_when_asked_to(setting, is_uploaded):
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    del variables["OPENAI_AGENTS_DISABLE_TRACING"]
    if setting:
        variables["OPENAI_AGENTS_DISABLE_TRACING"] = setting
    printed = subprocess.check_output([sys.executable, "-c", COUNT_UPLOADS], env=variables)
    assert printed.decode().split()[-3:] == ["passed", str(is_uploaded), "True"]
