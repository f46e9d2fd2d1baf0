"""What the raw clients return: whole, cut off, inside the user's own data, or unreadable."""

import dataclasses
from collections import namedtuple

import attrs
import msgspec
import pydantic
import pytest
import replies as r
from replies import bedrock, chat, claude, gemini, ollama, ollama_chat, responses, said

from pytest_evals import AgentRun, DeclarationError, Usage, record_step
from pytest_evals.agents.recording import Recording
from pytest_evals.agents.results import UnreadableResult, read_result
from pytest_evals.agents.targets import resolve_target

pytestmark = pytest.mark.xdist_group("sdk-edges")

TOKENS = Usage(50, 5)
CALL = {"type": "tool", "name": "find", "arguments": {"key": 3}}
CLAUDE_SEARCH = [
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "city"}},
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
]
AUDIO = {"id": "a", "data": "AAAA", "expires_at": 1, "transcript": "Bergen"}
BEDROCK_CALL = {"toolUse": {"toolUseId": "t", "name": "find", "input": {"key": 3}}}
GEMINI_CALL = {"functionCall": {"name": "find", "args": {"key": 3}}}
ONE_OF_EACH = [
    chat("Bergen"),
    responses(said("Bergen")),
    claude("Bergen"),
    gemini({"text": "Ber"}, {"text": "gen"}),
    ollama_chat("Bergen"),
    ollama(response="Bergen", thinking="Oslo?"),
    bedrock({"text": "Bergen"}),
]


@pytest.fixture(scope="module")
def clients():
    with r.served_clients() as clients:
        yield clients


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "reply",
    [
        *ONE_OF_EACH,
        *(chat("Bergen", reason) for reason in ("eos", "eos_token", "", None)),
        chat("Bergen") | {"object": ""},
        chat("Bergen", refusal=""),
        chat(None, refusal="Bergen"),
        chat(None, audio=AUDIO),
        responses(r.refused("Bergen")),
        responses(said("Oslo?", phase="commentary"), said("Bergen", phase="final_answer")),
        responses(said("Bergen", phase="final_answer"), said("Oslo?", phase="commentary")),
        responses(said("Oslo?", phase="commentary"), said("Bergen")),
        claude("Bergen", reason="refusal"),
        claude("Bergen", reason="stop_sequence"),
        bedrock({"citationsContent": {"content": [{"text": "Bergen"}], "citations": []}}),
    ],
)
def test_the_answer_and_tokens_of_a_whole_reply(clients, reply):
    for form in clients.forms(reply):
        run = read_result(form)
        assert (run.output, run.error, run.usage, run.tools_used) == ("Bergen", None, TOKENS, None)


INCOMPLETE = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
CLAUDE_STOPS = ("max_tokens", "pause_turn", "model_context_window_exceeded", "server_timeout")
BEDROCK_STOPS = ("max_tokens", "guardrail_intervened", "content_filtered", "malformed_tool_use")


@pytest.mark.parametrize(
    ("reply", "reason", "text"),
    [
        *((chat("Ber", why), why, "Ber") for why in ("length", "content_filter", "error", "abort")),
        (chat(None, "length"), "length", ""),
        (chat(None, refusal=""), "refusal", ""),
        (responses(said("Ber"), **INCOMPLETE), "max_output_tokens", "Ber"),
        (responses(status="incomplete"), "incomplete", ""),
        (responses(said("Ber", status="incomplete")), "incomplete", "Ber"),
        (responses(r.MCP_LISTING, r.MCP_APPROVAL), "mcp_approval_request", ""),
        (responses(r.refused("")), "refusal", ""),
        (responses(said("Oslo?", phase="commentary")), "commentary", ""),
        *((claude("Ber", reason=why), why, "Ber") for why in CLAUDE_STOPS),
        (claude(reason="refusal"), "refusal", ""),
        *((gemini({"text": "Ber"}, reason=why), why, "Ber") for why in ("MAX_TOKENS", "OTHER")),
        (gemini(reason="SAFETY", content=None), "SAFETY", ""),
        (gemini() | {"candidates": [], "promptFeedback": {"blockReason": "SAFETY"}}, "SAFETY", ""),
        (ollama_chat("Ber", "length"), "length", "Ber"),
        (ollama("length", response="Ber"), "length", "Ber"),
        (ollama_chat("Ber") | {"done": False}, "not done", "Ber"),
        *((bedrock({"text": "Ber"}, reason=why), why, "Ber") for why in BEDROCK_STOPS),
    ],
)
def test_a_reply_that_did_not_finish_keeps_its_reason_text_and_tokens(clients, reply, reason, text):
    for form in clients.forms(reply):
        run = read_result(form)
        assert (run.was_cut_off, run.output, run.usage) == (True, text, TOKENS)
        assert reason in run.error
        assert text in run.error
        for holder in (AgentRun(form), {"answer": form}, ("label", form), [form]):
            assert read_result(holder).was_cut_off


