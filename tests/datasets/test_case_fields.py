import copy
import pickle

import pytest

from pytest_evals import Case
from pytest_evals.values.fields import find_field


def test_a_case_is_its_row():
    row = {"question": "Why?", "level": 3}
    case = Case(row)
    assert vars(case) is row
    assert (case.question, case["level"], len(case)) == ("Why?", 3, 2)
    assert dict(case) == {**case} == case == Case(dict(row)) == row
    assert list(case.items()) == list(row.items())
    assert (case.get("level"), case.get("other", 0), "other" in case) == (3, 0, False)
    assert pickle.loads(pickle.dumps(case)) == copy.deepcopy(case) == row


@pytest.mark.parametrize("name", ["items", "keys", "values", "get"])
@pytest.mark.parametrize("spell", [str, str.title])
def test_a_column_wins_over_a_method(name, spell):
    case = Case({spell(name): [1], "a": 2})
    assert getattr(case, name) == case[name] == [1]
    assert case == Case({spell(name): [1], "a": 2})
    assert list(case) == [spell(name), "a"]


def test_a_missing_field_suggests_the_column():
    case = Case({"question": "Why?"})
    with pytest.raises(AttributeError, match="Did you mean 'question'"):
        _ = case.questoin
    with pytest.raises(KeyError, match="Did you mean 'question'"):
        case["questoin"]
    with pytest.raises(KeyError, match="no field 0"):
        case[0]


def test_a_case_is_read_only():
    case = Case({"a": 1})
    with pytest.raises(AttributeError, match="read-only"):
        case.a = 2
    with pytest.raises(AttributeError, match="read-only"):
        del case.a
    assert case.a == 1


@pytest.mark.parametrize(
    ("names", "wanted", "column"),
    [
        ([" Case ID"], "case_id", " Case ID"),
        (["case-id"], "Case ID", "case-id"),
        (["Case\xa0ID"], "case_id", "Case\xa0ID"),
        (["cafe\u0301"], "café", "cafe\u0301"),
        (["Answer", "answer"], "answer", "answer"),
        (["Answer", "ANSWER"], "answer", None),
        (["_id"], "id", None),
        (["caseid"], "case_id", None),
    ],
)
def test_find_field(names, wanted, column):
    assert find_field(iter(names), wanted) == column
    assert Case({name: name for name in names}).get(wanted) == column
