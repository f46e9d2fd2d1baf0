"""OpenAI's chat completions and Responses, as objects or as their JSON."""

from pytest_evals.agents.run import AgentRun, CutOff, ReportedError
from pytest_evals.agents.sdks.blocks import add_turn, blocks_of
from pytest_evals.agents.sdks.conversation import last_turn, read_message
from pytest_evals.agents.sdks.stops import incomplete
from pytest_evals.agents.shapes import field, has, listed, tag
from pytest_evals.agents.trace import Trace

MODULES = ("openai",)
# A message as a dict has at least one of these if an SDK made it, and not the user.
_SDK_KEYS = frozenset({"refusal", "annotations", "audio", "reasoning_content", "thinking"})
_MESSAGE_KEYS = _SDK_KEYS | {
    *("role", "content", "tool_calls", "function_call", "parsed", "reasoning"),
    *("images", "tool_name", "provider_specific_fields"),
}


def read(value: object) -> AgentRun | None:
    kind, choices = tag(value, "object"), listed(value, "choices")
    if kind in ("chat.completion", "text_completion") or (choices and _is_choice(choices[0])):
        return read_completion(value)
    if kind == "response" and isinstance(field(value, "output"), list):
        return read_responses_api(value)
    if tag(value, "role") == "assistant" and _is_sdk_message(value):
        return _from_message(value)
    return None


def _is_choice(choice: object) -> bool:
    """Some compatible servers leave out the completion's `object`."""
    is_reply = tag(field(choice, "message"), "role") == "assistant"
    return is_reply and tag(choice, "finish_reason") is not None


def _is_sdk_message(message: object) -> bool:
    if not isinstance(message, dict):
        return has(message, "role", "content", "tool_calls")
    if message.keys() == {"role", "content"}:
        # This is Bedrock's message, or Anthropic's as it is sent back, if it is made of blocks.
        blocks = [block for block in listed(message, "content") if not isinstance(block, str)]
        return any(tag(one, "type") in ("text", "tool_use") for one in blocks_of(blocks))
    if not all(tag(one, "type") for one in listed(message, "annotations")):
        return False
    return message.keys() <= _MESSAGE_KEYS and not _SDK_KEYS.isdisjoint(message)


def _from_message(message: object) -> AgentRun:
    run = read_message(message, parsed=field(message, "parsed"))
    run.is_response = False  # A message does not say how its response ended.
    return run


def read_completion(completion: object) -> AgentRun:
    usage = field(completion, "usage")
    if not (choices := listed(completion, "choices")):
        error = _reported_error(completion) or "The completion has no choices."
        return AgentRun("", usage=usage, error=error)
    choice = choices[0]
    message = field(choice, "message") or {"content": tag(choice, "text")}
    reason = "error" if field(choice, "error") else field(choice, "finish_reason")
    run = read_message(message, reason, usage, field(message, "parsed"))
    if why := _reported_error(choice):
        run.error = CutOff(f"{run.error} The provider says: {why}", why.code)
    return run


def read_responses_api(response: object) -> AgentRun:
    trace = Trace()
    error: str | None = add_turn(trace, field(response, "output"))
    status = tag(response, "status")
    if why := _reported_error(response):
        error = why
    elif status == "incomplete":
        error = incomplete(response, trace.answer)
    elif status not in (None, "completed"):
        error = f"The response has the status {status!r}."
    return last_turn(trace, field(response, "usage"), _parsed_answer(response), error)


def _reported_error(holder: object) -> ReportedError | None:
    """The error that came inside a 200. Its code tells whether to try again."""
    error = field(holder, "error")
    if message := tag(error, "message"):
        return ReportedError(message, field(error, "code"))
    return None


def _parsed_answer(response: object) -> object:
    """`output_parsed` gives the first message's, which may be commentary."""
    items = [item for item in listed(response, "output") if tag(item, "phase") != "commentary"]
    parsed = [field(block, "parsed") for item in items for block in listed(item, "content")]
    return next((one for one in reversed(parsed) if one is not None), None)