def test_a_cut_off_case_is_errored():
    case = r.evaluated(lambda question: chat("Ber", "length"))
    assert (case.status, case.output, case.usage) == ("errored", "Ber", TOKENS)
    assert "cut off at a token limit (length)" in case.error


@pytest.mark.parametrize(("reason", "status"), [("length", "errored"), ("stop", "passed")])
@pytest.mark.parametrize("returned", [lambda reply: [*r.QUESTION, reply], lambda r: r["content"]])
def test_the_last_recorded_response_tells_whether_the_answer_is_whole(reason, status, returned):
    def ask(question):
        record_step(chat("Oslo", "length"))
        record_step(last := chat("Bergen", reason))
        return returned(last["choices"][0]["message"])

    assert r.evaluated(ask).status == status


@pytest.mark.parametrize("change", [str.lower, lambda text: {"answer": text}, lambda text: None])
@pytest.mark.parametrize("later", [[], [chat("Fine")]])
def test_an_answer_that_is_no_reply_needs_every_recorded_reply_whole(change, later):
    def ask(question):
        for response in (chat("Ber", "length"), *later):
            record_step(response)
        return change("Ber")

    assert "accept_cut_off=True" in r.evaluated(ask).error
    accepted = r.evaluated(lambda question: AgentRun(ask(question), accept_cut_off=True))
    assert (accepted.status, accepted.output) == ("passed", change("Ber"))


def test_a_returned_response_decides_alone_and_its_message_does_not(clients):
    cut, whole = clients.fetch(chat("Ber", "length")), clients.fetch(chat("Bergen"))
    for returned, is_cut_off in [
        (whole, False),
        (cut.choices[0].message, True),
        (AgentRun(cut, accept_cut_off=True), True),
    ]:
        with Recording() as recording:
            record_step(cut)
        assert recording.merged(read_result(returned), returned).was_cut_off == is_cut_off


@pytest.mark.parametrize(
    ("reply", "tool"),
    [
        (claude("Oslo? I will search.", *CLAUDE_SEARCH, "Ber", "gen"), "web_search"),
        (responses(said("Oslo? I will search."), r.SEARCH, said("Bergen")), "web_search"),
        (
            gemini(
                {"text": "Oslo? I will count."},
                {"executableCode": {"code": "1"}},
                {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}},
                {"text": "Bergen"},
            ),
            "code_execution",
        ),
    ],
)
def test_text_before_a_hosted_tool_is_only_in_the_trace(clients, reply, tool):
    for form in clients.forms(reply):
        run = read_result(form)
        assert (run.output, run.tools_used) == ("Bergen", [tool])
        assert "I will" in run.steps[0]["content"]


