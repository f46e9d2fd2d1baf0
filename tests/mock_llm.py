"""A keep-alive model server on loopback: chat completions, Responses and Anthropic messages.

Asked about "case 17" with tools on offer, it calls the first with `{"key": 17}` and then answers
with the tool's result. Without tools it gives the same answer at once. A model whose name starts
with "judge" replies with `grade(17)`. Words in the question script a fault:

    busy=2    429 for the first two requests        quota    429 that never clears
    leak      401 that quotes the API key           break    400 after the tool call
    hang      no reply after the tool call          loop     calls the tool for ever
    crowd=32  no reply until the model has had 32 requests open at once, for 20 s at most

A request with `stream` gets the same reply as server-sent events. These words apply to it:

    wait=0.1  seconds before the first content      pause=0.1  seconds after it
    drop      ends cleanly, with no final event     stall      no more after the first content
    overload=2  an error event after the first content, in the first two replies

Replies put in `server.scripted` are sent first, in order, whatever the path and the question.
Each is the JSON of a 200, a `Reply` for any other status or body, `Paced`, or `HANG_UP`.

Use `with MockLLM() as server:`, or run this file, which prints its URL and serves until its
standard input closes. `GET /stats` gives the counts of requests.
"""

import argparse
import asyncio
import json
import re
import sys
import threading
import time
from collections import Counter, deque
from typing import NamedTuple

DUMMY_KEY = "dummy-key-0123456789abcdef"
CASE = re.compile(r"case (\d+)")


def lookup(key: int) -> str:
    """Look up the value of a key."""
    return f"value-{key * 7}"


def answer(number):
    return f"It is {lookup(number)}."


def grade(number):
    return number % 10 / 10


def tokens(number, turn):
    """Input and output tokens of a case's turn 0 or 1."""
    return 100 * (turn + 1) + number, 10 * (turn + 1) + number % 7


class Turn(NamedTuple):
    model: str
    text: str | None
    tool: str | None
    arguments: dict
    call_id: str
    usage: tuple[int, int]


class Reply(NamedTuple):
    """`body` is bytes, or data to send as JSON. `cut` closes the connection before its end."""

    status: int
    body: object
    headers: tuple[str, ...] = ()
    cut: bool = False

    def encoded(self):
        data = self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode()
        lines = [f"HTTP/1.1 {self.status} Mock", *self.headers]
        if not any(line.startswith("content-type") for line in lines):
            lines.append("content-type: application/json")
        if self.cut:
            lines.append("transfer-encoding: chunked")
            data = b"%x\r\n" % (len(data) + 1) + data
        else:
            lines.append(f"content-length: {len(data)}")
        return "\r\n".join([*lines, "", ""]).encode() + data


# Closes the connection without a reply.
HANG_UP = Reply(0, b"")


def event_stream(*events):
    """Server-sent events, each named after its "type" if it has one."""
    text = ""
    for event in events:
        if "type" in event:
            text += f"event: {event['type']}\n"
        text += f"data: {json.dumps(event)}\n\n"
    return Reply(200, text.encode(), ("content-type: text/event-stream",))


def chat_completion(turn):
    message = {"role": "assistant", "content": turn.text}
    if turn.tool:
        function = {"name": turn.tool, "arguments": json.dumps(turn.arguments)}
        message["tool_calls"] = [{"id": turn.call_id, "type": "function", "function": function}]
    read, written = turn.usage
    reason = "tool_calls" if turn.tool else "stop"
    return {
        "id": f"chatcmpl-{turn.call_id}",
        "object": "chat.completion",
        "created": 1,
        "model": turn.model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        },
    }


def response(turn):
    item = {"id": f"item-{turn.call_id}", "status": "completed"}
    if turn.tool:
        item |= {"type": "function_call", "call_id": turn.call_id, "name": turn.tool}
        item["arguments"] = json.dumps(turn.arguments)
    else:
        content = [{"type": "output_text", "text": turn.text, "annotations": []}]
        item |= {"type": "message", "role": "assistant", "content": content}
    read, written = turn.usage
    return {
        "id": f"resp-{turn.call_id}",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "model": turn.model,
        "output": [item],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": read,
            "output_tokens": written,
            "total_tokens": read + written,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def anthropic_message(turn):
    block = {"type": "text", "text": turn.text}
    if turn.tool:
        block = {"type": "tool_use", "id": turn.call_id, "name": turn.tool, "input": turn.arguments}
    read, written = turn.usage
    return {
        "id": f"msg-{turn.call_id}",
        "type": "message",
        "role": "assistant",
        "model": turn.model,
        "content": [{"type": "thinking", "thinking": "Hmm.", "signature": "s"}, block],
        "stop_reason": "tool_use" if turn.tool else "end_turn",
        "stop_sequence": None,
        # Anthropic counts cached input apart.
        "usage": {
            "input_tokens": read - 30,
            "cache_read_input_tokens": 30,
            "output_tokens": written,
        },
    }


ROUTES = {
    "/v1/chat/completions": chat_completion,
    "/v1/responses": response,
    "/v1/messages": anthropic_message,
}


def pieces(text):
    return [text[at : at + 4] for at in range(0, len(text), 4)]


# Each of the next three gives a whole reply's events in three parts: those before any content,
# those with content, and those that end it.


def chat_chunks(whole):
    (choice,) = whole["choices"]
    head = {key: whole[key] for key in ("id", "created", "model")}
    head["object"] = "chat.completion.chunk"

    def chunk(reason=None, **delta):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    content = [chunk(content=piece) for piece in pieces(choice["message"]["content"] or "")]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        named = call | {"index": index, "function": call["function"] | {"arguments": ""}}
        content.append(chunk(tool_calls=[named]))
        for piece in pieces(call["function"]["arguments"]):
            content.append(chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}]))
    end = [chunk(choice["finish_reason"])]
    if whole.get("usage"):
        end.append(head | {"choices": [], "usage": whole["usage"]})
    return [chunk(role="assistant", content="")], content, end


