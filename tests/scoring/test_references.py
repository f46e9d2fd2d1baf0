"""References that are lists or mappings, or the text that a table's cell holds for one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_evals import (
    AgentRun,
    best_of,
    contains,
    contains_word,
    edit_similarity,
    exact_match,
    iexact_match,
    json_equals,
    json_subset,
    semantic_similarity,
    token_f1,
    tools_match,
)
from pytest_evals.scoring.score import ScorerError

PART_MARKS = [token_f1, edit_similarity, semantic_similarity(lambda text: [1.0])]
BOOKED = AgentRun("Done", steps=[{"type": "tool", "name": "book", "arguments": {"aisle": True}}])


@pytest.mark.parametrize(
    "cell",
    [
        "['Oslo', 'Christiania']",
        "['Oslo' 'Christiania']",
        "['Oslo'\n 'Christiania']",
        "('Oslo', 'Christiania')",
        "{'Oslo', 'Christiania'}",
    ],
)
def test_best_of_reads_a_list_as_pandas_saves_it(cell):
    scores = [best_of(exact_match)(city, cell) for city in ("Oslo", "Christiania", cell, "Rome")]
    assert scores == [True, True, False, False]


@pytest.mark.parametrize("cell", ["[citation needed]", "(1, 2)", "('Oslo')", "{'a': 1}"])
def test_other_text_in_brackets_is_one_reference(cell):
    assert best_of(exact_match)(cell, cell) is True


@pytest.mark.parametrize("cell", ["['a' ... 'z']", "['a', nan]", "['a', exit()]", "[np.str_('a')]"])
def test_a_list_that_cannot_be_read_is_an_error(cell):
    with pytest.raises(ScorerError, match="Fix it in the dataset"):
        best_of(exact_match)("a", cell)


@given(st.lists(st.text("a '\"\\,[]\n", max_size=5), min_size=1, max_size=4))
def test_any_list_of_texts_is_read_back(items):
    for cell in (str(items), str(np.array(items))):
        assert json_equals(items, cell) is True


@pytest.mark.parametrize("scorer", [exact_match, iexact_match, json_equals, json_subset], ids=repr)
def test_a_list_matches_its_cell(scorer):
    assert scorer(["Oslo", "Bergen"], "['Oslo', 'Bergen']") == 1
    assert scorer(["Oslo"], "['Oslo', 'Bergen']") == 0


@pytest.mark.parametrize(
    "reference",
    [
        lambda aisle: str([{"name": "book", "arguments": {"aisle": aisle}}]),
        lambda aisle: str({"name": "book", "arguments": {"aisle": aisle}}),
        lambda aisle: [{"name": "book", "arguments": str({"aisle": aisle})}],
        lambda aisle: [{"name": "book", "inputParameters": {"aisle": aisle}}],
        lambda aisle: [
            {
                "name": "book",
                "description": "Books a seat.",
                "reasoning": None,
                "output": "Done",
                "input_parameters": {"aisle": aisle},
            }
        ],
    ],
)
def test_tools_match_reads_the_calls_of_pandas_and_deepeval(reference):
    assert tools_match()(BOOKED, reference(True)) is True
    assert tools_match()(BOOKED, reference(False)) == 0


@pytest.mark.parametrize("scorer", [*PART_MARKS, contains, contains_word, best_of(token_f1)])
@pytest.mark.parametrize("output", ["No answer", {"answer": "Rome"}])
def test_a_mapping_is_no_reference_for_text(scorer, output):
    with pytest.raises(ScorerError, match=r"field\.answer"):
        scorer(output, {"id": 1, "answer": "Paris"})


@pytest.mark.parametrize("scorer", PART_MARKS)
@pytest.mark.parametrize(
    ("cell", "fix"),
    [
        ('{"answer": "Paris"}', r"field\.answer"),
        ("{'answer': 'Paris'}", r"field\.answer"),
        ("['Paris', 'Lutetia']", "best_of"),
    ],
)
def test_prose_gets_no_part_marks_from_a_structure_in_a_cell(scorer, cell, fix):
    with pytest.raises(ScorerError, match=fix):
        scorer("No answer", cell)
    assert scorer(cell, cell) == 1


def test_the_keys_of_an_output_earn_no_marks():
    assert token_f1({"answer": "Paris"}, "No answer") == 0
    assert token_f1({"answer": "Paris"}, "Paris") == 1
    assert edit_similarity({"answer": "Paris"}, '{"answer": "Paris"}') == 1
