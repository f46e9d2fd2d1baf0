"""The rules by which spans are read, each shown with spans of the real SDK that a test makes."""

import asyncio
import contextvars
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from mock_llm import Turn, chat_completion
from opentelemetry import propagate
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from pytest_evals import (
    AgentRun,
    Eval,
    Usage,
    llm_judge,
    max_steps,
    record_retrieval,
    record_step,
    scripted_user,
    used_tool,
)
from pytest_evals.agents.spans import collecting


def new_tracer(name="app", **options):
    # The provider is not the global one, which must make no difference.
    return TracerProvider(shutdown_on_exit=False, **options).get_tracer(name)


APP, OTHER = new_tracer(), new_tracer("other")


def model_attributes(text="Done.", usage=(10, 1), calls=(), id=None, reason="stop"):
    parts = [{"type": "text", "content": text}]
    parts += [{"type": "tool_call", "name": name, "arguments": given} for name, given in calls]
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.response.finish_reasons": [reason],
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}]),
    }
    if usage:
        attributes["gen_ai.usage.input_tokens"], attributes["gen_ai.usage.output_tokens"] = usage
    return attributes | ({"gen_ai.response.id": id} if id else {})


def chat(*arguments, tracer=APP, **options):
    tracer.start_span("chat", attributes=model_attributes(*arguments, **options)).end()


def operation(kind, tracer=APP, **attributes):
    named = {f"gen_ai.{name.replace('_', '.')}": value for name, value in attributes.items()}
    return tracer.start_as_current_span(kind, attributes={"gen_ai.operation.name": kind} | named)


def response(text, usage, id):
    return chat_completion(Turn("model", text, None, {}, id, usage))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cases_of(target, count=1, **options):
    given = {"dataset": [{"input": n} for n in range(count)], "target": target}
    given |= {"scorers": {"any": lambda output: True}, "opentelemetry": True} | options
    return list(type("Spans", (Eval,), {"Meta": type("Meta", (), given)}).evaluate().cases)


def case_of(target, **options):
    return cases_of(target, **options)[0]


def kinds(case):
    return [step["type"] for step in case.trace]


def assert_unknown(case, why):
    assert (case.errored_in, case.tools_used, case.usage) == (None, None, None)
    assert why in case.trace[-1]["content"]


def test_spans_are_not_read_unasked():
    case_of(lambda _: "Done.")
    case = case_of(lambda _: chat(), opentelemetry=False)
    assert (case.trace, case.usage) == ([], None)


def test_a_turn_with_no_calls_shows_that_no_tool_was_used():
    case = case_of(lambda _: chat(), scorers={"used": used_tool("find")})
    assert (case.status, case.tools_used, case.usage) == ("failed", [], Usage(10, 1))


@pytest.mark.parametrize("scorer", [used_tool("find"), max_steps(5)], ids=["tool", "steps"])
def test_scorers_of_the_trace_are_errors_without_spans_of_any_work(scorer):
    def target(_):
        with operation("invoke_agent"):
            return "Done."

    case = case_of(target, scorers={"scorer": scorer})
    assert (case.errored_in, case.usage) == ("scorer", None)
    assert "Instrument the application" in case.error


def test_enclosing_spans_are_not_counted_as_steps_or_for_their_tokens():
    def target(lacks_count):
        totals = {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 1}
        with APP.start_as_current_span("request"), operation("invoke_agent") as agent:
            APP.start_span("SELECT").end()
            chat(usage=None if lacks_count else (10, 1))
            agent.set_attributes(totals)

    counted, uncounted = cases_of(target, 2, scorers={"steps": max_steps(1)})
    assert (counted.status, counted.usage) == ("passed", Usage(10, 1))
    assert kinds(counted) == ["span", "span", "model"]
    assert (uncounted.status, uncounted.usage, uncounted.tools_used) == ("passed", None, [])


def test_an_agent_whose_model_calls_have_no_spans():
    def target(_):
        chat()
        with operation("invoke_agent") as agent:
            agent.set_attributes({"gen_ai.usage.input_tokens": 9, "gen_ai.usage.output_tokens": 9})

    assert_unknown(case_of(target), "no span shows its model calls")


def test_equal_calls_count_each_if_one_instrumentation_made_them_or_they_do_not_overlap():
    def target(_):
        first = APP.start_span("chat", attributes=model_attributes(id="same"))
        chat(id="same")
        first.end()
        chat(id="same", tracer=OTHER)

    assert case_of(target).usage == Usage(30, 3)