def test_parsed_output_is_that_of_the_final_answer(clients):
    from pydantic import BaseModel

    class Key(BaseModel):
        key: int

    draft, final = said('{"key": 1}', phase="commentary"), said('{"key": 3}', phase="final_answer")
    clients.script(responses(draft, final), gemini({"text": '{"key": 3}'}))
    config = {"response_mime_type": "application/json", "response_schema": Key}
    for response in (
        clients.openai.responses.parse(model="m", input="?", text_format=Key),
        clients.gemini.models.generate_content(model="m", contents="?", config=config),
    ):
        assert read_result(response).output == Key(key=3)


def test_a_grounded_answer_used_a_search(clients):
    reply = gemini({"text": "Bergen"}, groundingMetadata={"webSearchQueries": ["city"]})
    assert read_result(clients.fetch(reply)).tools_used == ["google_search"]


@pytest.mark.parametrize(
    "reply",
    [
        gemini(GEMINI_CALL),
        ollama_chat("", tool_calls=[{"function": {"name": "find", "arguments": {"key": 3}}}]),
        bedrock(BEDROCK_CALL, reason="tool_use"),
    ],
)
def test_tool_calls(clients, reply):
    for form in clients.forms(reply):
        steps = [{"type": "model", "content": ""}, CALL]
        assert read_result(form) == AgentRun("", ["find"], steps, TOKENS)


def test_functions_that_google_genai_runs_itself_are_traced(clients):
    def find(key: int) -> str:
        return "found"

    clients.script(gemini(GEMINI_CALL), gemini({"text": "Bergen"}))
    config = {"tools": [find]}
    run = read_result(
        clients.gemini.models.generate_content(model="m", contents="?", config=config)
    )
    assert (run.output, run.steps[1], run.usage) == ("Bergen", CALL | {"result": "found"}, None)

    clients.script(gemini(GEMINI_CALL), gemini({"text": "Bergen"}))
    session = clients.gemini.chats.create(model="m", config=config)
    session.send_message("Where?")
    assert read_result(session.get_history()) == run


def test_a_list_of_bedrock_messages():
    result = {"toolResult": {"toolUseId": "t", "content": [{"text": "found"}]}}
    messages = [
        {"role": "user", "content": [{"text": "Where?"}]},
        bedrock(BEDROCK_CALL)["output"]["message"],
        {"role": "user", "content": [result]},
        bedrock({"text": "Bergen"})["output"]["message"],
    ]
    run = read_result(messages)
    assert (run.output, run.steps[1]) == ("Bergen", CALL | {"result": "found"})


def test_a_message_without_its_response(clients):
    completion, ollamas = clients.fetch(chat("Bergen")), clients.fetch(ollama_chat("Bergen"))
    for message in (
        completion.choices[0].message.model_dump(),
        ollamas.message,
        ollamas.message.model_dump(),
        clients.fetch(gemini({"text": "Bergen"})).candidates[0].content,
        clients.fetch(bedrock({"text": "Bergen"}))["output"]["message"],
    ):
        assert read_result(message).output == "Bergen"


@pytest.mark.parametrize("item", [r.MCP_LISTING, {"type": "not_invented_yet"}, {"id": "earlier"}])
def test_an_unknown_item_does_not_make_a_transcript_the_answer(item):
    run = read_result([*r.QUESTION, item, r.MCP_CALL, said("Bergen"), item])
    assert (run.output, run.tools_used, run.error) == ("Bergen", ["find"], None)


def test_a_transcript_is_paused_until_its_approval_is_answered():
    asked = [*r.QUESTION, said("May I?"), r.MCP_APPROVAL]
    approved = {"type": "mcp_approval_response", "approval_request_id": "mcp", "approve": True}
    assert read_result(asked).was_cut_off
    assert read_result([*asked, approved, said("Bergen")]).error is None


@pytest.mark.parametrize("kinds", [("compaction", "message"), ("compaction",)])
def test_every_iteration_of_an_anthropic_message_counts(clients, kinds):
    reply = claude("Bergen")
    counts = {"message": reply["usage"], "compaction": {"input_tokens": 900, "output_tokens": 90}}
    reply["usage"] = reply["usage"] | {"iterations": [counts[k] | {"type": k} for k in kinds]}
    assert [read_result(form).usage for form in clients.forms(reply)] == [Usage(950, 95)] * 5


