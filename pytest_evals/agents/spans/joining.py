"""Complete a run with what its spans tell, and say in its trace what they leave unknown."""

from copy import copy

from pytest_evals.agents import merging
from pytest_evals.agents.recorded_calls import Call
from pytest_evals.agents.replies import Reply
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.spans.account import SpanAccount
from pytest_evals.agents.spans.matching import merge_steps
from pytest_evals.agents.spans.tokens import count_tokens
from pytest_evals.agents.steps import unknown_note
from pytest_evals.store.records import Usage

_NO_SPANS = (
    "No span of this case shows a model call. Instrument the application. A service must run in "
    "this process, and continue the trace that `traceparent` gives it."
)
_UNSEEN_CALLS = "Some model calls have no span. Instrument every client."


def with_spans(
    run: AgentRun,
    account: SpanAccount,
    calls: list[Call],
    replies: list[Reply],
    observed_tools: set[str],
    *,
    is_last_response: bool,
    stated: Usage | None,
) -> AgentRun:
    """The run, which has all that the case knows otherwise, with the work in its spans.

    `calls` are the run's model calls that are known one by one. `replies` and `observed_tools` are
    what the frameworks' observers saw. Where spans may be missing, what the run knows still stands,
    provided that the spans add nothing to it. That does not hold if `is_last_response`: a lone
    response may be the end of a loop, which only spans could have shown. `stated` are the tokens
    that the user gave for the whole run, which stand in where the spans leave them unknown.
    """
    # If frameworks made every call, they know which tools only carry structured output.
    real_tools = observed_tools if len(replies) >= len(account.calls) else None
    tokens = count_tokens(account.calls, run, calls, replies)
    whole = copy(run)
    whole.steps = merge_steps(
        account.steps(real_tools), run.steps, has_unseen_turns=tokens.has_unseen_calls
    )
    whole.tools_used = merging.merge_tools(whole.steps, run.tools_used or [])
    whole.usage = tokens.usage if account.calls else run.usage

    why_tools = account.gap or account.why_tools_are_unknown()
    if why_tools is None and run.tools_used is None:
        if not account.has_work:
            why_tools = _NO_SPANS
        elif tokens.has_unseen_calls and not whole.tools_used:
            why_tools = _UNSEEN_CALLS
    if why_tools and (is_last_response or whole.tools_used != run.tools_used):
        whole.tools_used = None
    if account.gap and (is_last_response or whole.usage != run.usage):
        whole.usage = None
    whole.usage = whole.usage or stated

    why_tokens = account.gap or (tokens.why_unknown if account.calls else _NO_SPANS)
    unknown: dict[str, list[str]] = {}
    if why_tools and whole.tools_used is None:
        unknown[why_tools] = ["tools"]
    if why_tokens and whole.usage is None:
        unknown.setdefault(why_tokens, []).append("tokens")
    if not account.has_returned:  # It may have failed before any model replied.
        unknown.pop(_NO_SPANS, None)
    whole.steps += [unknown_note(what, why) for why, what in unknown.items()]
    return whole
