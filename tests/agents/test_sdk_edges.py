"""Where each real SDK departs from the one-tool conversation."""

import asyncio
import json
import operator
import os
from typing import Annotated, TypedDict
from unittest import mock

import pytest
import sdk_agents
from mock_llm import MockLLM, answer, lookup
from pydantic import BaseModel
from replies import untimed

from pytest_evals import AgentRun, DeclarationError, Eval, EvalsError, Usage, llm_judge, record_step
from pytest_evals.agents.failures import advice
from pytest_evals.agents.recording import Recording
from pytest_evals.agents.results import UnreadableResult, plain_run, read_result
from pytest_evals.agents.targets import resolve_target

# One worker imports all the SDKs, which is most of the time that these tests take.
pytestmark = pytest.mark.xdist_group("sdk-edges")

CALL = {"type": "tool", "name": "lookup", "arguments": {"key": 3}}
BOTH_TURNS = Usage(306, 36)
FRAMEWORKS = ["pydantic_ai", "openai_agents", "langgraph", "mlango"]


class Key(BaseModel):
    key: int


@pytest.fixture(scope="module", autouse=True)
def server():
    with MockLLM() as server, mock.patch.dict(os.environ, server.environment):
        yield server


@pytest.fixture(scope="module")
def wait():
    """Awaits on one loop, as the SDKs' shared connections require."""
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def call(agent, question):
    target = resolve_target(agent)
    return await (target.call if target.is_async else lambda x: asyncio.to_thread(target.call, x))(
        question
    )


@pytest.fixture
def run(wait):
    async def recorded(agent, question):
        with Recording() as recording:
            result = await call(agent, question)
        merged = recording.merged(read_result(result) or AgentRun(result))
        merged.steps = untimed(merged.steps)
        return merged

    return lambda agent, question="case 3": wait(recorded(agent, question))


@pytest.mark.parametrize("sdk", FRAMEWORKS)
def test_a_result_is_read_alone_too(wait, sdk):
    result = read_result(wait(call(sdk_agents.BUILDERS[sdk]("alone"), "case 3")))
    assert (result.output, result.usage) == (answer(3), BOTH_TURNS)
    assert result.steps[1] == CALL | {"result": lookup(3)}


@pytest.mark.parametrize("sdk", FRAMEWORKS)
def test_an_agent_without_calls_is_known_to_have_made_none(run, sdk):
    assert run(sdk_agents.BUILDERS[sdk]("toolless", ())).tools_used == []


@pytest.mark.parametrize("sdk", [*FRAMEWORKS, "langchain"])
def test_steps_are_there_while_a_call_hangs_and_after_it_is_cancelled(wait, sdk):
    async def give_up(agent, server):
        with Recording() as recording:
            task = asyncio.ensure_future(call(agent, "case 3 hang"))
            while server.requests.total() < 2 and not task.done():
                await asyncio.sleep(0.01)
            during = recording.steps
            task.cancel()
            await asyncio.wait([task])
        return during, recording.steps

    with MockLLM() as hanging, mock.patch.dict(os.environ, hanging.environment):
        during, after = wait(give_up(sdk_agents.BUILDERS[sdk]("hangs"), hanging))
    assert during == after
    assert untimed(after) == [{"type": "model", "content": ""}, CALL | {"result": lookup(3)}]


@pytest.mark.parametrize("sdk", FRAMEWORKS)
def test_a_tool_that_records_itself_is_counted_once(run, sdk):
    def lookup(key: int) -> str:
        """Look up a key."""
        record_step("lookup", arguments={"key": key}, source="cache")
        return "found"

    result = run(sdk_agents.BUILDERS[sdk]("recorded", [lookup]))
    assert result.steps[1] == CALL | {"result": "found", "source": "cache"}
    assert (result.tools_used, result.usage) == (["lookup"], BOTH_TURNS)


def broken(key: int) -> str:
    """Fail."""
    raise ValueError("no such key")


@pytest.mark.parametrize("sdk", ["openai_agents", "mlango"])
def test_a_swallowed_tool_error_is_in_the_trace(run, sdk):
    step = run(sdk_agents.BUILDERS[sdk]("swallows", [broken])).steps[1]
    assert sorted(step) == ["arguments", "error", "name", "type"]


