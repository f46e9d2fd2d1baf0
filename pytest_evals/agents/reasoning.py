"""Take a leading reasoning block, such as `<think>...</think>`, out of an answer."""

import re
from copy import copy
from typing import NamedTuple

from pytest_evals.agents.run import AgentRun, CutOff
from pytest_evals.store.records import Step

_OPENING_TAG = re.compile(r"\s*<(think|thinking)>")
_CODE_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")
_NEVER_CLOSED = CutOff("The reply was cut off: its reasoning block never closes.")


class _Parts(NamedTuple):
    reasoning: str
    # None if the reasoning never ends.
    answer: str | None


def may_hold_reasoning(text: str) -> bool:
    """A quick test that spares nearly every answer the full one."""
    return "<" in text and "think" in text


def without_reasoning(run: AgentRun) -> AgentRun:
    """The run with its reasoning in the trace and not in the answer; itself if there is none."""
    if not isinstance(run.output, str) or (parts := _split(run.output)) is None:
        return run
    run = copy(run)
    run.output, run.is_read = parts.answer or "", True
    if parts.reasoning and not is_in_a_model_step(parts.reasoning, run.steps):
        run.steps = [*run.steps, {"type": "reasoning", "content": parts.reasoning}]
    if parts.answer is None:
        run.error = run.error or _NEVER_CLOSED
    return run


def is_in_a_model_step(reasoning: object, steps: list[Step]) -> bool:
    """A model's step holds all that it wrote, so its reasoning needs no step of its own."""
    replies = (step.get("content") for step in steps if step["type"] == "model")
    return any(isinstance(reply, str) and str(reasoning) in reply for reply in replies)


def _split(text: str) -> _Parts | None:
    if not may_hold_reasoning(text):
        return None
    if _OPENING_TAG.match(text):
        return _split_at_closing_tags(text)
    return _split_at_lone_tag(text)


def _split_at_closing_tags(text: str) -> _Parts:
    """Blocks that follow one another are all reasoning."""
    blocks, position = [], 0
    while opening := _OPENING_TAG.match(text, position):
        closing_tag = f"</{opening[1]}>"
        end = text.find(closing_tag, opening.end())
        if end < 0:
            blocks.append(text[opening.end() :])
            return _Parts("".join(blocks).strip(), None)
        blocks.append(text[opening.end() : end])
        position = end + len(closing_tag)
    return _Parts("".join(blocks).strip(), _trimmed(text[position:]))


def _split_at_lone_tag(text: str) -> _Parts | None:
    """Some chat templates put the opening tag in the prompt, so the reply has only the other."""
    position, open_fence = 0, ""
    for line in text.split("\n"):
        fence = _CODE_FENCE.match(line)
        if open_fence:
            if fence and fence[1].startswith(open_fence) and line.strip() == fence[1]:
                open_fence = ""
        elif fence:
            open_fence = fence[1]
        elif line.startswith("</think>"):
            answer = text[position + len("</think>") :]
            return _Parts(text[:position].strip(), _trimmed(answer))
        elif line.lstrip().startswith("<think>") and "</think>" not in line:
            return None  # The next closing tag is not alone: it ends a block inside the answer.
        position += len(line) + 1
    return None


def _trimmed(answer: str) -> str:
    """Drop the space after the block, but not the indentation of an answer that is code."""
    space = answer[: len(answer) - len(answer.lstrip())]
    if "\n" in space:
        return answer[space.rindex("\n") + 1 :]
    return answer.lstrip()
