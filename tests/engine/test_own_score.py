"""An override of `score()` that calls `super()` gets what the declared scorers give without it."""

import pytest

from pytest_evals import AgentRun, Eval, exact_match, llm_judge, max_steps, record_step, used_tool


def searching(question):
    for _ in range(11):
        record_step("search", arguments={"query": question})
    return "Oslo"


def broken(output, expected):
    raise ValueError("no way to tell")


async def waiting(output, expected):
    return 0.5


def evaluated(tmp_path, scorers, score=None, **overrides):
    options = {
        "dataset": [{"input": "Capital?", "answer": "Oslo"}],
        "target": searching,
        "expected_field": "answer",
        "scorers": scorers,
    }
    members = {"Meta": type("Meta", (), options)} | ({"score": score} if score else {})
    return type("A", (Eval,), members).evaluate(eval_dir=tmp_path, progress=False, **overrides)


def extended(self, case, output):
    return {**Eval.score(self, case, output), "x": 1}


async def extended_async(self, case, output):
    return extended(self, case, output)


@pytest.mark.parametrize("score", [extended, extended_async])
@pytest.mark.parametrize(
    "further",
    [{}, {"broken": broken}, {"waiting": waiting}, {"judge": llm_judge(lambda _: "?", rubric="?")}],
    ids=["plain", "raises", "async", "judge"],
)
def test_the_same_scores_as_without_the_override(tmp_path, score, further):
    scorers = {"tool": used_tool("search"), **further, "short": max_steps(2), "exact": exact_match}
    (plain,) = evaluated(tmp_path, scorers).cases
    report = evaluated(tmp_path, scorers, score)
    (own,) = report.cases
    assert (plain.scores["tool"], plain.scores["short"], plain.scores["exact"]) == (1, 0, 1)
    assert own.scores == plain.scores | {"x": 1}
    for field in ("status", "reasons", "errored_in", "judge_replies", "unreadable", "trace"):
        assert getattr(own, field) == getattr(plain, field)
    assert "score()" not in str(report)


def test_a_part_of_the_output_keeps_the_recorded_steps(tmp_path):
    def shouted(self, case, output):
        return Eval.score(self, case, output[:2])

    report = evaluated(tmp_path, {"tool": used_tool("search"), "exact": exact_match}, shouted)
    assert report.cases[0].scores == {"tool": 1, "exact": 0}


def test_a_refused_judge_does_not_make_another_run_twice(tmp_path):
    calls = []

    class Refused(Exception):
        status_code, headers = 429, {"retry-after": "0"}

    def judge(name):
        def reply(prompt):
            calls.append(name)
            if calls == ["first", "second"]:
                raise Refused
            return "1"

        return llm_judge(reply, rubric="Right?")

    report = evaluated(tmp_path, {name: judge(name) for name in ("first", "second")}, extended)
    assert (report.passed, calls) == (1, ["first", "second", "second"])


def weighted(self, case, output):
    scores = Eval.score(self, case, output)
    return 0.6 * scores["exact"] + 0.4 * scores["judge"]


@pytest.mark.parametrize("reply", ["Error 429", "0"])
@pytest.mark.parametrize("inside", ["score()", "a scorer"])
def test_a_judge_that_is_down_fails_the_gate_from_inside_the_users_code(tmp_path, inside, reply):
    judge = llm_judge(lambda _: reply, rubric="Right?")
    if inside == "score()":
        scorers, score = {"exact": exact_match, "judge": judge}, weighted
    else:
        scorers, score = {"mixed": lambda o, e: 0.6 + 0.4 * judge(o, e)}, None
    report = evaluated(tmp_path, scorers, score, threshold=0.5)
    assert (report.passed, report.run.gate.passed) == (1, reply == "0")
    assert list(report.cases[0].judge_replies.values()) == [reply]


def test_a_judge_that_is_asked_again_is_readable(tmp_path):
    replies = iter(["Error 429", "1"])
    judge = llm_judge(lambda _: next(replies), rubric="Right?")
    report = evaluated(tmp_path, {"twice": lambda o, e: float(judge(o, e) or judge(o, e))})
    assert (report.cases[0].unreadable, report.run.gate.passed) == ((), True)


@pytest.mark.parametrize(
    ("target", "answer_in"),
    [
        (searching, lambda output: output),
        (lambda _: "<think>Bergen?</think>Oslo", lambda output: output),
        (lambda _: AgentRun("<think>Bergen?</think>Oslo"), lambda output: output.output),
    ],
    ids=["recorded steps", "reasoning", "reasoning in a run"],
)
def test_a_rescore_hands_score_what_the_live_run_did(tmp_path, target, answer_in):
    def score(self, case, output):
        return answer_in(output) == "Oslo"

    for flags in ({}, {"rescore": "latest"}, {"rescore": "latest"}):
        assert evaluated(tmp_path, None, score, target=target, **flags).passed == 1
