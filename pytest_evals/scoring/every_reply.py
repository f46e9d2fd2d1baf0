"""Scoring each reply of a conversation."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.steps import tool_names
from pytest_evals.agents.usage import total_usage
from pytest_evals.scoring.awaiting import Calls, drive
from pytest_evals.scoring.binding import bind_unnamed
from pytest_evals.scoring.bound import BoundScorer, Reads
from pytest_evals.scoring.builtin import Scorer, factory
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.score import Score, ScorerError, score_value


@factory("length_between(1, 500)")
def every_reply(scorer: Callable[..., Any]) -> Scorer:
    """The lowest score over the assistant's replies. Its reason names the turn.

    The scorer gets each reply as the output, the message that it answers as the input, and the
    run as it stood at the end of that turn. Replies are scored in order, until one scores 0.
    """

    def bind() -> BoundScorer:
        inner = bind_unnamed(scorer)

        def call(context: TrialContext) -> object:
            return drive(_lowest(inner, context), inner.is_async)

        description = f"every_reply({inner.description})"
        reads = inner.reads | Reads.MESSAGES | Reads.REPLIES
        return inner._replace(call=call, description=description, reads=reads)

    return Scorer(bind)


def _lowest(inner: BoundScorer, context: TrialContext) -> Calls:
    scores: list[tuple[Score, int]] = []
    for turn, reply in _replies(context):
        returned = yield inner.call(reply)
        score = returned if isinstance(returned, Score) else Score(score_value(returned))
        scores.append((score, turn))
        if score.value == 0:
            break
    if not scores:
        raise ScorerError("The conversation has no reply of the assistant's to score.")
    lowest, turn = min(scores, key=lambda pair: pair[0])
    reason = f"turn {turn}: {lowest.reason}" if lowest.reason else f"lowest in turn {turn}"
    judged = [score for score, _ in scores if score.is_judgement]
    whole = Score(
        lowest,
        reason if lowest < 1 or lowest.reason else "",
        reply=lowest.reply,
        unreadable=lowest.unreadable,
        usage=total_usage(score.usage for score in judged),
    )
    whole.judge, whole.is_counted = lowest.judge, all(score.is_counted for score in judged)
    return whole


def _replies(context: TrialContext) -> Iterator[tuple[int, TrialContext]]:
    """Each reply's turn, with the context in which it is scored."""
    run = context.run
    if run.messages is None:
        yield 1, context
        return
    turn, question = 0, context.input
    last_turn = sum(message["role"] == "user" for message in run.messages)
    for at, message in enumerate(run.messages):
        if message["role"] == "user":
            turn, question = turn + 1, message["content"]
        else:
            output = run.replies[turn - 1] if run.replies else None
            is_text = output is None or isinstance(output, str)
            reply = _as_it_stood(run, turn, last_turn, message["content"] if is_text else output)
            if at + 1 < len(run.messages):
                reply.usage = None  # Tokens are kept only for the whole conversation.
            reply.messages = run.messages[: at + 1]
            yield turn, replace(context, run=reply, input=question, turn=turn)


def _as_it_stood(run: AgentRun, turn: int, last_turn: int, output: object) -> AgentRun:
    earlier = run.with_output(output)
    earlier.steps = [step for step in run.steps if step.get("turn", last_turn) <= turn]
    if len(earlier.steps) < len(run.steps) and run.tools_used == tool_names(run.steps):
        earlier.tools_used = tool_names(earlier.steps)
    return earlier
