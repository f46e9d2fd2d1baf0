import asyncio
import contextvars
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import autoevals
import openai
import pytest

from pytest_evals.agents.run import AgentRun
from pytest_evals.errors import DeclarationError
from pytest_evals.scorers import best_of
from pytest_evals.scoring.binding import bind
from pytest_evals.scoring.score import ScorerError


class Classifier(BaseHTTPRequestHandler):
    """Replies as autoevals wants a model to: with a call of its `select_choice` tool."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = request["messages"][0]["content"]
        choice = "Y" if "criterion" in prompt.lower() else "B"
        arguments = json.dumps({"choice": choice, "reasons": prompt})
        call = {"id": "1", "type": "function"}
        call["function"] = {"name": "select_choice", "arguments": arguments}
        message = {"role": "assistant", "tool_calls": [call]}
        body = json.dumps({"choices": [{"index": 0, "message": message}]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def connection(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Classifier) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        # Should a client be lost, autoevals' fallback must stay on this server too.
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        for key in ("OPENAI_API_KEY", "BRAINTRUST_API_KEY"):
            monkeypatch.delenv(key, raising=False)
        yield {"base_url": url, "api_key": "dummy", "max_retries": 0}
        server.shutdown()


def score(scorer, output, expected, input=None, case=None):
    bound = bind("s", scorer)
    result = bound.call(AgentRun(output), expected, input, case)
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
