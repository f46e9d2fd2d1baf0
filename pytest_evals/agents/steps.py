"""Bring a user's own steps into the one form of a trace."""

from collections.abc import Iterable, Mapping

import msgspec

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
    if names := tool_names(steps):
        return names
    kinds = {step["type"] for step in steps}
    if "model" in kinds and kinds <= {"model", "note", "reasoning", "retrieval"}:
        return []
    return None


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
