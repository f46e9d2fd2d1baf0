"""Gemini's responses and chat histories: google-genai's objects, their dumps, or the API's JSON."""

from collections.abc import Sequence

from pytest_evals.agents.run import AgentRun, Conversation, CutOff
from pytest_evals.agents.sdks.blocks import add_reply, add_tool_block
from pytest_evals.agents.sdks.conversation import last_turn
from pytest_evals.agents.sdks.stops import stop_error
from pytest_evals.agents.shapes import declares, field, has, listed, tag
from pytest_evals.agents.trace import Trace

MODULES = ("google.genai",)
# The keys of a response, in lower case and without underscores, to match both of its spellings.
_RESPONSE_KEYS = frozenset(
    {
        *("candidates", "promptfeedback", "usagemetadata", "modelversion", "modelstatus"),
        *("responseid", "createtime", "sdkhttpresponse", "parsed"),
        "automaticfunctioncallinghistory",
    }
)


def read(value: object) -> AgentRun | None:
    if isinstance(value, list | tuple):
        return _from_history(value)
    if _is_reply(value):
        trace = _follow([value])
        return AgentRun.exactly(trace.answer, trace.tools_used or None, trace.steps)
    if not isinstance(value, dict) and not has(value, "candidates"):
        return None
    if candidates := listed(value, "candidates"):
        return _from_response(value, candidates[0]) if _is_candidate(candidates[0]) else None
    if isinstance(value, dict) and not _has_only_response_keys(value):
        return None
    usage = _field(value, "usage_metadata")
    if blocked := _text(_field(value, "prompt_feedback"), "block_reason"):
        return AgentRun("", usage=usage, error=CutOff(f"The prompt was blocked ({blocked})."))
    is_sdks = has(value, "prompt_feedback") or declares(value, "sdk_http_response")
    if is_sdks or _field(usage, "prompt_token_count") is not None:
        return AgentRun("", usage=usage, error="The response has no candidates.")
    return None


def _has_only_response_keys(value: dict[object, object]) -> bool:
    """A user's own dict may well keep a response's tokens or feedback beside the answer."""
    return all(str(key).replace("_", "").lower() in _RESPONSE_KEYS for key in value)


def _from_response(response: object, candidate: object) -> AgentRun:
    # When the SDK runs functions itself, this holds the prompt and the turns before the last.
    history = listed(response, "automatic_function_calling_history")
    earlier_turns = history[_after_last_question(history) :]
    reply = {"role": "model", "parts": listed(field(candidate, "content"), "parts")}
    trace = _follow([*earlier_turns, reply])
    _add_grounding(trace, candidate)
    # The SDK drops the tokens of those turns, and a part of the total would mislead.
    usage = None if earlier_turns else _field(response, "usage_metadata")
    error = stop_error(_text(candidate, "finish_reason"), trace.answer)
    return last_turn(trace, usage, field(response, "parsed"), error)


def _from_history(contents: Sequence[object]) -> AgentRun | None:
    if not all(declares(one, "parts") for one in contents) or not any(map(_is_reply, contents)):
        return None
    trace = _follow(contents)
    run = Conversation.exactly(trace.answer, trace.tools_used, trace.steps)
    run.earlier_steps = lambda: len(_follow(contents[: _after_last_question(contents)]).steps)
    return run


def _is_reply(content: object) -> bool:
    parts = listed(content, "parts")
    return tag(content, "role") == "model" and bool(parts) and not isinstance(parts[0], str)


def _is_candidate(candidate: object) -> bool:
    has_parts = isinstance(field(field(candidate, "content"), "parts"), list)
    return has_parts or (_text(candidate, "finish_reason") or "").isupper()


def _after_last_question(contents: Sequence[object]) -> int:
    """The results of functions are the user's messages too."""
    for at in reversed(range(len(contents))):
        is_result = any(_field(part, "function_response") for part in listed(contents[at], "parts"))
        if tag(contents[at], "role") != "model" and not is_result:
            return at + 1
    return 0


def _follow(contents: Sequence[object]) -> Trace:
    trace = Trace()
    turns: list[tuple[bool, list[dict[str, object]]]] = []
    for content in contents:
        is_reply = tag(content, "role") == "model"
        # The history of a streamed chat has an entry for each chunk of a reply.
        if not (is_reply and turns and turns[-1][0]):
            turns.append((is_reply, []))
        turns[-1][1].extend(map(_as_block, listed(content, "parts")))
    for is_reply, blocks in turns:
        if is_reply:
            add_reply(trace, blocks)
        for block in blocks:
            add_tool_block(trace, block)
    return trace


def _as_block(part: object) -> dict[str, object]:
    """A part in the form of Anthropic's blocks. A call with no id is known by its name."""
    if call := _field(part, "function_call"):
        name = tag(call, "name")
        return _call_block("tool_use", tag(call, "id") or name, name, field(call, "args") or {})
    if result := _field(part, "function_response"):
        return _result_block(tag(result, "id") or tag(result, "name"), field(result, "response"))
    if code := _field(part, "executable_code"):
        return _call_block("server_tool_use", "code", "code_execution", {"code": tag(code, "code")})
    if result := _field(part, "code_execution_result"):
        key = "result" if _text(result, "outcome") == "OUTCOME_OK" else "error"
        return _result_block("code", {key: field(result, "output")})
    if call := _field(part, "tool_call"):
        name = _text(call, "tool_name") or (_text(call, "tool_type") or "tool").lower()
        return _call_block("server_tool_use", tag(call, "id"), name, field(call, "args"))
    if result := _field(part, "tool_response"):
        return _result_block(tag(result, "id"), field(result, "response"))
    if field(part, "thought"):
        return {"type": "thinking"}
    return {"type": "text", "text": tag(part, "text")}


def _call_block(kind: str, id: object, name: object, arguments: object) -> dict[str, object]:
    return {"type": kind, "id": id, "name": name, "input": arguments}


def _result_block(id: object, response: object) -> dict[str, object]:
    """The SDK wraps what a function returns or raises in a dict of one key."""
    is_error = False
    if isinstance(response, dict) and response.keys() in ({"result"}, {"error"}):
        is_error = "error" in response
        (response,) = response.values()
    return {"type": "tool_result", "tool_use_id": id, "content": response, "is_error": is_error}


def _add_grounding(trace: Trace, candidate: object) -> None:
    """A search with Google shows only in the metadata, unless its call was asked for too."""
    queries = _field(_field(candidate, "grounding_metadata"), "web_search_queries")
    if queries and not any(name.startswith("google_search") for name in trace.tools_used):
        trace.call(None, "google_search", {"queries": queries})


def _field(value: object, name: str) -> object:
    """The SDK writes `finish_reason` where the API writes `finishReason`."""
    if isinstance(value, dict) and name not in value:
        first, *others = name.split("_")
        return value.get(first + "".join(map(str.title, others)))
    return field(value, name)


def _text(value: object, name: str) -> str | None:
    """A field that holds text or a member of one of the SDK's enums."""
    found = _field(value, name)
    found = getattr(found, "value", found)
    return found if isinstance(found, str) else None