@pytest.mark.parametrize("sdk", ["pydantic_ai", "langgraph"])
def test_a_tool_that_raises_is_in_the_trace(wait, sdk):
    async def fail():
        with Recording() as recording, pytest.raises(ValueError, match="no such key"):
            await call(sdk_agents.BUILDERS[sdk]("raises", [broken]), "case 3")
        return recording.steps

    assert [step.get("name") for step in wait(fail())] == [None, "broken"]


def test_structured_output_is_the_answer_and_not_a_tool(run):
    from langchain.agents.structured_output import ToolStrategy

    for agent in (
        sdk_agents.pydantic_ai("typed", (), output_type=Key),
        sdk_agents.langgraph("typed", (), response_format=ToolStrategy(Key)),
        sdk_agents.chat_model("typed").with_structured_output(Key, method="function_calling"),
    ):
        result = run(agent)
        assert (result.output, result.tools_used, result.usage) == (Key(key=3), [], Usage(103, 13))


@pytest.mark.parametrize("sdk", ["pydantic_ai", "openai_agents"])
def test_a_mapping_is_not_sent_as_a_prompt(run, sdk):
    with pytest.raises(EvalsError, match="takes text"):
        run(sdk_agents.BUILDERS[sdk]("mapping"), {"question": "case 3"})


def test_an_agent_that_waits_for_approval_reports_an_error(run):
    from agents import function_tool
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langgraph.checkpoint.memory import InMemorySaver
    from pydantic_ai import DeferredToolRequests, Tool

    asks = HumanInTheLoopMiddleware(interrupt_on={"lookup": True})
    deferred = [Tool(lookup, requires_approval=True)]
    for agent in (
        sdk_agents.openai_agents("asks").clone(tools=[function_tool(lookup, needs_approval=True)]),
        sdk_agents.pydantic_ai("asks", deferred, output_type=[str, DeferredToolRequests]),
        sdk_agents.langgraph("asks", middleware=[asks], checkpointer=InMemorySaver()),
    ):
        assert "stopped" in run(agent).error


def test_a_graph_with_a_checkpointer_starts_each_case_afresh(run):
    from langgraph.checkpoint.memory import InMemorySaver

    agent = sdk_agents.langgraph("remembers", checkpointer=InMemorySaver())
    assert run(agent) == run(agent)


def test_a_graph_with_sync_only_middleware(run):
    from langchain.agents.middleware import wrap_model_call

    passes_on = wrap_model_call(lambda request, handler: handler(request), name="passes_on")
    assert run(sdk_agents.langgraph("sync", middleware=[passes_on])) == run(
        sdk_agents.langgraph("async")
    )


def test_a_graphs_own_callbacks_still_fire(run):
    from langchain_core.callbacks import UsageMetadataCallbackHandler

    mine = UsageMetadataCallbackHandler()
    run(sdk_agents.langgraph("watched").with_config(callbacks=[mine]))
    assert mine.usage_metadata["watched"]["input_tokens"] == BOTH_TURNS.input_tokens


def test_history_in_the_input_is_not_part_of_the_run(run):
    earlier = {"id": "old", "type": "function", "function": {"name": "old", "arguments": "{}"}}
    history = [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": "", "tool_calls": [earlier]},
        {"role": "tool", "tool_call_id": "old", "content": "stale"},
        {"role": "user", "content": "case 3"},
    ]
    agent = sdk_agents.langgraph("history")
    assert run(agent, history) == run(agent, {"messages": history}) == run(agent)


def test_a_graph_with_a_state_of_its_own(run):
    from langgraph.graph import StateGraph

    graph = StateGraph(TypedDict("State", {"n": int}))
    graph.add_node("double", lambda state: {"n": state["n"] * 2}).set_entry_point("double")
    assert run(graph.compile(), {"n": 2}) == AgentRun({"n": 4})
    with pytest.raises(EvalsError, match=r"(?s)cannot be given text.*def target"):
        run(graph.compile(), "two")
    with pytest.raises(DeclarationError, match="compiled"):
        resolve_target(graph)


