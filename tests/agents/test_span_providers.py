"""Spans under pytest: the user's own provider, a missing SDK, the example and the manual's page."""

import json
import shutil

import pytest
from agent_projects import run_evals
from doc_blocks import ROOT, blocks
from mock_llm import MockLLM

PROJECT = """
import json
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter

WHEN = os.environ["WHEN"]
tracer = trace.get_tracer("app")

class Exporter(SpanExporter):
    def export(self, spans):
        for span in spans:
            called(f"{span.name}:{span.parent}")

def set_provider(now):
    # Libraries ask this before they set one.
    if WHEN == now and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(Exporter()))
        trace.set_tracer_provider(provider)

set_provider("import")

@pytest.fixture(scope="session", autouse=True)
def tracing():
    set_provider("fixture")

def ask(n):
    set_provider(f"case {n}")
    counts = {"gen_ai.usage.input_tokens": n + 1, "gen_ai.usage.output_tokens": 1}
    tracer.start_span(f"chat-{n}", attributes={"gen_ai.operation.name": "chat"} | counts).end()
    return n

class Spans(Base):
    class Meta:
        dataset = numbers(4)
        target = ask
        opentelemetry = True
"""


def input_tokens(sandbox):
    return [case.get("usage", {}).get("input_tokens") for case in sandbox.cases().values()]


@pytest.mark.parametrize(
    ("when", "first_exported"),
    [("import", 0), ("fixture", 0), ("case 0", 0), ("case 2", 2), ("never", 4)],
)
def test_the_users_exporter_gets_its_spans_and_no_others(sandbox, when, first_exported):
    sandbox.evals(PROJECT)
    sandbox.env["WHEN"] = when
    assert sandbox.run().code == 0
    assert input_tokens(sandbox) == [1, 2, 3, 4]
    assert sandbox.take_calls() == [f"chat-{n}:None" for n in range(first_exported, 4)]


def test_with_the_sdk_disabled_tokens_are_unknown(sandbox):
    sandbox.evals(PROJECT)
    sandbox.env |= {"WHEN": "never", "OTEL_SDK_DISABLED": "true"}
    assert sandbox.run().code == 0
    assert input_tokens(sandbox) == [None] * 4


def test_without_the_sdk_collection_names_the_extra(sandbox):
    sandbox.evals(
        """
        sys.modules["opentelemetry.sdk"] = None

        class Spans(Base):
            class Meta:
                opentelemetry = True
        """
    )
    outcome = sandbox.run()
    assert outcome.code == 2
    assert "pip install opentelemetry-sdk" in outcome.text
    assert sandbox.take_calls() == []


def test_the_service_example_and_its_rescore(sandbox, workers):
    shutil.copytree(ROOT / "examples" / "service", sandbox.path / "service")
    assert sandbox.run(*workers).code == 0
    live = sandbox.cases()
    assert [case["tools_used"] for case in live.values()] == [["order_status"]] * 3 + [[]] * 3
    assert all(case["usage"]["input_tokens"] > 0 for case in live.values())
    assert '"documents": [{"id": "warranty", "text": "The battery' in json.dumps(live)
    assert sandbox.run("--eval-rescore", "latest", *workers).code == 0
    for name, case in sandbox.cases().items():
        assert case["reused"]
        assert (case["scores"], case["trace"]) == (live[name]["scores"], live[name]["trace"])


def test_the_manuals_page(tmp_path):
    with MockLLM() as server:
        outcome = run_evals(tmp_path, dict(blocks("spans.md")), environment=server.environment)
    assert outcome.code == 0, outcome.output
    for name in ("InProcess", "OverHttp"):
        assert outcome.evals[name]["metrics"]["input_tokens"] == 117 + 217 + 118 + 218
