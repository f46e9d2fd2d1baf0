"""Add the tokens of a case's spans to those that it knows otherwise, counting each call once."""

from collections.abc import Callable
from typing import NamedTuple

from pytest_evals.agents.recorded_calls import Call
from pytest_evals.agents.replies import Reply
from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.spans.operation import Operation
from pytest_evals.agents.steps import count_turns
from pytest_evals.agents.usage import total_usage
from pytest_evals.store.records import Usage

_NOTHING = Usage(0, 0)
# The sums of a few calls are soon tried. With more calls, their texts have to tell.
_MOST_SUMS = 10_000
_NO_COUNT = (
    "The span {0!r} has no count of tokens. A stream may have to be asked for one, and a long "
    "conversation may need a higher OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT."
)
_UNSEEN_CALL = "A model call has no span and no count of tokens. Instrument every client."
_OVERLAP = (
    "The spans and the result have different counts, and do not show which calls they share. "
    "Instrument every client, and have it record messages."
)


class Tokens(NamedTuple):
    usage: Usage | None
    why_unknown: str | None
    #: Whether the run has model calls that no span shows.
    has_unseen_calls: bool


def count_tokens(
    spans: list[Operation], run: AgentRun, calls: list[Call], replies: list[Reply]
) -> Tokens:
    """The tokens of the model calls in `spans` and of those in `run`.

    The run's tokens are those of `calls`, which are known one by one, and a rest, such as an
    agent's total. `replies` are the calls that the frameworks' observers saw.
    """
    shared, unseen = _pair(spans, _with_cached_tokens(calls, spans))
    others = [span for span in spans if span not in shared]
    # What `record_step(usage=...)` was given may be the total of several calls.
    unseen = [call for call in unseen if not _is_total(call, others)]
    # A response has the provider's own count, read as it is everywhere else.
    counted = [call.usage or span.usage for span, call in shared.items()]
    counted += [call.usage for call in unseen]
    has_further_turns = count_turns(run.steps) > len(spans) + len(unseen)
    has_unseen_calls = bool(unseen) or has_further_turns
    rest = _rest(run.usage, calls)
    if rest is None and has_further_turns:
        return Tokens(None, _UNSEEN_CALL, True)
    if rest is None or _is_sum_of_some(rest, others):
        counted += [span.usage for span in others]
    else:
        beyond = _beyond_run(others, rest, run, replies)
        if beyond is None:
            return Tokens(None, _why_no_count(others) or _OVERLAP, True)
        has_unseen_calls = has_unseen_calls or bool(beyond)
        counted += [rest, *(span.usage for span in beyond)]
    usage = total_usage(counted)
    why = None if usage else _why_no_count(spans) or _UNSEEN_CALL
    return Tokens(usage, why, has_unseen_calls)


def _with_cached_tokens(calls: list[Call], spans: list[Operation]) -> list[Call]:
    """A count that a user copied from Anthropic's response lacks the cached tokens of its span."""
    whole: dict[Usage | None, Usage] = {
        span.usage + Usage(-span.cached_tokens, 0): span.usage
        for span in spans
        if span.usage and span.cached_tokens
    }
    exact = {span.usage for span in spans}
    return [
        call if call.usage in exact else call._replace(usage=whole.get(call.usage, call.usage))
        for call in calls
    ]


def _pair(spans: list[Operation], calls: list[Call]) -> tuple[dict[Operation, Call], list[Call]]:
    """The call that each span shows, and the calls that none does. The surest sign goes first."""
    signs: tuple[Callable[[Operation | Call], object], ...] = (
        lambda one: one.id and (one.id, one.usage),
        lambda one: one.id,
        lambda one: one.usage,
        lambda one: one.text,
    )
    shared: dict[Operation, Call] = {}
    for sign in signs:
        free: dict[object, list[Operation]] = {}
        for span in spans:
            if span not in shared and sign(span):
                free.setdefault(sign(span), []).append(span)
        left = []
        for call in calls:
            alike = free.get(sign(call), [])
            found = next((s for s in alike if not (s.id and call.id) or s.id == call.id), None)
            if found is None:
                left.append(call)
            else:
                alike.remove(found)
                shared[found] = call
        calls = left
    return shared, calls


def _rest(total: Usage | None, calls: list[Call]) -> Usage | None:
    """The tokens beyond those of the calls. None if there are none, or the total is unknown."""
    if total is None:
        return None
    known = sum((call.usage for call in calls if call.usage), _NOTHING)
    rest = Usage(total.input_tokens - known.input_tokens, total.output_tokens - known.output_tokens)
    return rest if min(rest.input_tokens, rest.output_tokens) >= 0 and rest != _NOTHING else None


def _is_total(call: Call, spans: list[Operation]) -> bool:
    is_bare = call.id is None and call.text is None
    return is_bare and call.usage is not None and _is_sum_of_some(call.usage, spans)


def _is_sum_of_some(total: Usage, spans: list[Operation]) -> bool:
    """Whether some of these calls add up to the total, as an agent's do among a case's."""
    sums = {_NOTHING}
    usages = [span.usage for span in spans if span.usage]
    if total == sum(usages, _NOTHING):
        return True
    for usage in usages:
        more = (one + usage for one in list(sums))
        sums.update(one for one in more if one.output_tokens <= total.output_tokens)
        if total in sums or len(sums) > _MOST_SUMS:
            break
    return total in sums


def _beyond_run(
    spans: list[Operation], total: Usage, run: AgentRun, replies: list[Reply]
) -> list[Operation] | None:
    """The calls that are no part of the run's total, by their texts; None if those cannot tell."""
    turns = [step.get("content") for step in run.steps if step["type"] == "model"]
    texts = {text.strip() for text in turns if isinstance(text, str)}
    texts.update(*(reply.texts for reply in replies))
    if len(spans) == len(replies):
        # The frameworks made as many calls, so the spans that lost their replies are theirs too.
        whole = [span for span in spans if span.text is not None or not span.has_dropped]
        if len(whole) < len(spans) and all(_text(span) in texts for span in whole):
            return []
    # A total without turns, as a user may give, could be that of any calls.
    if spans and (not turns or any(span.text is None for span in spans)):
        return None
    within = [span for span in spans if _text(span) in texts]
    beyond = [span for span in spans if _text(span) not in texts]
    known = sum((span.usage for span in within if span.usage), _NOTHING)
    # Replies that only call tools all have the same text, so what follows must also add up.
    if known == total:
        return beyond
    is_part = known.input_tokens < total.input_tokens and known.output_tokens <= total.output_tokens
    fits = is_part and len(within) <= max(len(turns), len(replies))
    if within and not any(span.text for span in within):
        return None
    return beyond if fits else None


def _text(span: Operation) -> str | None:
    return None if span.text is None else span.text.strip()


def _why_no_count(spans: list[Operation]) -> str | None:
    return next((_NO_COUNT.format(span.name) for span in spans if span.usage is None), None)
