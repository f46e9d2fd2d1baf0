"""Scorers of what an agent did on the way to its answer."""

from collections import Counter
from collections.abc import Hashable
from typing import Literal, NamedTuple

from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.steps import lacks_tools, own_steps
from pytest_evals.scoring.bound import BoundScorer, Reads
from pytest_evals.scoring.builtin import Scorer, factory, is_count, require_option
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.describing import describe
from pytest_evals.scoring.differences import Matcher, canonical
from pytest_evals.scoring.json_text import json_or_text
from pytest_evals.scoring.references import json_reference, python_literal
from pytest_evals.scoring.score import Score, ScorerError, shown
from pytest_evals.scoring.values import Data
from pytest_evals.store.records import Step
from pytest_evals.values.secrets import shortened

_ARGUMENT_KEYS = (
    "arguments",
    "args",
    "kwargs",
    "input",
    "parameters",
    "input_parameters",
    "inputParameters",
)
# These name a call, or tell of its outcome or its purpose, so they cannot be misspelt arguments.
_OTHER_KEYS = frozenset(
    {"name", "tool", "id", "call_id", "type"}
    | {"result", "output", "error", "description", "reasoning"}
)
# Arguments that the reference leaves open, or that the run did not record.
_UNSTATED = object()


class _ToolCall(NamedTuple):
    name: str
    #: In their canonical form, which is what is compared.
    arguments: Hashable = _UNSTATED
    #: The same arguments as data, to say how they differ.
    data: Data = None

    @classmethod
    def with_arguments(cls, name: str, data: Data) -> "_ToolCall":
        return cls(name, canonical(data), data)

    @property
    def key(self) -> Hashable:
        return self.name, self.arguments

    def accepts(self, made: "_ToolCall") -> bool:
        return self.name == made.name and self.arguments in (_UNSTATED, made.arguments)

    def difference_from(self, wanted: "_ToolCall") -> str:
        return next(Matcher().differences(self.data, wanted.data)).sentence("what it was given")


@factory('"search"')
def used_tool(name: str) -> Scorer:
    """The run called the tool of exactly this name, even if the call failed.

    A run that cannot tell which tools it called, such as plain text, is an error, not False.
    """
    require_option(isinstance(name, str) and name != "", "used_tool", "the name", name, "text")

    def call(context: TrialContext) -> bool:
        return name in _tools_used(context.run)

    return _run_scorer(BoundScorer(call, describe("used_tool", name), reads=Reads.NOTHING))


def _run_scorer(bound: BoundScorer) -> Scorer:
    return Scorer(lambda: bound._replace(quick=True, wants_run=True))


def _tools_used(run: AgentRun) -> list[str]:
    if run.tools_used is None:
        raise ScorerError(
            lacks_tools(run.steps)
            or "This run cannot tell which tools it called. Return the agent's whole result, its "
            "list of messages, or AgentRun(answer, tools_used=[...]), not the answer alone."
        )
    return run.tools_used


@factory("10")
def max_steps(n: int) -> Scorer:
    """The run's trace has at most `n` steps: model turns, tool calls and recorded notes.

    A run with no trace counts its `tools_used`. One that has neither is an error.
    """
    require_option(is_count(n), "max_steps", "n", n, "a whole number")

    def call(context: TrialContext) -> float:
        run = context.run
        if why := lacks_tools(run.steps):
            raise ScorerError(f"This run's steps cannot be counted. {why}")
        steps = own_steps(run.steps)
        if not steps and run.tools_used is None:
            raise ScorerError(
                "This run has no steps to count. Return the agent's whole result, its list of "
                "messages, or AgentRun(answer, steps=[...]), not the answer alone."
            )
        count = max(len(steps), len(run.tools_used or ()))
        return True if count <= n else Score(0, f"{count} steps, more than {n}")

    return _run_scorer(BoundScorer(call, describe("max_steps", n), reads=Reads.NOTHING))


@factory("")
def tools_match(
    order: Literal["exact", "subsequence", "any"] = "exact", arguments: bool = True
) -> Scorer:
    """The run made the tool calls that the reference lists.

    "exact" wants those calls, in order, and no others. "subsequence" wants them in order and
    "any" in any order; both allow other calls, so both pass an empty list. A call listed twice
    must be made twice. An entry is a name, which accepts any arguments, or a mapping with `name`
    and `arguments` (or `args`, `kwargs`, `input`, `parameters`, `input_parameters`), compared as
    by `json_equals`. It is an error if the run did not record what is to be compared.
    """
    valid = isinstance(order, str) and order in _FAULT_FINDERS
    require_option(valid, "tools_match", "order", order, '"exact", "subsequence" or "any"')
    require_option(arguments in (True, False), "tools_match", "arguments", arguments, "a bool")

    def call(context: TrialContext) -> float:
        wanted = _expected_calls(context.expected, arguments)
        compared = {want.name for want in wanted if want.arguments is not _UNSTATED}
        fault = _FAULT_FINDERS[order](_calls_made(context.run, compared), wanted)
        return True if fault is None else Score(0, shortened(fault, 300))

    reads = Reads.TOOL_ARGUMENTS if arguments else Reads.NOTHING
    description = describe("tools_match", order=order, arguments=arguments)
    return _run_scorer(BoundScorer(call, description, needs_expected=True, reads=reads))


