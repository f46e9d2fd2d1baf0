"""Scorers that look for a text in the output."""

import re

from pytest_evals.errors import DeclarationError
from pytest_evals.scoring.bound import BoundScorer
from pytest_evals.scoring.builtin import Scorer, comparison, factory, require_option
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.describing import describe
from pytest_evals.scoring.occurrences import find_whole
from pytest_evals.scoring.references import one_reference
from pytest_evals.scoring.score import Score, ScorerError, shown
from pytest_evals.scoring.values import as_text, folded, text_to_compare

# Soft hyphens, zero-width characters and marks of direction.
_INVISIBLE = "[\u00ad\u200b-\u200f\u2060\ufeff]"


@comparison
def contains(output: object, expected: object) -> float:
    """The reference occurs in the output, ignoring case, and cuts no number in two.

    "5" is not in "15" or "-5", though it is in "$5.00". It may be part of a word: see
    `contains_word`. A blank reference is an error.
    """
    return _find(_needle(expected), output, as_word=False)


@comparison
def contains_word(output: object, expected: object) -> float:
    """As `contains`, and the reference cuts no word in two: "safe" is not in "unsafe".

    The reference may be several words. Scripts that set no space around a word or its particles,
    such as Chinese, Japanese, Korean and Thai, match anywhere.
    """
    return _find(_needle(expected), output, as_word=True)


def _needle(expected: object) -> str:
    reference = one_reference(expected)
    if not reference.strip():
        raise ScorerError("The reference is empty, and every output contains that. Fill it in.")
    return reference


def _find(needle: str, output: object, *, as_word: bool) -> float:
    needle = folded(needle)
    found = find_whole(needle, folded(text_to_compare(output, needle)), as_word=as_word)
    if found is False and not isinstance(output, str) and needle in folded(as_text(output)):
        return Score(0, f'{shown(needle)} occurs only in a key; to find one, write "key":')
    return found


@factory('"some text", ...')
def contains_all(*needles: str, whole_words: bool = False) -> Scorer:
    """The fraction of the needles that occur in the output. The reason lists the others.

    Each is looked for as by `contains`, or with `whole_words` as by `contains_word`.
    """
    _check_needles("contains_all", needles)
    valid = whole_words in (True, False)
    require_option(valid, "contains_all", "whole_words", whole_words, "a bool")
    sought = [as_text(needle) for needle in needles]

    def call(context: TrialContext) -> float:
        output = context.run.output
        missing = [needle for needle in sought if not _find(needle, output, as_word=whole_words)]
        if not missing:
            return 1.0
        share = (len(sought) - len(missing)) / len(sought)
        return Score(share, f"missing {', '.join(map(shown, missing))}")

    description = describe("contains_all", *needles, whole_words=whole_words or None)
    return Scorer(lambda: BoundScorer(call, description, quick=True))


@factory('"some text", ...')
def not_contains(*needles: str) -> Scorer:
    """No needle occurs in the output, ignoring case. An empty output, or None, passes.

    Here a missed needle is a false pass, so it counts inside a word, a number or a key, and
    whatever the kind of its spaces and apostrophes.
    """
    _check_needles("not_contains", needles)
    sought = [_plain_apostrophes(as_text(needle)) for needle in needles]

    def call(context: TrialContext) -> bool:
        text = _plain_apostrophes(as_text(context.run.output))
        # The text as written is searched too, since a needle may be a line break or two spaces.
        as_seen = _as_a_reader_sees(text)
        return not any(needle in text or needle in as_seen for needle in sought)

    return Scorer(lambda: BoundScorer(call, describe("not_contains", *needles), quick=True))


def _plain_apostrophes(text: str) -> str:
    return folded(text).replace("’", "'").replace("‘", "'").replace("ʼ", "'")


def _as_a_reader_sees(text: str) -> str:
    """The text without invisible characters, and with one space for each run of any spaces."""
    visible = text if text.isascii() else re.sub(_INVISIBLE, "", text)
    return " ".join(visible.split())


def _check_needles(scorer: str, needles: tuple[str, ...]) -> None:
    if not needles:
        raise DeclarationError(f'{scorer}() has nothing to look for. Write {scorer}("some text").')
    for needle in needles:
        wanted = "text that is not empty (unpack a list with *)"
        require_option(isinstance(needle, str) and needle != "", scorer, "a needle", needle, wanted)
