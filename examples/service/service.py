"""An order-tracking service behind HTTP. It knows nothing of evals, and only emits spans.

So that it needs no key, its model is a few rules, and a token is a word. With a real model, an
instrumentation of its client makes the `chat` spans.
"""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry import propagate, trace

tracer = trace.get_tracer("orders")

ORDERS = {"1001": "shipped", "1002": "being packed", "1003": "delivered"}
POLICIES = {
    "returns": "You can return an unused bike within 30 days of delivery.",
    "refunds": "A refund reaches your card within 5 business days.",
    "warranty": "The battery has a warranty of 2 years.",
}


def span(operation, name):
    attributes = {"gen_ai.operation.name": operation}
    return tracer.start_as_current_span(f"{operation} {name}", attributes=attributes)


def search(question):
    with span("retrieval", "policies") as current:
        asked = set(re.findall(r"\w{5,}", question.lower()))
        shared = {
            name: len(asked & set(re.findall(r"\w+", text))) for name, text in POLICIES.items()
        }
        found = sorted(filter(shared.get, POLICIES), key=shared.get, reverse=True)
        documents = [{"id": name, "content": POLICIES[name]} for name in found]
        current.set_attribute("gen_ai.retrieval.query.text", question)
        current.set_attribute("gen_ai.retrieval.documents", json.dumps(documents))
        return [POLICIES[name] for name in found]


def order_status(order):
    with span("execute_tool", "order_status") as current:
        status = ORDERS.get(order, "unknown")
        current.set_attribute("gen_ai.tool.name", "order_status")
        current.set_attribute("gen_ai.tool.call.arguments", json.dumps({"order": order}))
        current.set_attribute("gen_ai.tool.call.result", status)
        return f"Order {order} is {status}."


def chat(question, facts):
    """The model's reply: a call of the tool if an order's status is lacking, and else a text."""
    with span("chat", "rules") as current:
        order = re.search(r"\d{4}", question)
        if order and not any(order[0] in fact for fact in facts):
            part = {"type": "tool_call", "name": "order_status", "arguments": {"order": order[0]}}
        else:
            part = {"type": "text", "content": facts[0] if facts else "Sorry, I do not know."}
        reply = [{"role": "assistant", "parts": [part]}]
        current.set_attribute("gen_ai.output.messages", json.dumps(reply))
        current.set_attribute(
            "gen_ai.usage.input_tokens", len(" ".join([question, *facts]).split())
        )
        current.set_attribute("gen_ai.usage.output_tokens", len(json.dumps(part).split()))
        return part


def answer(question):
    with span("invoke_agent", "orders"):
        facts = search(question)
        while (part := chat(question, facts))["type"] == "tool_call":
            facts.insert(0, order_status(**part["arguments"]))
        return part["content"]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        # This continues the caller's trace, as any web framework's instrumentation does.
        caller = propagate.extract(self.headers)
        with tracer.start_as_current_span("POST /ask", caller, trace.SpanKind.SERVER):
            question = self.rfile.read(int(self.headers["Content-Length"])).decode()
            body = answer(question).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128
