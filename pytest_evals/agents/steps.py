"""Bring a user's own steps into the one form of a trace."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from pytest_evals.store.records import Step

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
    return [] if "model" in kinds and kinds <= {"model", "note", "reasoning"} else None


def as_step(given: object) -> Step:
    """A user's step as a new dict with a "type". Their own keys are kept."""
    step = _fields_of(given)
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


def _fields_of(given: Any) -> Step:
    if isinstance(given, Mapping):
        return dict(given)
    for listing in ("__dataclass_fields__", "__struct_fields__", "__pydantic_fields__", "_fields"):
        if names := getattr(type(given), listing, None):
            return {name: getattr(given, name, None) for name in names}
    public = {k: v for k, v in getattr(given, "__dict__", {}).items() if not k.startswith("_")}
    return public or {"content": given}


def _is_call(step: Step) -> bool:
    if isinstance(step.get("tool"), str):
        return True
    return isinstance(step.get("name"), str) and not _SIGNS_OF_A_CALL.isdisjoint(step)


def decoded(arguments: object) -> Any:
    """Models write arguments as JSON text. What is not a JSON object is kept as it was written."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return msgspec.json.decode(arguments, type=dict)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return arguments
