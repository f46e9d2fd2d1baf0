"""Scorers that give part marks to an answer that is close to the reference."""

import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from pytest_evals.agents.target import is_async
from pytest_evals.scoring.awaiting import Calls, drive
from pytest_evals.scoring.bound import BoundScorer
from pytest_evals.scoring.builtin import Scorer, comparison, factory, require_option
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.describing import describe_function
from pytest_evals.scoring.references import reference_for_part_marks
from pytest_evals.scoring.score import Score, ScorerError, shown
from pytest_evals.scoring.values import as_data, text_to_compare, verbose_pattern

_NO_PUNCTUATION = str.maketrans("", "", r"""!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~""")
_ARTICLES = frozenset({"a", "an", "the"})
_KANA = "\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f"
_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# Edit distance costs the product of the lengths; this much takes about a second.
_MOST_CHARACTER_PAIRS = 10**10


@comparison
def token_f1(output: object, expected: object) -> float:
    """Word overlap by the SQuAD rule: lower case, no ASCII punctuation, no articles.

    Repeats are counted, order is not, and each Chinese or Japanese character is a word. Where
    that leaves nothing of either side, as with the choice "A", articles are words after all.
    Identical texts always score 1. Signs and decimal points are punctuation: "-1.5" is "15".
    """
    got, wanted = map(str.lower, _texts(output, expected))
    if got.strip() == wanted.strip():
        return 1.0
    got, wanted = got.translate(_NO_PUNCTUATION), wanted.translate(_NO_PUNCTUATION)
    got_words, wanted_words = _words(got), _words(wanted)
    if not got_words and not wanted_words:
        got_words, wanted_words = got.split(), wanted.split()
    shared = _count_shared(got_words, wanted_words)
    # One division, where 2pr / (p + r) would round three times and miss a threshold.
    return 2 * shared / (len(got_words) + len(wanted_words)) if shared else 0.0


def _texts(output: object, expected: object) -> tuple[str, str]:
    reference = reference_for_part_marks(expected, output)
    return text_to_compare(output, reference), reference


def _words(text: str) -> list[str]:
    if text.isascii() and text.isprintable():  # Only spaces end a word, so no regex is needed.
        return [word for word in text.split() if word not in _ARTICLES]
    spaced = " ".join(verbose_pattern(f"([{_KANA}{_HAN}])").split(text))
    return re.sub(r"\b(?:a|an|the)\b", " ", spaced).split()


def _count_shared(got: list[str], wanted: list[str]) -> int:
    """How many words the two have in common. Counting repeats is slow, and seldom needed."""
    distinct = set(wanted)
    if len(distinct) == len(wanted):
        return len(distinct.intersection(got))
    return (Counter(wanted) & Counter(got)).total()


@comparison
def edit_similarity(output: object, expected: object) -> float:
    """1 less the Levenshtein distance over the longer length, after trimming the ends.

    Case counts, and two empty texts score 1. Two different texts whose lengths multiply to more
    than 10**10, such as 100,000 characters each, are an error: use `token_f1` for those.
    """
    from rapidfuzz.distance import Levenshtein

    got, wanted = map(str.strip, _texts(output, expected))
    if got != wanted and len(got) * len(wanted) > _MOST_CHARACTER_PAIRS:
        raise ScorerError(
            f"Texts of {len(got):,} and {len(wanted):,} characters are too long for "
            "edit_similarity. Use token_f1."
        )
    return Levenshtein.normalized_similarity(got, wanted)


@factory("embed")
def semantic_similarity(embed: Callable[[str], Any]) -> Scorer:
    """The cosine between the embeddings of the output and the reference; 0 if it is negative.

    `embed` takes one text and returns its vector, sync or async. This measures topic, not
    correctness: a sentence and its negation score high. A blank output scores 0 and an identical
    one 1, with no call. A blank reference, or a vector of zeros or with a NaN, is an error.
    """
    wanted = "a function from one text to its vector, such as model.encode"
    require_option(callable(embed), "semantic_similarity", "embed", embed, wanted)
    description = f"semantic_similarity({describe_function(embed)})"
    asynchronous = is_async(embed)

    def call(context: TrialContext) -> object:
        return drive(_compare_embeddings(embed, context), asynchronous)

    return Scorer(
        lambda: BoundScorer(call, description, is_async=asynchronous, needs_expected=True)
    )


def _compare_embeddings(embed: Callable[[str], Any], context: TrialContext) -> Calls:
    got, wanted = _texts(context.run.output, context.expected)
    if not wanted.strip():
        raise ScorerError("The reference is empty, so it has no meaning to compare. Fill it in.")
    if not got.strip():
        return Score(0, "the output is empty")
    if got == wanted:
        return 1.0
    first = _unit_vector((yield embed(got)))
    second = _unit_vector((yield embed(wanted)))
    if len(first) != len(second):
        raise ScorerError(
            f"embed returned vectors of {len(first)} and {len(second)} numbers. "
            "It must return one vector of a fixed length for a whole text."
        )
    cosine = math.fsum(a * b for a, b in zip(first, second, strict=True))
    return min(max(cosine, 0.0), 1.0)


def _unit_vector(embedding: object) -> list[float]:
    vector: Any = embedding.tolist() if hasattr(embedding, "tolist") else as_data(embedding)
    if isinstance(vector, list) and len(vector) == 1 and isinstance(vector[0], list):
        vector = vector[0]  # A batch of one.
    if not isinstance(vector, list) or not all(isinstance(x, float | int) for x in vector):
        raise ScorerError(f"embed returned {shown(embedding)}. Return one flat list of numbers.")
    length = math.hypot(*vector)
    if not 0 < length < math.inf:
        raise ScorerError("embed returned a vector that is empty, all zeros or not finite.")
    return [x / length for x in vector]