def _expected_calls(expected: object, with_arguments: bool) -> list[_ToolCall]:
    entries = _from_cell(expected)
    if not isinstance(entries, list):
        entries = [entries]
    return [_expected_call(entry, with_arguments) for entry in entries]


def _from_cell(value: object) -> Data:
    """JSON is tried first, because Python reads some of its escapes differently."""
    data = json_or_text(value)
    return json_reference(python_literal(data)) if isinstance(data, str) else data


def _expected_call(entry: Data, with_arguments: bool) -> _ToolCall:
    if isinstance(entry, dict) and isinstance(entry.get("function"), dict):
        entry = entry["function"]
    fields = entry if isinstance(entry, dict) else {"name": entry}
    name = fields.get("name") or fields.get("tool")
    if not isinstance(name, str) or "," in name:
        raise ScorerError(
            f"tools_match cannot read {shown(entry)} as a tool call. The reference must be a "
            'list such as ["search", {"name": "book", "arguments": {"seat": "4A"}}].'
        )
    if not with_arguments:
        return _ToolCall(name)
    for key in _ARGUMENT_KEYS:
        if fields.get(key) is not None:
            return _ToolCall.with_arguments(name, _from_cell(fields[key]))
    if unknown := sorted(fields.keys() - _OTHER_KEYS - set(_ARGUMENT_KEYS)):
        raise ScorerError(
            f"The expected call of {name} has the key {shown(unknown[0])}, which would be "
            'ignored. Put the arguments under "arguments".'
        )
    return _ToolCall(name)


def _calls_made(run: AgentRun, compared: set[str]) -> list[_ToolCall]:
    """The run's calls, with the arguments of the tools in `compared`."""
    names = _tools_used(run)
    steps = [step for step in run.steps if step["type"] == "tool"]
    traced = [step["name"] for step in steps]
    # A hand-written `tools_used` may name each tool once, or list calls that the trace lacks.
    if len(traced) < len(names) or not set(traced).issuperset(names):
        steps = [{"name": name} for name in names]
    return [_call_made(step, step["name"] in compared) for step in steps]


def _call_made(step: Step, with_arguments: bool) -> _ToolCall:
    if not with_arguments:
        return _ToolCall(step["name"])
    if step.get("arguments") is None:
        raise ScorerError(
            f"This run did not record the arguments of {step['name']}. Put them in its steps, "
            "or compare names alone with tools_match(arguments=False)."
        )
    return _ToolCall.with_arguments(step["name"], json_or_text(step["arguments"]))


def _exact_fault(made: list[_ToolCall], wanted: list[_ToolCall]) -> str | None:
    for number, (call, want) in enumerate(zip(made, wanted, strict=False), 1):
        if call.name != want.name:
            return f"call {number} is {call.name}, not {want.name}"
        if not want.accepts(call):
            difference = call.difference_from(want)
            return f"call {number}, {call.name}, has other arguments than expected: {difference}"
    if len(made) > len(wanted):
        return f"call {len(wanted) + 1}, {made[len(wanted)].name}, was not expected"
    if len(made) < len(wanted):
        return f"call {len(made) + 1}, {wanted[len(made)].name}, was not made"
    return None


def _subsequence_fault(made: list[_ToolCall], wanted: list[_ToolCall]) -> str | None:
    remaining = iter(made)
    for want in wanted:
        if not any(map(want.accepts, remaining)):
            return _any_order_fault(made, wanted) or f"{want.name} was called out of order"
    return None


def _any_order_fault(made: list[_ToolCall], wanted: list[_ToolCall]) -> str | None:
    if lacking := Counter(call.name for call in wanted) - Counter(call.name for call in made):
        return f"too few calls of {', '.join(lacking)}"
    stated = Counter(want.key for want in wanted if want.arguments is not _UNSTATED)
    counts = Counter(call.key for call in made)
    unmatched, spare = stated - counts, counts - stated
    if not unmatched:
        return None
    want = next(want for want in wanted if want.key in unmatched)
    others = [call for call in made if call.name == want.name and call.key in spare]
    nearest = min(others, key=lambda call: Matcher().count_differences(call.data, want.data))
    difference = nearest.difference_from(want)
    return f"{want.name} was called with other arguments than expected: {difference}"


_FAULT_FINDERS = {"exact": _exact_fault, "subsequence": _subsequence_fault, "any": _any_order_fault}
