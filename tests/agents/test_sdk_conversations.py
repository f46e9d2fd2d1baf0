"""Conversations with tools and an environment, through the real SDKs."""

import json
import re

from agent_projects import run_evals
from mock_llm import MockLLM, Turn, answer, chat_completion, lookup, tokens

HEADER = """
from mock_llm import answer
from pytest_evals import *

def keys(n):
    return [3 * n + turn for turn in range(3)]

class Talk(Eval):
    class Meta:
        abstract = True
        case_id_field, expected_field, user = "id", "answer", scripted_user()
        scorers = {"answer": exact_match}
"""
SWEEP = """
from conversing_agents import TARGETS, Log

class Sweep(Talk):
    class Meta:
        dataset = [
            {"id": n, "input": [f"case {k} crowd=32" for k in keys(n)], "answer": answer(3 * n + 2)}
            for n in range(32)
        ]
        variants, environment, concurrency = TARGETS, Log, 32
        scorers = {"answer": exact_match, "state": lambda case, env: env.keys == keys(case.id)}
"""


class KeepsHistories(MockLLM):
    """Notes the questions and tool results in the first request of each turn."""

    def __init__(self):
        super().__init__()
        self.histories = {}

    def _turn(self, request, question, results):
        if not results:
            sent = json.dumps(request.get("messages") or request["input"])
            seen = re.findall(r'"(case \d+|value-\d+)', sent)
            self.histories[request["model"], question.split()[1]] = seen
        return super()._turn(request, question, results)


def history_before(key):
    earlier = range(key - key % 3, key)
    return [text for k in earlier for text in (f"case {k}", lookup(k))] + [f"case {key}"]


def check_conversation(case, server, model):
    keys = [3 * int(case["id"]) + turn for turn in range(3)]
    assert case["status"] == "passed", case["error"]
    assert [server.histories[model, str(key)] for key in keys] == list(map(history_before, keys))
    assert [message["content"] for message in case["messages"][1::2]] == list(map(answer, keys))
    calls = [step for step in case["trace"] if step["type"] == "tool"]
    assert [(call["turn"], call["arguments"], call["result"]) for call in calls] == [
        (turn, {"key": key}, lookup(key)) for turn, key in enumerate(keys, 1)
    ]
    assert [step["type"] for step in case["trace"]] == ["model", "tool", "model"] * 3
    spent = [tokens(key, call) for key in keys for call in (0, 1)]
    assert list(case["usage"].values()) == [sum(side) for side in zip(*spent, strict=True)]


def test_each_case_has_its_own_history_tools_and_tokens(tmp_path, workers):
    with KeepsHistories() as server:
        files = {"evals.py": HEADER + SWEEP}
        outcome = run_evals(tmp_path, files, *workers, environment=server.environment)
    assert (outcome.code, len(outcome.evals)) == (0, 6), outcome.output
    for label, result in outcome.evals.items():
        assert (len(result["cases"]), server.peak[result["variant"]]) == (32, 32), label
        for case in result["cases"]:
            check_conversation(case, server, result["variant"])


REFUSED = """
import sdk_agents
from langgraph.checkpoint.memory import InMemorySaver

class Refused(Talk):
    class Meta:
        dataset = [{"id": 0, "input": ["case 0", "case 1 busy=1", "case 2"], "answer": answer(2)}]
        variants = {
            name: getattr(sdk_agents, name)(name)
            for name in ("pydantic_ai", "openai_agents", "langgraph", "mlango")
        } | {"saved": sdk_agents.langgraph("saved", checkpointer=InMemorySaver())}

class Broken(Refused):
    class Meta:
        dataset = [{"id": 1, "input": ["case 3", "case 4 break"], "answer": ""}]

class Simulated(Talk):
    class Meta:
        dataset = [{"id": 0, "input": "Ask about case 9", "answer": answer(9)}]
        target = sdk_agents.chat_model("chat")
        user = simulated_user(sdk_agents.pydantic_ai("user", tools=()), max_turns=2)
"""


def test_refusals_failures_and_a_simulated_user(tmp_path):
    with KeepsHistories() as server:
        outcome = run_evals(
            tmp_path, {"evals.py": HEADER + REFUSED}, environment=server.environment
        )
    for model in ("pydantic_ai", "openai_agents", "langgraph", "mlango", "saved"):
        check_conversation(outcome.cases(f"Refused[{model}]")["0"], server, model)
        assert server.requests[model, "case 0"] == (4 if model == "saved" else 2)
        broken = outcome.cases(f"Broken[{model}]")["1"]
        assert [step["turn"] for step in broken["trace"]] == [1, 1, 1, 2, 2], model
        assert len(broken["messages"]) == 3
    case = outcome.cases("Simulated")["0"]
    assert (case["ended"], case["user_usage"]["input_tokens"]) == ("max_turns", 2 * tokens(9, 0)[0])
    assert case["usage"]["input_tokens"] == 2 * tokens(0, 0)[0]


GRAPHS = """
from typing import Any
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

class State(MessagesState):
    structured_response: Any

def decide(state):
    if len(state["messages"]) == 1:
        return {"messages": [("ai", "Yes")], "structured_response": {"decision": "refund"}}
    return {"messages": [("ai", "No refund")]}

builder = StateGraph(State).add_node(decide).add_edge(START, "decide")

class Graphs(Talk):
    class Meta:
        dataset = [{"id": 0, "input": ["Refund?", "Sure?"], "answer": "No refund"}]
        variants = {"plain": builder.compile(), "saved": builder.compile(InMemorySaver())}
"""


def test_a_structured_response_answers_only_its_own_turn(tmp_path):
    outcome = run_evals(tmp_path, {"evals.py": HEADER + GRAPHS})
    assert outcome.code == 0, outcome.output


PREAMBLE = """
import sdk_agents

class Chatty(Talk):
    class Meta:
        dataset = [{"id": 0, "input": ["case 1"], "answer": answer(1)}]
        target = sdk_agents.pydantic_ai("chatty")
"""


def test_what_an_agent_says_before_a_tool_call_is_in_its_message(tmp_path):
    with MockLLM() as server:
        turn = Turn("chatty", "Let me look.", "lookup", {"key": 1}, "call", (1, 1))
        server.scripted.append(chat_completion(turn))
        files = {"evals.py": HEADER + PREAMBLE}
        outcome = run_evals(tmp_path, files, environment=server.environment)
    case = outcome.cases("Chatty")["0"]
    assert (outcome.code, case["messages"][1]["content"]) == (0, f"Let me look.\n\n{answer(1)}")