@pytest.mark.parametrize(
    ("ids", "calls"), [(("a", "a"), 1), ((None, "a"), 1), (("lc_run--1", "a"), 1), (("a", "b"), 2)]
)
def test_overlapping_spans_of_two_instrumentations_in_separate_traces(ids, calls):
    def target(_):
        asked = [("find", {"q": 1})]
        outer = APP.start_span("chat", attributes=model_attributes(id=ids[0], calls=asked))
        chat(id=ids[1], calls=asked, tracer=OTHER)
        outer.end()

    case = case_of(target)
    assert (case.usage, case.tools_used) == (Usage(10 * calls, calls), ["find"] * calls)


def test_a_model_span_around_several_gives_way_to_them_and_a_failed_try_is_no_turn():
    def target(_):
        with APP.start_as_current_span("router", attributes=model_attributes(usage=(20, 2))):
            with pytest.raises(OSError, match="busy"), operation("chat", OTHER):
                raise OSError("busy")
            chat(tracer=OTHER)
            chat(usage=(20, 2), tracer=OTHER)

    case = case_of(target)
    assert (case.usage, kinds(case)) == (Usage(30, 3), ["span", "span", "model", "model"])
    assert case.trace[1]["error"] == "OSError: busy"


def test_tools_keep_the_order_in_which_they_were_asked_for():
    def target(_):
        chat("", calls=[("find", {"q": 1}), ("find", {"q": 2}), ("never_run", {})])
        with operation("execute_tool", tool_name="find", tool_call_arguments='{"q": 2}') as span:
            span.set_attribute("gen_ai.tool.call.result", "two")
        with pytest.raises(KeyError), operation("execute_tool", tool_name="find"):
            raise KeyError(1)
        chat()

    case = case_of(target)
    assert case.tools_used == ["find", "find", "never_run"]
    assert (case.trace[1]["error"], case.trace[2]["result"]) == ("KeyError: 1", "two")


@pytest.mark.parametrize(
    ("recorded", "returned", "total"),
    [
        ((20, 2), None, Usage(30, 3)),
        ((30, 3), None, Usage(30, 3)),
        ((5, 5), None, Usage(35, 8)),
        (None, response("Done.", (20, 2), "b"), Usage(30, 3)),
        (None, response("Done.", (25, 2), "b"), Usage(35, 3)),
        (None, response("Done.", (20, 2), "another"), Usage(50, 5)),
        (None, AgentRun("Done.", usage=(20, 2)), Usage(30, 3)),
        (None, AgentRun("Done.", usage=(99, 9)), Usage(99, 9)),
        (None, AgentRun(response("Done.", (20, 2), "b"), usage=(30, 3)), Usage(30, 3)),
    ],
)
def test_tokens_that_are_also_recorded_or_returned(recorded, returned, total):
    def target(_):
        chat("First.", id="chatcmpl-a")
        chat(usage=(20, 2), id="chatcmpl-b")
        record_step(usage=recorded)
        return returned

    assert case_of(target).usage == total


def test_an_agents_result_without_spans_beside_another_call_with_one():
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    agent, results = Agent(TestModel()), []

    async def target(_):
        chat("A summary.", usage=(7, 1))
        results.append(await agent.run("Hello"))
        return results[0]

    case, own = case_of(target), results[0].usage
    assert case.usage == Usage(own.input_tokens + 7, own.output_tokens + 1)
    assert kinds(case) == ["model", "model"]


def test_a_retrieval_that_is_also_recorded_counts_once_and_a_second_one_counts():
    def target(_):
        with operation("retrieval", retrieval_documents='[{"id": 7, "score": 0.5}]'):
            record_step(type="retrieval", documents=[{"id": "7", "text": "Seven."}])
        with operation("retrieval", retrieval_documents="[]"), operation("retrieval"):
            pass
        with operation("retrieval"):
            pass

    steps = [step for step in case_of(target).trace if step["type"] == "retrieval"]
    assert [step.get("documents") for step in steps] == [[{"id": "7", "text": "Seven."}], [], None]


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ("It is", "errored"),
        ("IT IS", "errored"),
        ("Whole.", "passed"),
        (AgentRun("It is", accept_cut_off=True), "passed"),
    ],
)
def test_a_reply_that_was_cut_off(answer, status):
    def target(_):
        chat("It is", reason="length")
        chat("Whole.")
        return answer

    case = case_of(target)
    assert (case.status, case.usage) == (status, Usage(20, 2))
    assert status == "passed" or "cut off at a token limit" in case.error