@pytest.mark.parametrize("reply", ONE_OF_EACH)
def test_a_response_in_the_users_own_data_is_its_answer(clients, reply):
    pair = namedtuple("Pair", "reply seconds")
    for form in clients.forms(reply):
        for hold in (
            lambda one: (one, 0.2),
            lambda one: ("label", one),
            lambda one: pair(one, 0.2),
            lambda one: {"answers": [one], "asked": r.QUESTION},
        ):
            run = read_result(hold(form))
            assert (run.output, run.usage) == (hold("Bergen"), TOKENS)
            assert type(run.output) is type(hold(form))
            assert read_result(AgentRun(hold(form))) == run


@dataclasses.dataclass(frozen=True, slots=True)
class Timed:
    reply: object
    seconds: float


class Typed(pydantic.BaseModel):
    reply: object
    seconds: float


@attrs.frozen
class Attributed:
    reply: object
    seconds: float


class Structured(msgspec.Struct, frozen=True):
    reply: object
    seconds: float


@pytest.mark.parametrize("record", [Timed, Typed, Attributed, Structured])
def test_a_response_in_a_record_becomes_its_answer(clients, record):
    response = clients.fetch(chat("Os", "length"))
    held = record(reply=response, seconds=0.2)
    run = read_result(held)
    assert (run.output, run.usage) == (record(reply="Os", seconds=0.2), TOKENS)
    assert run.was_cut_off
    assert held.reply is response
    assert read_result([held]).output == [run.output]
    assert read_result(run.output) is None


@pytest.mark.parametrize("kind", [list, tuple])
def test_several_anthropic_responses_are_no_conversation(clients, kind):
    cut, whole = clients.forms(claude("Os", reason="max_tokens")), clients.forms(claude("Bergen"))
    for pair in zip(cut, whole, strict=True):
        run = read_result(kind(pair))
        assert (run.output, run.tools_used) == (kind(["Os", "Bergen"]), None)
        assert (run.usage, run.was_cut_off) == (Usage(100, 10), True)


def test_thinking_is_left_out_of_a_piece_of_a_response():
    output = bedrock({"text": "Bergen"})["output"]
    message = {"role": "assistant", "content": [{"text": "Bergen"}]}
    assert read_result(output).output == {"message": message}
    assert read_result(output["message"]["content"]).output == message["content"]
    assert read_result((output["message"], 1)).output == (message, 1)
    assert read_result((ollama_chat("Bergen")["message"], 1)).output == ("Bergen", 1)
    thinking = {"type": "thinking", "thinking": "Oslo?", "signature": "s"}
    for blocks in (
        claude(thinking, "Bergen")["content"],
        gemini({"text": "Bergen"})["candidates"][0]["content"]["parts"],
    ):
        assert read_result({"blocks": blocks}).output == {"blocks": blocks[1:]}


def test_a_response_is_found_deep_in_data_that_has_a_cycle():
    data = {"a": [[[[[[chat("Bergen")]]]]]]}
    data["self"] = data
    run = read_result(data)
    assert (run.output["a"], run.usage) == ([[[[[["Bergen"]]]]]], TOKENS)


@pytest.mark.parametrize("reply", ONE_OF_EACH[:-1])
def test_a_response_and_its_dump_are_one_call_and_two_samples_are_two(clients, reply):
    first, second = clients.fetch(reply), clients.fetch(reply)
    assert read_result({"raw": first.model_dump(), "answer": first}).usage == TOKENS
    assert read_result([first, second]).usage == Usage(100, 10)


def test_a_response_and_its_message_are_one_call(clients):
    response = clients.fetch(r.chat_call("find", key=3))
    run = read_result({"message": response.choices[0].message, "response": response})
    assert (run.tools_used, run.usage) == (["find"], TOKENS)


