import asyncio
import contextvars
import functools
from dataclasses import dataclass

import autoevals
import openai
import pytest
from mock_llm import DUMMY_KEY, MockLLM, tokens

from pytest_evals import Eval, Usage
from pytest_evals.agents.run import AgentRun
from pytest_evals.errors import DeclarationError
from pytest_evals.scorers import best_of
from pytest_evals.scoring.binding import bind
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.score import ScorerError


class Classifier(MockLLM):
    """Fills in autoevals' `select_choice` tool, and gives the prompt as its reason."""

    def _turn(self, request, question, results):
        choice = "B" if "(B)" in question else "Y"
        turn = super()._turn(request, question, results)
        return turn._replace(arguments={"choice": choice, "reasons": question})


@pytest.fixture
def server(monkeypatch):
    with Classifier() as server:
        # Should a client be lost, autoevals' fallback must stay on this server too.
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("BRAINTRUST_API_KEY", raising=False)
        yield server


@pytest.fixture
def connection(server):
    return {"base_url": f"{server.url}/v1", "api_key": DUMMY_KEY, "max_retries": 0}


def classifier(template, **options):
    return autoevals.LLMClassifier("Policy", template, {"Y": 1, "N": 0}, model="mock", **options)


def score(scorer, output, expected, input=None, case=None):
    bound = bind("s", scorer)
    result = bound.call(TrialContext(AgentRun(output), expected, input, case))
    return asyncio.run(result) if bound.is_async else result


async def awaits_levenshtein(output, expected):
    return await autoevals.Levenshtein().eval_async(output, expected)


@pytest.mark.parametrize(
    "scorer",
    [
        autoevals.Levenshtein,
        autoevals.Levenshtein(),
        autoevals.Levenshtein().eval,
        autoevals.Levenshtein().eval_async,
        awaits_levenshtein,
        best_of(autoevals.Levenshtein),
    ],
)
def test_classes_instances_and_their_scores(scorer):
    assert score(scorer, "abcd", "abce") == 0.75


def test_it_gets_data_and_never_none():
    @dataclass
    class Point:
        x: int

    assert score(autoevals.JSONDiff, Point(1), {"x": 1}) == 1
    assert score(autoevals.Levenshtein, None, "None") == 0


@pytest.mark.parametrize("client", [openai.OpenAI, openai.AsyncOpenAI])
def test_a_model_graded_scorer_with_either_client(connection, client):
    scorer = autoevals.Factuality(model="mock", client=client(**connection))
    result = score(scorer, "Paris, France", "Paris", input="Which capital?")
    assert result == 0.6
    assert "Which capital?" in result.reason
    assert "model='mock'" in bind("s", scorer).description


@pytest.mark.parametrize("client", [openai.OpenAI, openai.AsyncOpenAI])
def test_a_client_from_init_and_a_field_from_the_case(connection, client):
    def run():
        autoevals.init(client(**connection), default_model="mock")
        return score(autoevals.ClosedQA, "Paris", None, "Q", {"criteria": "Names a city"})

    result = contextvars.copy_context().run(run)
    assert result == 1
    assert "Names a city" in result.reason


@pytest.mark.parametrize(
    ("template", "case", "sent"),
    [
        ("{{policy}} {{output}}", {"policy": "30 days"}, "30 days A"),
        ("{{{ order.lines.0 }}}", {"order": {"lines": ["socks"]}}, "socks"),
        ("{{count}}", {"count": 0}, "0"),
        ("{{#docs}}{{text}};{{/docs}}", {"docs": [{"text": "a"}, {"text": "b"}]}, "a;b;"),
        ("Go{{#note}} {{note}}{{/note}}{{#expected}} {{expected}}{{/expected}}.", {}, "Go."),
    ],
)
def test_a_template_is_filled_in_from_the_case(server, template, case, sent):
    assert score(classifier(template), "A", None, "Q", case).reason.startswith(sent)


@pytest.mark.parametrize(
    ("make", "case", "lacking"),
    [
        *(
            (lambda: classifier("{{policy}}"), case, "policy")
            for case in (None, {}, {"policy": None}, {"policy": " "}, {"policy": float("nan")})
        ),
        (lambda: classifier("{{order.total}}"), {"order": {}}, "order.total"),
        (lambda: classifier("{{#docs}}{{txt}}{{/docs}}"), {"docs": [{"text": "a"}]}, "txt"),
        (lambda: autoevals.ClosedQA, {}, "criteria"),
        (lambda: autoevals.ClosedQA().eval, {}, "criteria"),
        (lambda: autoevals.Factuality, {}, "reference"),
        (lambda: autoevals.ExactMatch, {}, "reference"),
    ],
)
def test_a_blank_is_never_sent(server, make, case, lacking):
    with pytest.raises(ScorerError, match=lacking):
        score(make(), "None", None, "Q", case)
    assert not server.requests


def test_what_every_case_needs_is_known_before_the_run():
    bound = bind("s", classifier("{{input}} {{policy.text}} {{expected}} {{#note}}!{{/note}}"))
    assert (bound.fields, bound.needs_expected) == (("policy",), True)