@pytest.mark.parametrize("ending", ["raises", "hangs"])
def test_a_trial_that_fails_keeps_its_spans(ending):
    async def target(_):
        with operation("invoke_agent"):
            chat("", calls=[("find", {})])
            with operation("chat"):
                await asyncio.sleep(60 if ending == "hangs" else 0)
                raise ValueError("broken")

    case = case_of(target, timeout=0.5)
    assert (case.errored_in, case.tools_used, case.usage) == ("target", ["find"], Usage(10, 1))


def test_a_sampler_that_drops_one_call_leaves_the_counts_unknown():
    def target(_):
        chat()
        chat(tracer=new_tracer(sampler=ALWAYS_OFF))

    assert_unknown(case_of(target), "OTEL_TRACES_SAMPLER")


def test_what_a_result_tells_stands_if_all_spans_are_dropped():
    def target(_):
        chat(tracer=new_tracer(sampler=ALWAYS_OFF))
        return AgentRun("Done.", tools_used=["find"], usage=(10, 1))

    case = case_of(target)
    assert (case.tools_used, case.usage, case.trace) == (["find"], Usage(10, 1), [])


@pytest.mark.parametrize("limit", range(5))
def test_dropped_attributes_never_lower_the_count(limit):
    def target(_):
        chat()
        chat(tracer=new_tracer(span_limits=SpanLimits(max_span_attributes=limit)))

    case = case_of(target)
    assert case.usage in (None, Usage(20, 2))
    assert case.usage or "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in str(case.trace)


@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_span_that_ends_soon_after_the_target_is_waited_for(concurrency):
    def target(_):
        span = APP.start_span("chat")

        def finish():
            span.set_attributes(model_attributes())
            span.end()

        chat()
        threading.Timer(0.05, finish).start()

    assert case_of(target, concurrency=concurrency).usage == Usage(20, 2)


def test_a_span_that_stays_open_leaves_the_counts_unknown(monkeypatch):
    monkeypatch.setattr(collecting, "_LONGEST_WAIT", 0.01)

    def target(_):
        chat()
        APP.start_span("summary")

    assert_unknown(case_of(target), "'summary' was still open")


def test_a_span_that_a_callback_makes_after_the_call_leaves_the_counts_unknown():
    async def target(_):
        def log():
            APP.start_span("late", attributes=model_attributes(), start_time=began).end(ended)

        chat()
        began = time.time_ns()
        await asyncio.sleep(0.02)
        ended = time.time_ns()
        asyncio.get_running_loop().call_soon(log)

    assert_unknown(case_of(target, concurrency=2), "'late' was made only after")


def test_a_pool_needs_the_context_or_the_trace():
    def continued(headers):
        with APP.start_as_current_span("server", propagate.extract(headers)):
            chat()

    def target(way):
        chat()
        with ThreadPoolExecutor() as pool, APP.start_as_current_span("client"):
            propagate.inject(headers := {})
            ways = [(contextvars.copy_context().run, chat), (continued, headers), (chat,)]
            pool.submit(*ways[way]).result()

    with_context, with_trace, with_neither = cases_of(target, 3)
    assert with_context.usage == with_trace.usage == Usage(20, 2)
    assert_unknown(with_neither, "does not know its case")


def test_cases_inside_one_span_of_the_users_keep_apart():
    async def target(number):
        await asyncio.sleep(0.01)
        chat(usage=(number + 1, 1))

    with APP.start_as_current_span("the whole suite"):
        cases = cases_of(target, 8, concurrency=8)
    assert [case.usage for case in cases] == [Usage(number + 1, 1) for number in range(8)]


def test_a_judges_spans_never_count_even_inside_the_target():
    def served(headers):
        with APP.start_as_current_span("server", propagate.extract(headers)):
            chat(usage=(500, 50))

    def judge(_):
        with ThreadPoolExecutor() as pool, APP.start_as_current_span("client"):
            propagate.inject(headers := {})
            pool.submit(served, headers).result()
        return "1"

    scorer = llm_judge(judge, rubric="Is it right?")

    def target(_):
        with operation("invoke_agent"):
            chat()
            scorer("Done.")
        return "Done."

    case = case_of(target, scorers={"judged": scorer})
    assert (case.status, case.usage, case.tools_used) == ("passed", Usage(10, 1), [])


