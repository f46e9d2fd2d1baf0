import copy
import json
import pickle
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from pytest_evals.scorers import Score, numeric_close
from pytest_evals.scoring.score import ScorerError, score_value
from pytest_evals.store.records import Usage


def test_a_score_acts_as_its_value():
    score = Score(0.5, "half")
    assert (score.value, score.reason) == (0.5, "half")
    assert 0.4 < score == 0.5
    assert (str(score), f"{score:.2f}", json.dumps(score)) == ("0.5", "0.50", "0.5")
    assert repr(score) == "Score(0.5, 'half')"
    assert not Score(False, "a reason does not make it true")


def test_a_score_survives_pickling_and_copying():
    score = Score(0, "why", reply="eh", unreadable=True, usage=Usage(1, 2))
    for clone in (pickle.loads(pickle.dumps(score)), copy.deepcopy(score)):
        assert (clone, vars(clone)) == (0, vars(score))


@pytest.mark.parametrize(
    "value",
    [
        *(True, False, 0, 1, 0.5, Score(0.5), Decimal("0.5"), Fraction(1, 2)),
        *(np.True_, np.float32(0.5), np.float64(0.5), np.uint8(1), np.array(0.5)),
    ],
    ids=repr,
)
def test_numbers_become_plain_floats(value):
    assert type(score_value(value)) is float
    assert score_value(value) == Score(value) == value


@pytest.mark.parametrize("check", [score_value, Score])
@pytest.mark.parametrize(
    ("value", "named"),
    [
        (7, "7"),
        (-0.01, "-0.01"),
        (1.0000001, "1.0000001"),
        (float("nan"), "nan"),
        (np.float32("inf"), "inf"),
        (None, "None"),
        ("yes", "'yes'"),
        ("0.5", "'0.5'"),
        (np.str_("1"), "'1'"),
        (b"1", "bytes"),
        (np.array([1.0]), "ndarray"),
        (0.5j, "complex"),
        ({"a": 1}, "dict"),
        (numeric_close(), "factory that was not called"),
    ],
    ids=repr,
)
def test_anything_else_is_an_error_that_names_it(check, value, named):
    with pytest.raises(ScorerError, match=named):
        check(value)
