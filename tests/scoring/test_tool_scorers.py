from itertools import combinations, permutations
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_evals.agents.run import AgentRun
from pytest_evals.errors import DeclarationError
from pytest_evals.scorers import max_steps, tools_match, used_tool
from pytest_evals.scoring.score import ScorerError

ORDERS = ("exact", "subsequence", "any")


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def run_of(*calls):
    steps = [{"type": "tool", **made} for made in calls]
    return AgentRun("done", steps=[*steps, {"type": "model", "content": "done"}])


RUN = run_of(call("find", q="a"), call("find", q="b"), call("book", seats=1))


def test_used_tool():
    assert used_tool("find")(RUN) is True
    assert used_tool("fin")(RUN) is False
    assert used_tool("find")(AgentRun("find", tools_used=[])) is False
    assert used_tool("find")(SimpleNamespace(output="", tools_used=["find"]))
    assert used_tool("find").wants_run


@pytest.mark.parametrize("scorer", [used_tool("find"), tools_match(), max_steps(3)], ids=repr)
@pytest.mark.parametrize("output", ["I used find", None, {"k": 1}, AgentRun("x")])
def test_unknown_tools_are_an_error(scorer, output):
    with pytest.raises(ScorerError, match="AgentRun"):
        scorer(output, [])


def test_max_steps():
    assert max_steps(4)(RUN) is True
    assert max_steps(3)(RUN).reason == "4 steps, more than 3"
    assert not max_steps(1)(AgentRun("x", tools_used=["a", "b"]))


@pytest.mark.parametrize(
    ("expected", "passes"),
    [
        (["find", "find", "book"], ORDERS),
        ('["find", "find", "book"]', ORDERS),
        (["find", call("find", q="b"), {"name": "book", "kwargs": {"seats": 1.0}}], ORDERS),
        (["find", "book"], ORDERS[1:]),
        ("book", ORDERS[1:]),
        ([], ORDERS[1:]),
        ([{"function": {"name": "book", "arguments": '{"seats": 1}'}}], ORDERS[1:]),
        (["book", "find"], ORDERS[2:]),
        (["find", call("find", q="a")], ORDERS[2:]),
        (["book", "book"], ()),
        ([call("book", seats=True)], ()),
        ([call("book", seats="1")], ()),
        ([call("book")], ()),
    ],
)
def test_tools_match(expected, passes):
    scores = {order: tools_match(order)(RUN, expected) for order in ORDERS}
    assert tuple(order for order in ORDERS if scores[order]) == passes
    assert all(score.reason for score in scores.values() if not score)


def test_arguments_that_were_not_recorded_are_an_error_unless_ignored():
    run = AgentRun("x", tools_used=["find"])
    with pytest.raises(ScorerError, match="arguments=False"):
        tools_match()(run, [call("find", q="a")])
    assert tools_match(arguments=False)(run, [call("find", q="a")])
    assert tools_match()(run, ["find"])


def test_arguments_that_the_model_garbled_score_zero():
    assert not tools_match()(run_of({"name": "find", "arguments": '{"q'}), [call("find", q="a")])


@pytest.mark.parametrize(
    "expected", [None, "", "find, book", [3], [{"q": 1}], [{"name": "find", "argumnets": {}}]]
)
def test_an_unreadable_reference_is_an_error(expected):
    with pytest.raises(ScorerError):
        tools_match("any")(RUN, expected)


@pytest.mark.parametrize(
    "make", [lambda: tools_match("sorted"), lambda: max_steps(-1), lambda: used_tool(["a"])]
)
def test_bad_options_are_refused(make):
    with pytest.raises(DeclarationError, match="must be"):
        make()


names = st.sampled_from("ab")
calls = st.builds(call, names, q=st.integers(0, 1))


@settings(max_examples=300)
@given(st.lists(calls, max_size=4), st.lists(calls | names, max_size=3))
def test_tools_match_agrees_with_brute_force(made, expected):
    def fits(chosen):
        pairs = zip(expected, chosen, strict=False)
        return len(chosen) == len(expected) and all(e in (c, c["name"]) for e, c in pairs)

    run = run_of(*made)
    assert tools_match()(run, expected) == fits(made)
    for order, choose in [("subsequence", combinations), ("any", permutations)]:
        assert tools_match(order)(run, expected) == any(map(fits, choose(made, len(expected))))
