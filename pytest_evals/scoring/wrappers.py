"""Scorers made from another scorer, of any kind."""

import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from pytest_evals.agents.usage import total_usage
from pytest_evals.errors import DeclarationError
from pytest_evals.scoring.awaiting import Calls, drive
from pytest_evals.scoring.binding import bind_unnamed
from pytest_evals.scoring.bound import BoundScorer, Reads
from pytest_evals.scoring.builtin import Scorer, factory
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.describing import describe
from pytest_evals.scoring.references import json_reference, python_literal
from pytest_evals.scoring.score import Score, ScorerError, score_value, shown
from pytest_evals.scoring.text import compile_pattern, flags_of
from pytest_evals.scoring.values import as_text

# Text that starts like this is a list or a broken one, which "[citation needed]" is not.
_OPENS_A_LIST = r"""\s*\[\s*(?:["'{\]]|np\.|array\(|(?:true|false)[,\]]|[-\d].*\]\s*\Z)"""


@factory("token_f1")
def best_of(scorer: Callable[..., Any]) -> Scorer:
    """The best score over a list of references, with its reason.

    References are tried in order, until one scores 1. A list in text, as JSON or as pandas saves
    it, is a list; any other value is one reference. An empty list is an error. A judge's tokens
    are summed, and a score below 1 is marked unreadable if any of its replies was.
    """

    def bind() -> BoundScorer:
        inner = bind_unnamed(scorer)
        description = f"best_of({inner.description})"

        def call(context: TrialContext) -> object:
            return drive(_best(inner, context, _references(context.expected)), inner.is_async)

        return inner._replace(call=call, description=description, needs_expected=True)

    return Scorer(bind)


def _references(expected: object) -> list[object]:
    if isinstance(expected, str):
        if re.match(_OPENS_A_LIST, expected):
            expected = json_reference(expected)
        elif isinstance(items := python_literal(expected), list):
            expected = items
    elif hasattr(expected, "tolist"):
        expected = expected.tolist()
    elif isinstance(expected, set | frozenset):
        expected = sorted(expected, key=as_text)
    references = list(expected) if isinstance(expected, list | tuple) else [expected]
    if not references:
        raise ScorerError("The list of references is empty. Give this case at least one.")
    return references


def _best(inner: BoundScorer, context: TrialContext, references: list[object]) -> Calls:
    results = []
    for reference in references:
        results.append((yield inner.call(replace(context, expected=reference))))
        if score_value(results[-1]) == 1:
            break
    best = max(results, key=score_value)
    judged = [one for one in results if isinstance(one, Score) and one.is_judgement]
    if not judged or len(results) == 1:
        return best
    return _with_judgements(best if isinstance(best, Score) else Score(best), judged)


def _with_judgements(best: Score, judged: list[Score]) -> Score:
    """The best score, with the tokens of all the judge's calls."""
    usage = total_usage(one.usage for one in judged)
    score = Score(best, best.reason, reply=best.reply, usage=usage)
    score.judge = best.judge
    unread = next((one for one in judged if one.unreadable), None)
    if unread is not None and best < 1:
        # The reply that could not be read might have been the best.
        score.unreadable, score.reply, score.judge = True, unread.reply, unread.judge
        if unread is not best:
            score.reason = f"{best.reason} For another reference: {unread.reason}".lstrip()
    score.is_counted = all(one.is_counted for one in judged)
    return score


@factory(r'r"Answer: (.*)", exact_match')
def extract(pattern: str | re.Pattern[str], scorer: Callable[..., Any]) -> Scorer:
    """Scores the first group of the pattern's last match in the output.

    No match, or one in which that group took no part, scores 0 without calling the scorer. A
    scorer that wants the run gets it with the group as its output. The pattern needs a group.
    """
    compiled = compile_pattern("extract", pattern)
    if not compiled.groups:
        raise DeclarationError(
            f"extract: {shown(compiled.pattern)} has no group. "
            "Put parentheses around the part that is to be scored."
        )

    def bind() -> BoundScorer:
        inner = bind_unnamed(scorer)
        own = describe("extract", compiled.pattern, flags=flags_of(compiled))
        description = f"{own[:-1]}, {inner.description})"

        def call(context: TrialContext) -> object:
            return drive(_extracted(compiled, inner, context), inner.is_async)

        # The inner scorer gets a piece of text, whatever the output was.
        reads = (inner.reads & ~Reads.OUTPUT_OBJECT) | Reads.OUTPUT_DATA
        return inner._replace(call=call, description=description, reads=reads, can_rescore=None)

    return Scorer(bind)


def _extracted(pattern: re.Pattern[str], inner: BoundScorer, context: TrialContext) -> Calls:
    run = context.run
    part = None
    for match in pattern.finditer(as_text(run.output)):
        # A pattern such as (.*)$ also matches nothing at the very end.
        if match[0] or match[1] or part is None:
            part = match[1]
    if part is None:
        return Score(0, f"no match for {shown(pattern.pattern)}")
    return (yield inner.call(replace(context, run=run.with_output(part), is_part=True)))
