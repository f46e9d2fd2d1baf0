"""Streams in real pytest runs, and the examples in docs/streams.md."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from doc_blocks import blocks
from mock_llm import MockLLM, answer, event_stream, tokens

EXAMPLES = dict(blocks("streams.md"))
FIRST_TOKEN = "time_to_first_token"


class Service(BaseHTTPRequestHandler):
    """Answers "case 3" with server-sent events, after 3 x 20 ms. Case 7 breaks off."""

    def do_POST(self):
        number = int(self.rfile.read(int(self.headers["content-length"])).split()[1])
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        time.sleep(number * 0.02)
        self._send(type="text", text="It is ")
        time.sleep(0.02)
        self._send(type="text", text=f"{number}.")
        if number != 7:
            self._send(type="done", usage={"input_tokens": number + 1, "output_tokens": 2})

    def _send(self, **event):
        self.wfile.write(event_stream(event).body)

    def log_message(self, *_):
        pass


@pytest.fixture
def service(sandbox):
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        sandbox.env |= {"SERVICE_URL": url, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        yield
        server.shutdown()


def test_a_service_of_ones_own(sandbox, service, workers):
    sandbox.write("test_service.py", EXAMPLES["test_service.py"])
    assert sandbox.run(*workers).code == 1
    (result,) = sandbox.artifact()["evals"]
    *whole, broken = result["cases"]
    for number, case in enumerate(whole):
        assert (case["status"], case["usage"]["input_tokens"]) == ("passed", number + 1)
        assert number * 0.02 <= case["metrics"][FIRST_TOKEN] < case["latency"]
    assert "The stream broke off" in broken["error"]
    assert broken["trace"][0]["content"] == "It is 7."
    assert result["metrics"][f"trials_without_{FIRST_TOKEN}"] == 1


CLIENTS = """
import anthropic

claude = anthropic.Anthropic(open_telemetry=False)

def ask_claude(question):
    messages = [{"role": "user", "content": question}]
    return claude.messages.stream(model="claude", max_tokens=99, messages=messages)

def ask_responses(question):
    return client.responses.stream(model="responses", input=question)

class Clients(Eval):
    class Meta:
        dataset = [{"input": f"case {n} wait={n / 100}", "answer": n * 7} for n in range(10)]
        variants = {"chat": ask, "responses": ask_responses, "anthropic": ask_claude}
        expected_field = "answer"
        scorers = {"right": lambda output, expected: output == f"It is value-{expected}."}
        concurrency = 10
"""


def test_real_clients_and_a_rescore(sandbox, workers):
    # A busy machine must not fail the example's gate.
    sandbox.write("evals.py", EXAMPLES["evals.py"].replace("maximum=2", "maximum=200") + CLIENTS)
    with MockLLM() as server:
        sandbox.env |= server.environment
        assert sandbox.run(*workers).code == 0
        live = sandbox.artifact()["evals"]
        if not workers:
            assert sandbox.run("--eval-rescore=latest").code == 0
        assert server.requests.total() == 31
    assert len(live) == 4
    for result in live[1:]:
        for n, case in enumerate(result["cases"]):
            assert (case["output"], tuple(case["usage"].values())) == (answer(n), tokens(n, 0))
            assert n / 100 <= case["metrics"][FIRST_TOKEN] < case["latency"]
    again = sandbox.artifact()["evals"]
    assert [result["metrics"] for result in again] == [result["metrics"] for result in live]


def test_a_time_out_in_mid_stream_leaves_the_other_cases_alone(sandbox, workers):
    sandbox.evals("""
        def digits(n):
            yield str(n)
            if n == 1:
                threading.Event().wait()

        class Digits(Base):
            class Meta:
                dataset, target, timeout, concurrency = numbers(4), digits, 1, 4
    """)
    assert sandbox.run(*workers).code == 1
    assert sandbox.statuses() == ["passed", "errored", "passed", "passed"]
    assert "timed out" in sandbox.cases()["1"]["error"]
    assert sandbox.cases()["1"]["trace"][0]["content"] == "1"


def test_a_stream_of_text_loads_no_sdk(sandbox):
    sandbox.evals("""
        class Digits(Base):
            class Meta:
                target = lambda n: iter([str(n)])

        assert Digits.evaluate().passed == 10
        assert not {"openai", "anthropic", "pytest_evals.agents.sdks"} & sys.modules.keys()
    """)
    assert sandbox.python("evals.py").code == 0