def response_events(whole):
    (item,) = whole["output"]
    begun = whole | {"status": "in_progress", "output": [], "usage": None}
    start, content = [{"type": "response.created", "response": begun}], []
    place = {"output_index": 0, "item_id": item["id"]}
    added = {"type": "response.output_item.added", **place}
    if item["type"] == "message":
        place |= {"content_index": 0, "logprobs": []}
        (part,) = item["content"]
        start.append(added | {"item": item | {"status": "in_progress", "content": []}})
        start.append({"type": "response.content_part.added", **place, "part": part | {"text": ""}})
        kind, text = "response.output_text.delta", part["text"]
    else:
        content.append(added | {"item": item | {"arguments": ""}})
        kind, text = "response.function_call_arguments.delta", item["arguments"]
    content += [{"type": kind, **place, "delta": piece} for piece in pieces(text)]
    end = [
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": f"response.{whole['status']}", "response": whole},
    ]
    for number, event in enumerate([*start, *content, *end]):
        event["sequence_number"] = number
    return start, content, end


def anthropic_events(whole):
    usage = whole["usage"]
    begun = whole | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    start, content = [{"type": "message_start", "message": begun}, {"type": "ping"}], []
    for index, block in enumerate(whole["content"]):
        if (kind := block["type"]) in ("text", "thinking"):
            empty = block | {kind: ""}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in pieces(block[kind])]
        else:
            empty, text = block | {"input": {}}, json.dumps(block["input"])
            deltas = [{"type": "input_json_delta", "partial_json": one} for one in pieces(text)]
        opening = {"type": "content_block_start", "index": index, "content_block": empty}
        (content if content or "input" in block else start).append(opening)
        content += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        content.append({"type": "content_block_stop", "index": index})
    last = {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}}
    last["usage"] = {"output_tokens": usage["output_tokens"]}
    return start, content, [last, {"type": "message_stop"}]


STREAMS = {
    "/v1/chat/completions": chat_chunks,
    "/v1/responses": response_events,
    "/v1/messages": anthropic_events,
}


class Paced(NamedTuple):
    """Server-sent events to send one by one. A number among them is seconds to wait."""

    events: list


# Waits until the client closes the connection.
STALL = float("inf")


def text_of(content):
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def conversation(request):
    """The latest question, and the tool results since, in any of the three forms."""
    items = request.get("messages") or request["input"]
    question, results = "", []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        content = item.get("content") or ""
        if item.get("role") == "tool" or item.get("type") == "function_call_output":
            results.append(text_of(item.get("output") or content))
        elif isinstance(content, list) and content[0].get("type") == "tool_result":
            results.append(text_of(content[0]["content"]))
        elif item.get("role") == "user":
            question, results = text_of(content), []
    return question, results


def error(status, code, message):
    body = {"type": "error", "error": {"type": code, "code": code, "message": message}}
    return Reply(status, body, ("retry-after-ms: 20",) if status == 429 else ())


