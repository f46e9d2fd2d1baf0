"""Join the steps that were recorded with those of the returned run, counting each once."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

from pytest_evals.agents.reasoning import is_in_a_model_step
from pytest_evals.agents.run import AgentRun, Conversation
from pytest_evals.agents.same_retrieval import is_same_retrieval, joined_retrieval
from pytest_evals.agents.steps import tool_names
from pytest_evals.store.records import Step

# Whether two steps of one kind, a recorded and a returned one, are the same.
Rule: TypeAlias = Callable[[Step, Step], bool]


def merge_steps(recorded: list[Step], returned: list[Step]) -> list[Step]:
    """Both traces in order. A step seen from both sides appears once, with the keys of both.

    The returned steps keep their order. A step that was only recorded goes before the next step
    that both sides have, or else after the last one.
    """
    returned = [step for step in returned if not _is_recorded_reasoning(step, recorded)]
    return interleaved(recorded, returned, match_steps(recorded, returned), _joined)


def interleaved(
    recorded: list[Step],
    returned: list[Step],
    matched: dict[int, int],
    join: Callable[[Step, Step], Step],
) -> list[Step]:
    """The same, given what `match_steps` has found."""
    merged = [dict(step) for step in returned]
    before: dict[int, list[Step]] = {}
    only_recorded: list[Step] = []
    for index, step in enumerate(recorded):
        if (at := matched.get(index)) is None:
            only_recorded.append(step)
        else:
            merged[at] = join(step, merged[at])
            before[at], only_recorded = only_recorded, []
    after_last_match = max(matched.values(), default=-1) + 1
    before[after_last_match] = only_recorded
    ordered = [step for at, own in enumerate(merged) for step in (*before.pop(at, ()), own)]
    return ordered + before.get(len(merged), [])


def without_history(
    recorded: list[Step], run: Conversation, rules: Sequence[Rule] = ()
) -> AgentRun:
    """Where responses were recorded, turns before them and the last question were only given."""
    matched = match_steps(recorded, run.steps, rules)
    turns = [at for at in matched.values() if run.steps[at]["type"] == "model"]
    if not turns or not (earlier := run.earlier_steps()):
        return run
    steps = run.steps[min(earlier, *matched.values()) :]
    return AgentRun.exactly(run.output, tool_names(steps), steps)


def merge_tools(steps: list[Step], declared: list[str]) -> list[str]:
    """The calls in the trace, and those that the run names but has no step for."""
    traced = tool_names(steps)
    if Counter(traced) <= Counter(declared):
        return declared
    return traced + list((Counter(declared) - Counter(traced)).elements())


def same_call(one: Step, other: Step) -> bool:
    if "arguments" not in one or "arguments" not in other:
        return True
    return _equal(one["arguments"], other["arguments"])


def is_answered(step: Step) -> bool:
    return "result" in step or "error" in step


def _joined(recorded: Step, returned: Step) -> Step:
    if recorded["type"] == "retrieval":
        return joined_retrieval(recorded, returned)
    return recorded | returned


def _is_recorded_reasoning(step: Step, recorded: list[Step]) -> bool:
    return step["type"] == "reasoning" and is_in_a_model_step(step.get("content"), recorded)


def match_steps(
    recorded: list[Step], returned: list[Step], rules: Sequence[Rule] = ()
) -> dict[int, int]:
    """The index in `returned` of each recorded step that is there too."""
    free: dict[tuple[str, str], list[int]] = {}
    for index, step in enumerate(returned):
        free.setdefault(_kind(step), []).append(index)
    matched: dict[int, int] = {}
    # From the end: a returned response is the last of the turns that were recorded. A sub-agent's
    # step comes after all others, or it could lend its times to its caller's step that is alike.
    order = sorted(range(len(recorded)), key=lambda index: ("parent" in recorded[index], -index))
    for matches in rules or (same_step, _same_tool_run):
        for index in order:
            step = recorded[index]
            if index in matched:
                continue
            candidates = free.get(_kind(step), [])
            for at in reversed(range(len(candidates))):
                if matches(step, returned[candidates[at]]):
                    matched[index] = candidates.pop(at)
                    break
    return matched


def _kind(step: Step) -> tuple[str, str]:
    return step["type"], step["name"] if step["type"] == "tool" else ""


def same_step(recorded: Step, returned: Step) -> bool:
    if recorded["type"] == "tool":
        return same_call(recorded, returned)
    if recorded["type"] == "model":
        return _equal(recorded.get("content"), returned.get("content"))
    if recorded["type"] == "retrieval" and is_same_retrieval(recorded, returned):
        return True
    return _equal(recorded, returned)


def _same_tool_run(recorded: Step, returned: Step) -> bool:
    """A tool that records itself sees its arguments after the SDK has converted them."""
    return recorded["type"] == "tool" and is_answered(returned)


def _equal(one: object, other: object) -> bool:
    try:
        return bool(one == other)
    except Exception:  # Arrays have no single truth value.
        return False