def test_a_value_may_be_fixed_for_every_case(server):
    class OwnCriteria(autoevals.LLMClassifier):
        def _run_eval_sync(self, output, expected, **values):
            return super()._run_eval_sync(output, expected, criteria="Is kind")

    for scorer in (
        autoevals.ClosedQA.partial(criteria="Is kind"),
        functools.partial(autoevals.ClosedQA(), criteria="Is kind"),
        classifier("{{criteria}}", criteria="Is kind"),
        OwnCriteria("Own", "{{criteria}}", {"Y": 1}),
    ):
        assert "Is kind" in score(scorer, "A", None, "Q", {}).reason
        assert bind("s", scorer).fields == ()


@pytest.mark.parametrize("reference", [{"type": "array"}, {}, "Paris", None])
def test_a_reference_is_never_a_schema(reference):
    for scorer in (autoevals.ValidJSON, autoevals.ValidJSON().eval):
        assert [score(scorer, text, reference) for text in ('{"a": 1}', "3", "{")] == [1, 0, 0]
    schema = {"required": ["b"]}
    for scorer in (autoevals.ValidJSON(schema), autoevals.ValidJSON.partial(schema=schema)):
        assert [score(scorer, text, reference) for text in ('{"a": 1}', '{"b": 1}')] == [0, 1]


def test_list_contains_gets_lists_and_not_characters():
    assert score(autoevals.ListContains, '["ab", "cd"]', "['cd', 'ab']") == 1
    assert score(autoevals.ListContains, "ab", "ba") == 0


@pytest.mark.parametrize("model", ["mock", "gpt-5-mock"], ids=["chat", "responses"])
@pytest.mark.parametrize("client", [openai.OpenAI, openai.AsyncOpenAI, None])
@pytest.mark.parametrize("through_init", [False, True])
def test_its_tokens_are_counted_for_each_case(connection, tmp_path, model, client, through_init):
    given = client and client(**connection)

    class Facts(Eval):
        class Meta:
            dataset = [{"input": f"case {number}", "answer": "x"} for number in range(3)]
            target, expected_field, concurrency = str.upper, "answer", 3
            scorers = {"facts": autoevals.Factuality(model, client=None if through_init else given)}

    def run():
        if through_init:
            autoevals.init(given)
        return Facts.evaluate(eval_dir=tmp_path)

    cases = contextvars.copy_context().run(run).cases
    assert [case.scores for case in cases] == [{"facts": 0.6}] * 3
    assert [case.judge_usage for case in cases] == [Usage(*tokens(n, 0)) for n in range(3)]


def test_a_client_with_its_own_function_keeps_it(connection, tmp_path):
    sdk_client = openai.OpenAI(**connection)
    client = autoevals.oai.LLMClient(sdk_client)
    client.complete = lambda **request: sdk_client.chat.completions.create(
        **request | {"messages": [{"role": "user", "content": "case 5"}]}
    )

    class Policy(Eval):
        class Meta:
            dataset, target = [{"input": "Q"}], str.upper
            scorers = {"policy": classifier("{{output}}", client=client)}

    [case] = Policy.evaluate(eval_dir=tmp_path).cases
    assert case.judge_usage == Usage(*tokens(5, 0))


def test_a_skipped_score_is_an_error():
    with pytest.raises(ScorerError, match="skipped"):
        score(lambda output: autoevals.Score("mine", None), "a", None)


def test_a_class_that_needs_arguments_is_refused():
    with pytest.raises(DeclarationError, match=r"Give an instance: LLMClassifier\("):
        bind("s", autoevals.LLMClassifier)


@pytest.mark.parametrize("client", [openai.OpenAI, openai.AsyncOpenAI])
def test_the_client_from_init_reaches_other_threads(connection, pytester, client):
    """It lives in a context variable. Without it, autoevals sends cases to its own default."""
    source = f"""
        import autoevals, openai
        from pytest_evals import Eval

        autoevals.init(openai.{client.__name__}(**{connection}), default_model="mock")

        class Facts(Eval):
            class Meta:
                dataset = [{{"input": str(n), "answer": "x"}} for n in range(4)]
                target = lambda question: "x, y"
                expected_field = "answer"
                scorers = {{"facts": autoevals.Factuality, "edits": autoevals.Levenshtein()}}
                threshold = 0.4
                concurrency = 4
    """
    pytester.makepyfile(evals=source)
    result = pytester.runpytest_subprocess("--evals", "-p", "no:randomly")
    result.assert_outcomes(passed=4)


def test_a_judge_is_sent_no_binary_data(connection):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAABBBB"}}
    judge = classifier("{{input}} {{output}} {{scan}}", client=openai.OpenAI(**connection))
    prompt = score(judge, "A cat.", None, ["What is it?", image], {"scan": b"\xff\0"}).reason
    assert prompt.count("was left out") == 2
    assert "AAAABBBB" not in prompt
    assert score(autoevals.ExactMatch, image, {**image, "image_url": {"url": "data:;base64,"}}) == 0


def test_a_rag_judge_is_sent_no_binary_data(connection, monkeypatch):
    seen = {}
    monkeypatch.setattr(
        autoevals.ContextRelevancy, "eval", lambda *_, **values: seen.update(values)
    )
    judge = autoevals.ContextRelevancy(client=openai.OpenAI(**connection))
    score(judge, "A cat.", None, ("What is it?", b"\xff\0"), {"context": ("a", "b")})
    assert "was left out" in seen["input"][1]
    assert seen["context"] == ("a", "b")