def appending_graph(kind, node):
    """Its reducer, unlike add_messages, leaves each message in the form it was given in."""
    from langgraph.graph import StateGraph

    graph = StateGraph(TypedDict("State", {"messages": Annotated[kind, operator.add]}))
    graph.add_node("reply", lambda state: {"messages": node(state["messages"][-1])})
    return graph.set_entry_point("reply").compile()


def test_the_answer_of_a_graph_is_its_reply_in_whatever_form_it_keeps_messages(run, wait):
    from langchain_core.messages import AIMessage, BaseMessage

    dicts = appending_graph(list[dict], lambda m: [m | {"role": "assistant", "content": "CASE 3"}])
    objects = appending_graph(list[BaseMessage], lambda m: [AIMessage(m.content.upper())])
    mixed = appending_graph(list, lambda m: [AIMessage(m["content"].upper())])
    assert [run(graph).output for graph in (dicts, objects, mixed)] == ["CASE 3"] * 3
    assert wait(call(dicts, "case 3"))["messages"][-1]["content"] == "CASE 3"


def test_a_graph_that_never_replies_is_not_scored_on_the_question(run):
    result = run(appending_graph(list, lambda message: []))
    assert (result.output, "no AI message" in result.error) == (None, True)


def test_a_graph_behind_a_retry_or_a_fallback(run):
    agent = sdk_agents.langgraph("wrapped")
    assert run(agent.with_retry()) == run(agent.with_fallbacks([agent])) == run(agent)


def test_the_tokens_of_every_judge_count_however_they_are_reported():
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.output_parsers import StrOutputParser

    def model(read):
        spent = {"input_tokens": read, "output_tokens": 1, "total_tokens": read + 1}
        return GenericFakeChatModel(messages=iter([AIMessage("1", usage_metadata=spent)]))

    def by_hand(prompt):
        record_step(usage=Usage(1000, 1))
        return "1"

    judges = [model(1), model(10) | StrOutputParser(), model(100) | StrOutputParser(), by_hand]

    class Judged(Eval):
        class Meta:
            dataset = [{"input": "question"}]
            target = str.upper
            scorers = {f"judge{n}": llm_judge(judge) for n, judge in enumerate(judges)}

    (case,) = Judged.evaluate().cases
    assert (case.status, case.judge_usage, case.trace) == ("passed", Usage(1111, 4), [])


def test_langgraphs_second_output_form(wait):
    state = {"messages": [("user", "case 3")]}
    result = read_result(wait(sdk_agents.langgraph("v2").ainvoke(state, version="v2")))
    assert (result.output, result.tools_used, result.usage) == (answer(3), ["lookup"], BOTH_TURNS)


def test_raw_responses_cannot_tell_that_no_tool_was_called():
    from anthropic import Anthropic
    from openai import OpenAI

    messages = [{"role": "user", "content": "case 3"}]
    with OpenAI() as openai, Anthropic() as anthropic:
        completion = openai.chat.completions.create(model="raw", messages=messages)
        replies = [
            completion,
            openai.responses.create(model="raw", input="case 3"),
            anthropic.messages.create(model="raw", max_tokens=9, messages=messages),
        ]
        for client in (openai, anthropic):
            with pytest.raises(DeclarationError, match="names no model"):
                resolve_target(client)
        with pytest.raises(DeclarationError, match="cannot be called with one input"):
            resolve_target(anthropic.messages.create)
    as_json = [json.loads(reply.model_dump_json()) for reply in replies]
    for reply in [*replies, *as_json, sdk_agents.chat_model("raw").invoke("case 3")]:
        run = read_result(reply)
        assert (run.output, run.tools_used, run.usage) == (answer(3), None, Usage(103, 13))
    assert read_result(completion.choices[0].message).output == answer(3)
    for piece in (completion.choices[0], replies[1].output[0].content, replies[2].content):
        with pytest.raises(UnreadableResult):
            read_result(piece)


