"""Bring a user's own steps into the one form of a trace."""

from collections.abc import Iterable, Mapping

import msgspec

from pytest_evals.agents.shapes import listed
from pytest_evals.store.records import Step
from pytest_evals.values.fields import fields_of

_SIGNS_OF_A_CALL = frozenset({"arguments", "args", "result", "error"})


def tool_names(steps: Iterable[Step]) -> list[str]:
    return [step["name"] for step in steps if step["type"] == "tool"]


def count_turns(steps: Iterable[Step]) -> int:
    return sum(step["type"] == "model" for step in steps)


def last_reply(steps: list[Step]) -> str | None:
    return next((step.get("content") for step in reversed(steps) if step["type"] == "model"), None)


def tools_shown(steps: list[Step]) -> list[str] | None:
    """The tools that a user's trace shows. Notes alone, or unknown kinds of step, cannot tell."""
    if lacks_tools(steps):
        return None
    if names := tool_names(steps):
        return names
    kinds = {step["type"] for step in steps}
    if "model" in kinds and kinds <= {"model", "note", "reasoning", "retrieval", "span"}:
        return []
    return None


def unknown_note(unknown: list[str], why: str) -> Step:
    """The note which says that a run's "tools", its "tokens" or both are unknown."""
    content = f"The {' and '.join(unknown)} are unknown. {why}"
    return {"type": "note", "content": content, "unknown": unknown}


def lacks_tools(steps: Iterable[Step]) -> str | None:
    """The text of the note which says that tool calls may be missing from the trace, if any."""
    return next((step["content"] for step in steps if "tools" in _unknown(step)), None)


def own_steps(steps: Iterable[Step]) -> list[Step]:
    """The steps that an agent is said to have taken.

    Reasoning is part of a turn, and a span holds other steps. Retrievals are recorded unasked, also
    where the turns and tool calls are unknown.
    """
    others = ("reasoning", "span", "retrieval")
    return [step for step in steps if step["type"] not in others and not _unknown(step)]


def _unknown(step: Step) -> list[object]:
    is_ours = step["type"] == "note" and "content" in step
    return listed(step, "unknown") if is_ours else []


def as_step(given: object) -> Step:
    """A user's step as a new dict with a "type". Their own keys are kept."""
    step = dict(fields_of(given) or {"content": given})
    if step.get("type") is None:
        step["type"] = "tool" if _is_call(step) else "note"
    step["type"] = str(getattr(step["type"], "value", step["type"]))
    if step["type"] == "tool":
        step["name"] = tool_name(step.get("name") or step.get("tool") or "unnamed")
        if "arguments" in step or "args" in step:
            step["arguments"] = decoded(step.get("arguments", step.get("args")))
    return step


def tool_name(tool: object) -> str:
    """The name of a tool given as text, an enum member, a function, or a record with a name."""
    if isinstance(tool, Mapping):
        return tool_name(tool.get("name") or tool.get("tool") or tool.get("function"))
    names = (getattr(tool, attribute, None) for attribute in ("value", "name", "__name__"))
    return next((name for name in names if isinstance(name, str)), None) or str(tool)


def _is_call(step: Step) -> bool:
    if isinstance(step.get("tool"), str):
        return True
    return isinstance(step.get("name"), str) and not _SIGNS_OF_A_CALL.isdisjoint(step)


def decoded(arguments: object) -> object:
    """Models write arguments as JSON text. What is not a JSON object is kept as it was written."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return msgspec.json.decode(arguments, type=dict)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return arguments