class MockLLM:
    """`latency` is seconds a reply; past `rate` requests a second it answers 429."""

    def __init__(self, latency=0.0, rate=None):
        self.latency, self.rate = latency, rate
        # By (model, question).
        self.requests = Counter()
        # The most requests that were open at once, by model.
        self.peak = Counter()
        self.connections = self.refused = 0
        # Stalled streams whose client closed the connection.
        self.abandoned = 0
        self.scripted = deque()
        self._open = Counter()
        self._crowd_deadlines = {}
        self._allowance, self._checked = rate, time.monotonic()

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(ready)], daemon=True)
        self._thread.start()
        ready.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    @property
    def environment(self):
        """Variables that point the OpenAI and Anthropic clients here."""
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_BASE_URL": self.url,
            "OPENAI_API_KEY": DUMMY_KEY,
            "ANTHROPIC_API_KEY": DUMMY_KEY,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    async def _serve(self, ready):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._connection, "127.0.0.1", 0, backlog=2048)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        ready.set()
        await self._stop.wait()
        server.close()

    async def _connection(self, reader, writer):
        self.connections += 1
        try:
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
                headers = {k.lower(): v for k, _, v in (line.partition(": ") for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                reply = await self._reply(first.split()[1].partition("?")[0], headers, body)
                if reply is HANG_UP:
                    break
                if isinstance(reply, Paced):
                    await self._send_events(reply.events, reader, writer)
                    continue
                writer.write(reply.encoded())
                if reply.cut:
                    break
        except (asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            pass
        finally:
            writer.close()

    async def _send_events(self, events, reader, writer):
        writer.write(b"HTTP/1.1 200 Mock\r\ncontent-type: text/event-stream\r\n")
        writer.write(b"transfer-encoding: chunked\r\n\r\n")
        for event in events:
            if event == STALL:
                await reader.read()
                self.abandoned += 1
                return
            if isinstance(event, float):
                await asyncio.sleep(event)
            else:
                data = event_stream(event).body
                writer.write(b"%x\r\n%s\r\n" % (len(data), data))
                await writer.drain()
        writer.write(b"0\r\n\r\n")

    async def _reply(self, path, headers, body):
        if path == "/stats":
            counts = {"requests": self.requests.total(), "refused": self.refused}
            return Reply(200, counts | {"connections": self.connections, "peak": self.peak})
        if self.scripted:
            reply = self.scripted.popleft()
            return reply if isinstance(reply, Reply | Paced) else Reply(200, reply)
        if path not in ROUTES:
            return error(404, "not_found", f"No route {path}")
        request = json.loads(body)
        model = request["model"]
        question, results = conversation(request)
        self.requests[model, question] += 1
        if fault := self._fault(model, question, results, headers):
            self.refused += 1
            return fault
        if results and "hang" in question.split():
            await self._stop.wait()
        self._open[model] += 1
        self.peak[model] = max(self.peak[model], self._open[model])
        if crowd := re.search(r"\bcrowd=(\d+)", question):
            await self._wait_for_crowd(model, int(crowd[1]))
        if self.latency:
            await asyncio.sleep(self.latency)
        self._open[model] -= 1
        whole = ROUTES[path](self._turn(request, question, results))
        if request.get("stream"):
            return self._streamed(path, request, question, whole)
        return Reply(200, whole)

    def _streamed(self, path, request, question, whole):
        options = request.get("stream_options") or {}
        if "choices" in whole and not options.get("include_usage"):
            del whole["usage"]
        start, (first, *rest), end = STREAMS[path](whole)
        words = dict(word.partition("=")[::2] for word in question.split())
        if self.requests[request["model"], question] <= int(words.get("overload", 0)):
            rest, end = [], [error(0, "overloaded_error", "Overloaded.").body]
        elif "stall" in words:
            rest, end = [], [STALL]
        elif "drop" in words:
            end = []
        wait, pause = (float(words.get(name, 0)) for name in ("wait", "pause"))
        return Paced([*start, wait, first, pause, *rest, *end])

    async def _wait_for_crowd(self, model, size):
        deadline = self._crowd_deadlines.setdefault(model, time.monotonic() + 20)
        while self.peak[model] < size and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    def _fault(self, model, question, results, headers):
        words = question.split()
        busy = re.search(r"\bbusy=(\d+)", question)
        if (busy and self.requests[model, question] <= int(busy[1])) or self._is_over_rate():
            return error(429, "rate_limit_exceeded", "Slow down.")
        if "quota" in words:
            return error(429, "insufficient_quota", "You exceeded your current quota.")
        if "leak" in words:
            key = headers.get("x-api-key") or headers["authorization"].split()[-1]
            return error(401, "invalid_api_key", f"Incorrect API key provided: {key}")
        if results and "break" in words:
            return error(400, "invalid_request_error", "The second turn broke.")
        return None

    def _is_over_rate(self):
        if self.rate is None:
            return False
        now = time.monotonic()
        self._allowance = min(self.rate, self._allowance + (now - self._checked) * self.rate)
        self._checked = now
        if self._allowance < 1:
            return True
        self._allowance -= 1
        return False

    def _turn(self, request, question, results):
        model = request["model"]
        number = int(match[1]) if (match := CASE.search(question)) else 0
        call_id, usage = f"call-{number}-{len(results)}", tokens(number, len(results))
        tools = request.get("tools")
        if tools and (not results or "loop" in question.split()):
            name = tools[0].get("function", tools[0])["name"]
            return Turn(model, None, name, {"key": number}, call_id, usage)
        if model.startswith("judge"):
            text = str(grade(number))
        else:
            text = f"It is {results[-1]}." if results else answer(number)
        return Turn(model, text, None, {}, call_id, usage)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A mock model server on 127.0.0.1.")
    parser.add_argument("--latency", type=float, default=0.0, help="seconds a reply")
    parser.add_argument("--rate", type=float, help="requests a second before it answers 429")
    with MockLLM(**vars(parser.parse_args())) as server:
        print(server.url, flush=True)
        sys.stdin.read()
