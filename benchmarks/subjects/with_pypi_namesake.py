import pytest
import work


@pytest.mark.eval(name="bench")
@pytest.mark.parametrize("case", work.rows())
def test_case(case, eval_bag):
    eval_bag.output = output = work.TARGET(case["input"])
    eval_bag.scores = {name: one(output, case["answer"]) for name, one in work.SCORERS.items()}
    assert all(eval_bag.scores.values())
