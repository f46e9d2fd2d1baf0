import asyncio
import re
import string
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.spatial.distance import cosine

from pytest_evals.errors import DeclarationError
from pytest_evals.scorers import edit_similarity, semantic_similarity, token_f1
from pytest_evals.scoring.score import ScorerError


@pytest.mark.parametrize(
    ("output", "expected", "score"),
    [
        ("yes yes yes yes", "yes", 0.4),
        ("A", "A", 1),
        ("a.", "A", 1),
        ("A", "B", 0),
        ("the", "a", 0),
        ("?!", "?!", 1),
        ("?", "!", 0),
        ("", "", 1),
        ("", "the", 0),
        ("The Eiffel Tower!", "eiffel tower", 1),
        ("dog bites man", "man bites dog", 1),
        ("well-known", "well known", 0),
        ("theatre", "atre", 0),
        ("北京大学", "北京", 2 / 3),
        ("東京タワー", "タワー", 0.75),
        ("GPT是模型", "gpt 模型", 6 / 7),
        ("서울 타워", "서울", 2 / 3),
        (1973, "October 1973", 2 / 3),
        (["red", "green"], ["green", "blue"], 0.5),
    ],
)
def test_token_f1(output, expected, score):
    assert token_f1(output, expected) == score


def squad_words(text):
    bare = "".join(c for c in text.lower() if c not in string.punctuation)
    return Counter(re.sub(r"\b(a|an|the)\b", " ", bare).split())


PIECES = ["a", "An", "the", "cat", "Cat", "é", " ", " ", "\n", "\x00", "-", ",", "_", "–", "“", "1"]
sentences = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@given(sentences, sentences)
def test_token_f1_follows_the_squad_rule(output, expected):
    got, wanted = squad_words(output), squad_words(expected)
    assume(got or wanted)
    exact = Fraction(2 * (got & wanted).total(), got.total() + wanted.total())
    assert token_f1(output, expected) == token_f1(expected, output) == float(exact)


def test_edit_similarity():
    assert edit_similarity("kitten", " sitting\n") == pytest.approx(4 / 7)
    assert edit_similarity("Abcd", "abcd") == 0.75
    assert edit_similarity("ab", "ba") == 0
    assert edit_similarity("", "") == 1


def test_edit_similarity_refuses_quadratic_work():
    long = "x" * 200_000
    assert edit_similarity(long, long) == 1
    assert edit_similarity(long, "x") == pytest.approx(1 / 200_000)
    with pytest.raises(ScorerError, match="token_f1"):
        edit_similarity(long, long + "y")


vectors = st.lists(st.integers(-9, 9), min_size=3, max_size=3).filter(any)


@given(vectors, vectors, st.sampled_from([list, tuple, np.array, np.atleast_2d]))
def test_semantic_similarity_is_the_cosine_or_zero(first, second, form):
    score = semantic_similarity({"x": form(first), "y": form(second)}.get)("x", "y")
    assert score == pytest.approx(max(0, 1 - cosine(first, second)), abs=1e-12)
    assert 0 <= score <= 1


def test_semantic_similarity_with_an_async_embedder():
    async def embed(text):
        return [1, 0] if text == "x" else [3, 4]

    assert asyncio.run(semantic_similarity(embed)("x", "y")) == pytest.approx(0.6)
    assert asyncio.run(semantic_similarity(lambda text: embed(text))("x", "y")) == pytest.approx(
        0.6
    )
    assert asyncio.run(semantic_similarity(embed)(None, "y")) == 0


def test_blank_and_identical_outputs_cost_no_call():
    scorer = semantic_similarity(pytest.fail)
    assert (scorer(None, "y"), scorer(" ", "y"), scorer("y", "y")) == (0, 0, 1)


@pytest.mark.parametrize(
    "vector", [[0, 0], [], [float("nan"), 1], [1, 2, 3], "12", None, [[1], [2]]]
)
def test_a_bad_embedding_is_an_error(vector):
    with pytest.raises(ScorerError, match="embed returned"):
        semantic_similarity({"x": vector, "y": [1, 2]}.get)("x", "y")


def test_semantic_similarity_needs_a_function_and_a_reference():
    with pytest.raises(DeclarationError, match="a function from one text"):
        semantic_similarity("all-MiniLM-L6-v2")
    for missing in (None, " "):
        with pytest.raises(ScorerError, match="reference"):
            semantic_similarity(pytest.fail)("x", missing)
