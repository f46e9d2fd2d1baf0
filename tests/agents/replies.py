"""Replies as each provider sends them, and real clients that fetch them from the mock server."""

import os
from contextlib import contextmanager
from unittest import mock

from mock_llm import DUMMY_KEY, MockLLM, Turn, anthropic_message, chat_completion, response

from pytest_evals import Eval

QUESTION = [{"role": "user", "content": "Where?"}]
TURN = Turn("m", "", None, {}, "a", (50, 5))


def chat(text, reason="stop", **message):
    reply = chat_completion(TURN._replace(text=text))
    reply["choices"][0]["finish_reason"] = reason
    reply["choices"][0]["message"] |= message
    return reply


def chat_call(name, **arguments):
    return chat_completion(TURN._replace(text=None, tool=name, arguments=arguments))


def responses(*items, **fields):
    return response(TURN) | {"output": list(items)} | fields


def said(text, **fields):
    return response(TURN._replace(text=text))["output"][0] | fields


def refused(text):
    return said("", content=[{"type": "refusal", "refusal": text}])


def function_call(name, arguments):
    return {"type": "function_call", "call_id": "c", "name": name, "arguments": arguments}


SEARCH = {
    "type": "web_search_call",
    "id": "ws",
    "status": "completed",
    "action": {"type": "search", "query": "city"},
}
MCP = {"id": "mcp", "name": "find", "server_label": "atlas", "arguments": '{"key": 3}'}
MCP_CALL = MCP | {"type": "mcp_call", "output": "Bergen"}
MCP_APPROVAL = MCP | {"type": "mcp_approval_request"}
MCP_LISTING = {"type": "mcp_list_tools", "id": "list", "server_label": "atlas", "tools": []}


def claude(*blocks, reason="end_turn"):
    content = [{"type": "text", "text": one} if isinstance(one, str) else one for one in blocks]
    return anthropic_message(TURN) | {"content": content, "stop_reason": reason}


def gemini(*parts, reason="STOP", **candidate):
    content = {"role": "model", "parts": [{"text": "Oslo?", "thought": True}, *parts]}
    usage = {"promptTokenCount": 45, "toolUsePromptTokenCount": 5}
    return {
        "candidates": [{"content": content, "finishReason": reason} | candidate],
        "usageMetadata": usage | {"candidatesTokenCount": 2, "thoughtsTokenCount": 3},
    }


def ollama(reason="stop", **fields):
    counts = {"prompt_eval_count": 50, "eval_count": 5}
    always = {"model": "m", "created_at": "2025-01-01T00:00:00Z", "done": True}
    return always | {"done_reason": reason} | counts | fields


def ollama_chat(text, reason="stop", **message):
    message |= {"role": "assistant", "content": text, "thinking": "Oslo?"}
    return ollama(reason, message=message)


def bedrock(*blocks, reason="end_turn"):
    thinking = {"reasoningContent": {"reasoningText": {"text": "Oslo?"}}}
    usage = {"inputTokens": 20, "cacheReadInputTokens": 30, "outputTokens": 5, "totalTokens": 55}
    return {
        "output": {"message": {"role": "assistant", "content": [thinking, *blocks]}},
        "stopReason": reason,
        "usage": usage,
        "metrics": {"latencyMs": 200},
    }


class Clients:
    """Each SDK's real client, pointed at the mock server with a dummy key."""

    def __init__(self, server):
        import anthropic
        import boto3
        import ollama
        import openai
        from google import genai

        self.server = server
        self.openai = openai.OpenAI(max_retries=0)
        self.anthropic = anthropic.Anthropic(max_retries=0)
        self.ollama = ollama.Client(host=server.url)
        self.gemini = genai.Client(
            vertexai=False, api_key=DUMMY_KEY, http_options={"base_url": server.url}
        )
        self.bedrock = boto3.client(
            "bedrock-runtime",
            region_name="us-east-1",
            endpoint_url=server.url,
            aws_access_key_id="dummy",
            aws_secret_access_key="dummy",
        )

    def script(self, *replies):
        self.server.scripted.clear()
        self.server.scripted.extend(replies)

    def fetch(self, reply):
        """The reply as the client of its provider returns it."""
        self.script(reply)
        if "choices" in reply:
            return self.openai.chat.completions.create(model="m", messages=QUESTION)
        if reply.get("object") == "response":
            return self.openai.responses.create(model="m", input="Where?")
        if "stop_reason" in reply:
            return self.anthropic.beta.messages.create(model="m", max_tokens=9, messages=QUESTION)
        if "stopReason" in reply:
            messages = [{"role": "user", "content": [{"text": "Where?"}]}]
            return self.bedrock.converse(modelId="m", messages=messages)
        if "response" in reply:
            return self.ollama.generate("m", "Where?")
        if "done" in reply:
            return self.ollama.chat("m", QUESTION)
        return self.gemini.models.generate_content(model="m", contents="Where?")

    def forms(self, reply):
        """The reply as it is sent, as the client's object, and as that object's dumps."""
        fetched = self.fetch(reply)
        if isinstance(fetched, dict):
            return [reply, fetched]
        dumps = [{}, {"mode": "json", "exclude_none": True}, {"by_alias": True}]
        return [reply, fetched, *(fetched.model_dump(warnings=False, **how) for how in dumps)]


@contextmanager
def served_clients():
    with MockLLM() as server, mock.patch.dict(os.environ, server.environment):
        yield Clients(server)


def untimed(steps):
    """The steps without the keys that differ from one run to the next."""
    timing = ("start", "duration", "span", "parent")
    return [{key: value for key, value in step.items() if key not in timing} for step in steps]


def evaluated(target, input="Where?"):
    """The one case of an eval of this target, whose scorer passes anything."""
    scorers = {"any": lambda output, expected: True}
    meta = type("Meta", (), {"dataset": [{"input": input}], "target": target, "scorers": scorers})
    (case,) = type(Eval)("One", (Eval,), {"Meta": meta, "__module__": __name__}).evaluate().cases
    return case
