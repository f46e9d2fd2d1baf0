import asyncio
import functools
import inspect
import operator
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pytest_evals
from pytest_evals import Eval, scorers
from pytest_evals.agents.run import AgentRun
from pytest_evals.errors import DeclarationError
from pytest_evals.scorers import (
    Score,
    best_of,
    contains_all,
    correctness,
    exact_match,
    extract,
    faithfulness,
    llm_judge,
    numeric_close,
    token_f1,
    tools_match,
    used_tool,
    wants_run,
)
from pytest_evals.scoring.binding import bind
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.score import ScorerError
from pytest_evals.store.records import Usage

RUN = AgentRun("O", tools_used=["find"])
FACTORIES = [
    getattr(scorers, name)
    for name in scorers.__all__
    if inspect.isfunction(getattr(scorers, name)) and name != "wants_run"
]


def passes_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Joiner:
    def __call__(self, got, want):
        return got + want


def at_least(length, key="sk-secret"):
    def long_enough(output, expected):
        return key and len(output) >= length

    return long_enough


@pytest.mark.parametrize(
    ("scorer", "received"),
    [
        (lambda a, b: a + b, "OE"),
        (lambda a, b=None, c="-": a + b + c, "OE-"),
        (lambda output: output, "O"),
        (lambda a, b, case, input: a + b + case + input, "OECI"),
        (lambda a, b, c="-", input=None: a + b + c + input, "OE-I"),
        (lambda a, *, expected, input: a + expected + input, "OEI"),
        (lambda a, input: a + input, "OI"),
        (lambda input, output, expected: input + output + expected, "IOE"),
        (lambda expected, output, /: expected + output, "EO"),
        (lambda *args, **kwargs: "".join((*args, *kwargs)), "OE"),
        (passes_on(lambda a, b, input: a + b + input), "OEI"),
        (functools.partial(lambda x, a, b: x + a + b, "-"), "-OE"),
        (functools.partial(lambda output, expected: output + expected, expected="-"), "O-"),
        (Joiner(), "OE"),
        (Joiner().__call__, "OE"),
        (operator.add, "OE"),
        (wants_run(lambda r: r.tools_used[0]), "find"),
        (functools.partial(wants_run(lambda r, e, x: r.output + x), x="-"), "O-"),
        (passes_on(used_tool("find")), True),
    ],
)
def test_each_parameter_gets_its_value(scorer, received):
    assert bind("s", scorer).call(TrialContext(RUN, "E", "I", "C")) == received


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        ("exact_match", "'exact_match' is not callable"),
        (None, "None is not callable"),
        (Joiner, r"Give an instance of it: Joiner\(\)"),
        (at_least, r"call it: at_least\(\.\.\.\)"),
        (lambda n: None, "takes only 'n'"),
        (lambda: None, "no parameter for the output"),
        (lambda a, b, model: 1, "requires 'model'"),
        (lambda output, limit=80: 1, "reference in place of its option 'limit'"),
        (best_of(extract("(.)", numeric_close)), r"Call it: numeric_close\(\)"),
        (functools.partial(numeric_close, pick="last"), "was not called"),
    ],
)
def test_what_is_no_scorer_is_refused(scorer, message):
    with pytest.raises(DeclarationError, match=f"^scorer 's': .*{message}"):
        bind("s", scorer)


@pytest.mark.parametrize("make", FACTORIES)
def test_every_uncalled_factory_is_refused(make):
    with pytest.raises(DeclarationError, match=rf"Call it: {make.__name__}\("):
        bind("s", make)


def test_async_scorers_also_behind_a_plain_function():
    async def same(output, expected):
        return output == expected

    for scorer, known in [(same, True), (lambda o, e: same(o, e), False)]:
        bound = bind("s", scorer)
        assert (bound.is_async, bound.quick) == (known, False)
        assert asyncio.run(bound.call(TrialContext(RUN, "O", None, None))) is True


def test_what_the_engine_is_told():
    def traits(scorer):
        bound = bind("s", scorer)
        return bound.quick, bound.needs_expected

    assert traits(exact_match) == traits(extract("(.)", tools_match())) == (True, True)
    assert traits(contains_all("a")) == (True, False)
    assert traits(correctness(passes_on)) == traits(best_of(llm_judge(passes_on))) == (False, True)
    assert traits(llm_judge(passes_on)) == traits(passes_on(exact_match)) == (False, False)
    assert bind("s", extract("(.)", faithfulness(passes_on, "docs"))).fields == ("docs",)


def test_a_bad_option_is_shown_without_our_frames():
    with pytest.raises(DeclarationError) as caught:
        numeric_close(pick="middle")
    assert [entry.path.name for entry in caught.traceback.filter(caught)] == [Path(__file__).name]