def test_the_calls_of_a_response_in_a_tuple_are_the_runs():
    assert read_result((r.chat_call("find", key=3), 0.2)).tools_used == ["find"]


@pytest.mark.parametrize("reply", ONE_OF_EACH)
@pytest.mark.parametrize("hold", [lambda one: one, lambda one: {"answer": one}])
def test_a_response_that_is_recorded_and_returned_counts_once(clients, reply, hold):
    first, second = clients.fetch(reply), clients.fetch(reply)
    with Recording() as recording:
        record_step(first)
        record_step(second)
        record_step(usage=(1, 1))
    assert recording.merged(read_result(hold(first)), hold(first)).usage == Usage(101, 11)


def test_two_calls_of_equal_size_both_count(clients):
    first, second = clients.fetch(chat("Oslo")), clients.fetch(chat("Bergen"))
    with Recording() as recording:
        record_step(usage=first.usage)
    assert recording.merged(read_result(second), second).usage == Usage(100, 10)
    assert recording.merged(read_result(first), first).usage == TOKENS


@pytest.mark.parametrize(
    "value",
    [
        {"candidates": ["Ann", "Bo"], "choices": ["A", "B"]},
        {"candidates": [], "data": [1], "output": "x"},
        {"candidates": [{"content": "text", "finish_reason": "hired"}]},
        {"done": True, "response": "Bergen", "model": "mine"},
        {"done": False, "message": "Working"},
        {"output": {"message": "Bergen"}, "stopReason": "tired"},
        {"answer": "Bergen", "finish_reason": "length"},
        {"role": "assistant", "content": "Bergen"},
        {"history": [{"role": "assistant", "content": [{"type": "text", "text": "Hi"}]}]},
        {"answer": "<think>a</think>b"},
        [{"role": "model", "parts": ["wing"]}],
        ("Bergen", {"parts": [1]}),
        {"response": "B", "done": True, "total_duration": 1.2, "intent": "x"},
        [{"role": "assistant", "content": "Hi"}, {"type": "card", "title": "T"}],
        {"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop", "intent": "x"},
        {"answer": "ok", "results": [{"Item": {}, "ResponseMetadata": {"HTTPStatusCode": 200}}]},
        {"type": "message", "stop_reason": None, "text": "x"},
        {"type": "message", "stop_reason": "done", "text": "x"},
        {"role": "assistant", "content": "B", "annotations": ["a"]},
        {"candidates": [], "prompt_feedback": "good"},
        {"answer": "B", "usage_metadata": {"prompt_token_count": 3}},
    ],
)
def test_the_users_own_data_stays_as_it_is(value):
    assert read_result(value) is None


def test_pieces_of_a_response_that_hold_no_reply_are_data(clients):
    completion = clients.fetch(r.chat_call("find", key=3))
    calls = completion.choices[0].message.tool_calls
    assert read_result({"answer": "Bergen", "usage": completion.usage, "calls": calls}) is None


def test_an_envelope_that_cannot_be_read_is_refused(clients):
    choice = clients.fetch(chat("Bergen")).choices[0]
    candidate = clients.fetch(gemini({"text": "Bergen"})).candidates[0]
    clients.script({"completion": "Bergen"})
    for envelope in (
        clients.bedrock.invoke_model(modelId="m", body="{}"),
        choice,
        choice.model_dump(),
        candidate,
        candidate.model_dump(),
        clients.fetch(claude("Bergen")).content,
        claude("Ber", reason=None),
        {"object": "chat.completion.chunk", "choices": [{"delta": {"content": "Ber"}}]},
    ):
        for value in (envelope, {"answer": envelope}, ("label", envelope), AgentRun(envelope)):
            with pytest.raises(UnreadableResult, match="def target"):
                read_result(value)


@pytest.mark.parametrize("name", ["gemini", "ollama", "bedrock"])
def test_a_client_is_no_target(clients, name):
    with pytest.raises(DeclarationError, match="names no model"):
        resolve_target(getattr(clients, name))
