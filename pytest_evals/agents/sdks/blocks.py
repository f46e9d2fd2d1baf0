"""The blocks that make up a message: which of them are its answer, and which are tool calls.

Anthropic's blocks, the items of a Response, and LangChain's copies of both carry a `type`.
Bedrock's and Gemini's are first brought into Anthropic's form.
"""

from collections.abc import Iterator, Sequence

from pytest_evals.agents.run import CutOff
from pytest_evals.agents.sdks.stops import cut_off
from pytest_evals.agents.shapes import field, listed, tag
from pytest_evals.agents.trace import Trace

_TEXT_KINDS = frozenset({"text", "input_text", "output_text", "refusal"})
# The caller runs these tools, so a reply that asks for one ends there.
_CLIENT_CALLS = frozenset({"tool_use", "tool_call", "function_call", "custom_tool_call"})


def blocks_of(content: object) -> list[object]:
    """A message's content, or a Response's output, as one flat list of blocks."""
    return list(_flattened(content))


def text_of(content: object) -> str:
    """All the text of a message, without its thinking, images or tool calls."""
    return "".join(map(_text_in, blocks_of(content)))


def add_reply(trace: Trace, blocks: Sequence[object]) -> None:
    """Add a model's turn. Its step keeps all the text, though only the last part may answer."""
    passages, answers = [""], [""]
    for block in blocks:
        if tag(block, "phase") == "commentary":
            passages += [_text_in(block), ""]
        elif _is_hosted_call(block):
            # What came before it, such as "Let me search.", only announced the call.
            passages.append("")
            answers.append("")
        else:
            passages[-1] += _text_in(block)
            answers[-1] += _text_in(block)
    final = [block for block in blocks if tag(block, "phase") == "final_answer"]
    answer = text_of(final) or next(filter(str.strip, reversed(answers)), answers[-1])
    trace.model("\n\n".join(filter(None, passages)), answer)


def add_turn(trace: Trace, items: object) -> CutOff | None:
    """Add a model's turn and its tool calls. Return the error that its blocks show, if any."""
    blocks = blocks_of(items)
    add_reply(trace, blocks)
    for block in blocks:
        add_tool_block(trace, block)
    return unfinished(blocks, trace.answer)


def add_tool_block(trace: Trace, block: object) -> None:
    """Add a block that is a tool's call or its result. Any other is passed over."""
    kind = tag(block, "type") or ""
    call_id = field(block, "call_id") or field(block, "id")
    if kind.endswith("tool_result"):
        call_id = field(block, "tool_use_id") or field(block, "tool_call_id")
        failed = bool(field(block, "is_error")) or tag(block, "status") == "error"
        trace.result(call_id, result_of(_first_of(block, "content", "output")), failed=failed)
    elif kind.endswith("_call_output"):
        trace.result(call_id, result_of(field(block, "output")))
    elif _is_call(block):
        trace.call(call_id, _tool_name(block), arguments_of(block))
        if error := field(block, "error"):
            trace.result(call_id, error, failed=True)
        elif (output := field(block, "output")) is not None:
            trace.result(call_id, output)


def is_client_call(block: object) -> bool:
    return tag(block, "type") in _CLIENT_CALLS


def unfinished(blocks: Sequence[object], answer: str) -> CutOff | None:
    """The error of a reply whose own blocks show that it has no final answer."""
    kinds = {tag(block, "type") for block in blocks}
    if "mcp_approval_request" in kinds:
        return cut_off("mcp_approval_request", answer)
    if any(tag(block, "message_status") == "incomplete" for block in blocks):
        return cut_off("incomplete", answer)
    if answer.strip() or any(map(_is_call, blocks)):
        return None
    if "refusal" in kinds:
        return cut_off("refusal", answer)
    if any(tag(block, "phase") == "commentary" for block in blocks):
        return cut_off("only commentary", text_of(blocks))
    return None


def arguments_of(call: object) -> object:
    return _first_of(call, "arguments", "args", "input", "action")


def result_of(content: object) -> object:
    if isinstance(content, list):
        blocks = [_typed(part) for part in content]
        if all(tag(block, "type") in _TEXT_KINDS for block in blocks):
            return text_of(blocks)
    return content


def _flattened(content: object) -> Iterator[object]:
    if isinstance(content, list | tuple):
        for part in content:
            yield from _flattened(part)
    elif isinstance(content, str):
        yield {"type": "text", "text": str(content)}
    elif tag(content, "type") == "message" or tag(content, "role") == "assistant":
        marks = {"phase": tag(content, "phase"), "message_status": tag(content, "status")}
        for block in _flattened(field(content, "content")):
            if (kind := tag(block, "type")) in _TEXT_KINDS:
                block = {"type": kind, "text": _text_in(block)} | marks
            yield block
    elif tag(content, "type") == "non_standard":
        # This is how LangChain wraps a block that it has no form of its own for.
        yield from _flattened(field(content, "value"))
    elif content is not None:
        yield _typed(content)


def _typed(block: object) -> object:
    """Bedrock names a block's kind by its only key."""
    if not isinstance(block, dict) or "type" in block:
        return block
    if "text" in block and not block.get("thought"):
        return {"type": "text", "text": block["text"]}
    if cited := block.get("citationsContent"):
        return {"type": "text", "text": text_of(listed(cited, "content"))}
    if call := block.get("toolUse"):
        typed = {"type": tag(call, "type") or "tool_use", "id": field(call, "toolUseId")}
        return typed | {"name": field(call, "name"), "input": field(call, "input")}
    if result := block.get("toolResult"):
        typed = {"type": "tool_result", "tool_use_id": field(result, "toolUseId")}
        return typed | {"content": field(result, "content"), "status": field(result, "status")}
    return block


def _text_in(block: object) -> str:
    if tag(block, "type") in _TEXT_KINDS:
        return tag(block, "text") or tag(block, "refusal") or ""
    return ""


def _is_call(block: object) -> bool:
    # LangChain gives a server's list of tools the form of a call.
    is_listing = tag(block, "name") == "mcp_list_tools"
    return (tag(block, "type") or "").endswith(("tool_use", "_call")) and not is_listing


def _is_hosted_call(block: object) -> bool:
    return _is_call(block) and not is_client_call(block)


def _tool_name(call: object) -> str:
    # LangChain names every MCP call "remote_mcp", and web_search_call and its like have no name.
    name = tag(field(call, "extras"), "tool_name") or tag(call, "name")
    return name or str(field(call, "type")).removesuffix("_call")


def _first_of(block: object, *names: str) -> object:
    values = (field(block, name) for name in names)
    return next((value for value in values if value is not None), None)