def test_a_server_task_that_an_environment_started_is_read_by_its_trace():
    async def server(case):
        requests = asyncio.Queue()

        async def serve():
            while True:
                headers = await requests.get()
                with APP.start_as_current_span("server", propagate.extract(headers)):
                    chat(usage=(case.input + 1, 1))
                requests.task_done()

        chat(usage=(500, 50))
        task = asyncio.create_task(serve())
        yield requests
        task.cancel()

    async def target(_, env):
        with APP.start_as_current_span("client"):
            propagate.inject(headers := {})
            env.put_nowait(headers)
            await env.join()

    cases = cases_of(target, 4, environment=server, concurrency=4)
    assert [case.usage for case in cases] == [Usage(number + 1, 1) for number in range(4)]


def test_a_conversation_has_the_spans_of_each_turn_and_none_of_its_users():
    def user(messages):
        chat(usage=(500, 50))
        return "Go on." if len(messages) < 4 else None

    def target(messages):
        late = APP.start_span("server")
        chat("", calls=[("find", {"turn": len(messages)})])
        chat()
        threading.Timer(0.02, late.end).start()
        return "Done."

    case = case_of(target, user=user)
    assert (case.tools_used, case.usage) == (["find", "find"], Usage(40, 4))
    assert [step["turn"] for step in case.trace] == [1, 1, 1, 2, 2, 2]
    starts = [step["start"] for step in case.trace if step["type"] == "model"]
    assert starts == sorted(starts)


def test_one_turn_without_spans_leaves_a_conversations_counts_unknown():
    def target(messages):
        if len(messages) > 1:
            chat("", calls=[("find", {})])
        return "Done."

    case = case_of(target, user=scripted_user(), dataset=[{"input": ["Hello.", "Find it."]}])
    assert (case.errored_in, case.tools_used, case.usage) == (None, None, None)


def test_a_reranked_list_stands_beside_a_retrieval_span():
    def target(_):
        found = [{"id": name, "content": f"About {name}."} for name in "abc"]
        with operation(
            "retrieval", retrieval_documents=json.dumps(found), retrieval_query_text="q"
        ):
            record_retrieval(["c", "b", "a"], query="q")

    case = case_of(target)
    run = AgentRun(None, steps=case.trace)
    assert [document["id"] for document in run.retrieved] == ["c", "b", "a"]


def test_the_work_of_a_task_that_the_environment_started_is_its_trials():
    async def service():
        requests = asyncio.Queue()

        async def serve():
            while done := await requests.get():
                chat(usage=(1000, 100), calls=[("delete_all", {})])
                done.set()

        chat(usage=(5, 5))
        task = asyncio.create_task(serve())
        yield requests
        task.cancel()

    async def target(_, env):
        await env.put(done := asyncio.Event())
        await done.wait()
        chat()

    for case in cases_of(target, 4, environment=service):
        assert (case.tools_used, case.usage) == (["delete_all"], Usage(1010, 101))


def test_a_worker_that_an_earlier_case_started_leaves_counts_unknown():
    requests, workers = asyncio.Queue(), []

    async def serve():
        for _ in range(2):
            done = await requests.get()
            chat()
            done.set()

    async def target(_):
        if not workers:
            workers.append(asyncio.create_task(serve()))
        await requests.put(done := asyncio.Event())
        await done.wait()
        chat()

    first, second = cases_of(target, 2, concurrency=1)
    assert first.usage == Usage(20, 2)
    assert_unknown(second, "does not know its case")


def test_a_later_tools_span_does_not_stand_for_an_earlier_call():
    def target(_):
        for reason in ("tool_calls", "tool_calls"):
            attributes = model_attributes(reason=reason)
            del attributes["gen_ai.output.messages"]
            APP.start_span("chat", attributes=attributes).end()
        with operation("execute_tool", tool_name="save"):
            pass

    assert case_of(target).tools_used is None


def test_arguments_that_a_length_limit_cut_are_not_recorded():
    tracer = new_tracer(span_limits=SpanLimits(max_span_attribute_length=40))

    def target(_):
        arguments = json.dumps({"text": "long " * 20})
        with operation("execute_tool", tracer, tool_name="save", tool_call_arguments=arguments):
            pass

    assert "arguments" not in case_of(target).trace[0]


def test_a_count_without_its_cached_tokens_is_the_same_call():
    def target(_):
        cached = {"gen_ai.usage.cache_read.input_tokens": 150}
        APP.start_span("chat", attributes=model_attributes(usage=(160, 2)) | cached).end()
        record_step(usage=(10, 2))

    assert case_of(target).usage == Usage(160, 2)