def test_an_mlango_agent_that_runs_out_of_steps_is_errored():
    class Endless(Eval):
        class Meta:
            dataset = [{"input": "case 3 loop"}]
            target = sdk_agents.mlango("endless")
            scorers = {"any": lambda output, expected: True}

    (case,) = Endless.evaluate().cases
    assert (case.status, case.tools_used) == ("errored", ["lookup"] * 12)
    assert "stopped after 12 steps" in case.error


def test_a_loop_per_call_gets_advice():
    client = sdk_agents.openai_client()

    def ask():
        return asyncio.run(client.responses.create(model="loops", input="case 3"))

    errors = []
    for _ in range(4):
        try:
            ask()
        except Exception as error:
            errors.append(error)
    assert errors
    assert all("await agent.run" in advice(error) for error in errors)


def test_sync_only_tool_middleware_names_the_function_to_write(run):
    from langchain.agents.middleware import wrap_tool_call

    started = []
    passes_on = wrap_tool_call(lambda request, handler: handler(request), name="passes_on")
    agent = sdk_agents.langgraph("tools", middleware=[passes_on])
    with pytest.raises(EvalsError, match="no async form") as caught:
        run(agent.with_listeners(on_start=lambda _: started.append(1)))
    assert started == [1]
    assert 'return graph.invoke({"messages": [("user", question)]})' in str(caught.value)
    result = run(lambda question: agent.invoke({"messages": [("user", question)]}))
    assert (result.output, result.tools_used, result.usage) == (answer(3), ["lookup"], BOTH_TURNS)


def test_a_sync_only_agent_may_be_called_from_an_async_chain(run):
    from langchain.agents.middleware import wrap_tool_call
    from langchain_core.runnables import RunnableLambda

    passes_on = wrap_tool_call(lambda request, handler: handler(request), name="passes_on")
    agent = sdk_agents.langgraph("wrapped", middleware=[passes_on])

    async def as_state(question):
        return {"messages": [question]}

    assert run(RunnableLambda(as_state) | (lambda state: agent.invoke(state))).usage == BOTH_TURNS


def test_a_graph_is_not_started_again_once_it_has_worked(run):
    from langchain_core.runnables import RunnableLambda

    async def refuse(_):
        raise NotImplementedError("no async here")

    refunds = []
    with pytest.raises(EvalsError, match=r"no async form(.|\n)*invoke\(question\)"):
        run(RunnableLambda(refunds.append) | RunnableLambda(str, refuse))
    assert len(refunds) == 1


def test_a_message_inside_a_dict_is_its_text():
    from langchain_core.runnables import RunnableParallel

    model = sdk_agents.chat_model("inside")
    message = model.invoke("case 3")
    result = RunnableParallel(answer=model).invoke("case 3")
    assert plain_run(result).output == {"answer": message.content}
    with Recording() as recording:
        record_step({"type": "tool", "name": "summarise", "result": message})
    assert [step["name"] for step in recording.steps] == ["summarise"]


def test_equal_samples_each_count():
    from openai import OpenAI

    client = OpenAI()
    messages = [{"role": "user", "content": "case 3"}]
    *others, last = (
        client.chat.completions.create(model="votes", messages=messages) for _ in "abc"
    )
    totals = []
    for recorded in (others, [*others, last]):
        with Recording() as recording:
            for response in recorded:
                record_step(usage=response.usage)
        totals.append(recording.merged(read_result(last), last).usage.input_tokens)
    assert totals == [3 * last.usage.prompt_tokens] * 2


def test_a_missing_category_is_read_as_in_a_whole_frame():
    import pandas
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder
    from sklearn.tree import DecisionTreeClassifier

    plans = pandas.DataFrame({"plan": ["a", "a", "b", float("nan")]})
    steps = SimpleImputer(strategy="most_frequent"), OneHotEncoder(), DecisionTreeClassifier()
    fitted = make_pipeline(*steps).fit(plans, [1, 1, 0, 1])
    assert resolve_target(fitted).call({"plan": None}) == 1
    steps = OneHotEncoder(), DecisionTreeClassifier()
    assert resolve_target(make_pipeline(*steps).fit(plans, [1, 1, 0, 2])).call({"plan": None}) == 2