@pytest.mark.parametrize(
    ("scorer", "description"),
    [
        (token_f1, "token_f1"),
        (numeric_close(pick="last"), "numeric_close(pick='last')"),
        (best_of(extract("(.)", token_f1)), "best_of(extract('(.)', token_f1))"),
        (llm_judge(passes_on, "Kind?"), "llm_judge('passes_on', rubric='Kind?', scale=(0, 1))"),
        (at_least(3), "at_least.<locals>.long_enough"),
        (functools.partial(Joiner(), key="sk-secret", n=2), "Joiner(n=2)"),
    ],
)
def test_descriptions(scorer, description):
    assert bind("s", scorer).description == description


def test_a_baseline_that_describes_a_scorer_otherwise_is_still_compared(tmp_path):
    class Long(Eval):
        class Meta:
            dataset, target, scorers = [{"input": "abc"}], str.upper, {"long": at_least(3)}

    stored = Long.evaluate(eval_dir=tmp_path).path.read_text()
    baseline = tmp_path / "baseline.json"
    baseline.write_text(stored.replace("long_enough", "long_enough(length=3)"))
    run = Long.evaluate(eval_dir=tmp_path, baseline=str(baseline), fail_on_regression="any").run
    comparison = run.evals[0].comparison
    assert (run.gate.passed, comparison.paired) == (True, 1)
    assert list(comparison.declaration_changes) == ["scorers"]


def test_long_rubrics_that_differ_at_the_end_are_told_apart():
    first, second = (repr(llm_judge(passes_on, "x" * 5000 + end)) for end in "ab")
    assert first != second
    assert len(first) < 150


@pytest.mark.parametrize(
    "references", [["x", "ab"], ("ab",), {"x", "ab"}, np.array(["x", "ab"]), '["x", "ab"]', "ab"]
)
def test_best_of(references):
    assert best_of(exact_match)("ab", references) is True
    assert best_of(exact_match)("a", references) is False


@pytest.mark.parametrize("references", [None, [], "[]", [None], "['x', 'ab"])
def test_best_of_without_references_is_an_error(references):
    with pytest.raises(ScorerError):
        best_of(exact_match)("ab", references)


@pytest.mark.parametrize("bad", [float("nan"), -1, "yes"])
def test_best_of_does_not_hide_a_bad_score(bad):
    with pytest.raises(ScorerError):
        best_of(lambda output, expected: expected)("x", [0.5, bad])


def test_best_of_wraps_async_scorers_that_want_everything():
    @wants_run
    async def scorer(run, expected, input, case):
        return Score(expected, run.tools_used[0] + input + case)

    score = asyncio.run(best_of(scorer)(RUN, [0.1, 0.7, 0.2], input="I", case="C"))
    assert (score, score.reason) == (0.7, "findIC")


@pytest.mark.parametrize(
    ("replies", "value", "reply", "unreadable", "calls"),
    [
        (["0.2", "0.9", "0.5"], 0.9, "0.9", False, 3),
        (["0.2", "eh", "0.5"], 0.5, "eh", True, 3),
        (["eh", "1", "0.5"], 1, "1", False, 2),
    ],
)
def test_best_of_keeps_what_a_judge_reports(replies, value, reply, unreadable, calls):
    remaining = iter(replies)
    judge = correctness(lambda prompt: AgentRun(next(remaining), usage=Usage(10, 1)))
    score = best_of(judge)("x", ["a", "b", "c"])
    assert (score, score.reply, score.unreadable) == (value, reply, unreadable)
    assert score.usage == Usage(10 * calls, calls)


def test_extract_scores_the_first_group_of_the_last_match():
    scorer = extract(r"Answer: (\w)(!)?", exact_match)
    assert scorer("Answer: A. No, Answer: B!", "B")
    assert not scorer("Answer: A. No, Answer: B!", "A")
    assert "no match" in scorer(None, "B").reason
    assert extract("(a)|b", lambda output: 1)("a b") == 0
    with pytest.raises(ScorerError, match="reference"):
        scorer("no match", None)
    with pytest.raises(DeclarationError, match="no group"):
        extract("A", exact_match)


def test_extract_wraps_async_scorers_that_want_the_run():
    @wants_run
    async def scorer(run):
        return (run.output, run.tools_used) == ("b", ["find"])

    run = AgentRun("<b>", tools_used=["find"])
    assert asyncio.run(extract("<(.)>", scorer)(run)) is True
    assert asyncio.run(extract("x(.)", scorer)(run)) == 0
    assert run.output == "<b>"


def test_every_scorer_is_public_and_documented():
    for name in scorers.__all__:
        assert getattr(pytest_evals, name) is getattr(scorers, name)
        assert getattr(scorers, name).__doc__ not in (None, type(exact_match).__doc__)


def test_importing_the_scorers_imports_nothing_heavy():
    code = "import sys, pytest_evals.scorers; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"asyncio", "numpy", "pytest", "rapidfuzz"}
    assert not heavy.intersection(modules)
