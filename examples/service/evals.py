import threading
import urllib.request

import pytest
from opentelemetry import propagate, trace
from service import Handler, Server

from pytest_evals import Eval, contains, max_steps, tools_match

QUESTIONS = [
    ("Where is order 1001?", "shipped", [{"name": "order_status", "args": {"order": "1001"}}]),
    ("Has 1002 left yet?", "packed", [{"name": "order_status", "args": {"order": "1002"}}]),
    ("What became of 9999?", "unknown", [{"name": "order_status", "args": {"order": "9999"}}]),
    ("Can I return a bike?", "30 days", []),
    ("When will I get my refund?", "5 business days", []),
    ("How long is the battery warranty?", "2 years", []),
]


@pytest.fixture(scope="session")
def url():
    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/ask"
        server.shutdown()


def says_it(output, case):
    return contains(output, case.answer)


class Orders(Eval):
    """The service returns only text. Its tools, documents and tokens come from its spans."""

    class Meta:
        dataset = [
            {"input": text, "answer": said, "calls": calls} for text, said, calls in QUESTIONS
        ]
        expected_field = "calls"
        scorers = {"says": says_it, "calls": tools_match(), "brief": max_steps(3)}
        opentelemetry = True
        concurrency = 6

    def predict(self, case, url):
        with trace.get_tracer("evals").start_as_current_span("ask"):
            headers = {}
            propagate.inject(headers)  # This adds `traceparent`.
            request = urllib.request.Request(url, case.input.encode(), headers)
            with urllib.request.urlopen(request, timeout=30) as response:
                return response.read().decode()
