"""LangChain runnables and LangGraph graphs, and the messages and states that they return."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from pytest_evals.agents.recording import watching
from pytest_evals.agents.run import AgentRun, error_text
from pytest_evals.agents.sdks.conversation import last_turn, text_of
from pytest_evals.agents.sdks.langchain_parts import needs_sync_call
from pytest_evals.agents.shapes import field, has, listed, tag
from pytest_evals.agents.target import Target, cannot_run, labelled
from pytest_evals.agents.trace import Trace
from pytest_evals.agents.usage import total_usage

MODULES = (
    "langchain_core.messages",
    "langchain_core.outputs",
    "langchain_core.prompt_values",
    "langgraph",
)
_PAUSED = "The graph stopped at an interrupt."
# What create_agent replies to the made-up tool call that carries a structured response.
_STRUCTURED = "Returning structured response"


class _ChatState(dict[str, Any]):
    """A graph's state whose messages are plain dicts, and which would pass for plain data."""


def target(runnable: Any) -> Target | None:
    if has(runnable, "add_node", "compile"):
        raise cannot_run("A graph must be compiled first", "graph.compile().invoke(question)")
    if isinstance(runnable, type) or not has(runnable, "invoke", "ainvoke", "with_config"):
        return None
    graph = _graph_in(runnable)
    sync_only = needs_sync_call(runnable)

    async def attempt(invoke: Callable[..., Any], input: Any, observer: Any) -> Any:
        config: dict[str, Any] = {"callbacks": [observer]}
        if graph is not None and graph.checkpointer:
            from uuid import uuid4

            # A thread of its own, so that no case remembers another.
            config["configurable"] = {"thread_id": str(uuid4())}
        # A chain's text, and a graph's state, may leave out calls that were paid for.
        with watching(observer.so_far, to_the_end=True):
            result = await invoke(input, config)
        is_disguised = graph is not None and _with_message_objects(result) is not result
        return _ChatState(result) if is_disguised else result

    async def call(input: Any) -> Any:
        from asyncio import to_thread

        nonlocal sync_only
        if graph is not None:
            input = _as_state(graph, input)
        if not sync_only:
            observer = _observer_class()()
            try:
                return await attempt(runnable.ainvoke, input, observer)
            except NotImplementedError as error:
                if "async" not in str(error).lower():
                    raise
                # A checkpointer says so at once. Any later, starting again would repeat work.
                if observer.has_worked or observer.trace.steps:
                    raise cannot_run(
                        f"A part of the runnable has no async form ({error})",
                        "runnable.invoke(question)",
                    ) from None
                sync_only = True
        return await attempt(partial(to_thread, runnable.invoke), input, _observer_class()())

    kind, name = type(runnable).__name__ if graph is None else "LangGraph", tag(runnable, "name")
    return Target(call, True, labelled(kind, name != kind and name, _model_name(runnable)))


def read(value: Any) -> AgentRun | None:
    if has(value, "value", "interrupts"):
        unwrapped = read(value.value) or AgentRun(value.value)
        unwrapped.error = _PAUSED if value.interrupts else None
        return unwrapped
    if _is_message(value) and _is_reply(value):
        return last_turn(_follow([value]), value.usage_metadata)
    if not isinstance(value, dict):
        return _from_messages(value)
    return _from_state(value)


def _from_state(state: dict[str, Any]) -> AgentRun | None:
    is_chat = isinstance(state, _ChatState) or any(map(_is_message, listed(state, "messages")))
    run = _from_messages(_with_message_objects(state)["messages"]) if is_chat else None
    if run is not None and state.get("structured_response") is not None:
        run.output = state["structured_response"]
    if "__interrupt__" in state:
        run = run or AgentRun(None)
        run.error = _PAUSED
    if run is None and is_chat and len(state) == 1:
        # Scored as it is, the state would offer the question as the answer.
        return AgentRun(None, error="The graph ended with no AI message in its state.")
    return run


def _graph_in(runnable: Any) -> Any:
    """The compiled graph, also behind `with_retry()` or `with_fallbacks()`; None if it is none."""
    if has(runnable, "nodes", "channels"):
        return runnable
    inner = next((name for name in ("bound", "runnable") if has(runnable, name)), None)
    return None if inner is None else _graph_in(getattr(runnable, inner))


def _as_state(graph: Any, input: Any) -> Any:
    if "messages" not in graph.channels:
        if isinstance(input, str) and has(graph, "builder") and "__root__" not in graph.channels:
            raise cannot_run(
                'The graph has no "messages" in its state, so it cannot be given text',
                'graph.invoke({"question": question})["answer"]',
            )
        return input
    if isinstance(input, str):
        input = [{"role": "user", "content": input}]
    state = {"messages": list(input)} if isinstance(input, list | tuple) else input
    # Of the reducers only add_messages converts, so nodes must be given what the state declares.
    wants_objects = "langchain_core.messages" in str(graph.channels["messages"].ValueType)
    return _with_message_objects(state) if wants_objects else state


def _with_message_objects(state: Any) -> Any:
    """The state with its messages as LangChain's own objects, if they are chat messages at all."""
    messages = listed(state, "messages") if isinstance(state, dict) else []
    if all(map(_is_message, messages)) or any(isinstance(one, str) for one in messages):
        return state
    from langchain_core.messages import convert_to_messages

    given = [one.model_dump() if has(one, "role", "model_dump") else one for one in messages]
    try:
        return state | {"messages": convert_to_messages(given)}
    except (ValueError, NotImplementedError):
        return state


def _model_name(runnable: Any) -> str | None:
    parts = [runnable, field(runnable, "bound")]
    parts += runnable.steps if has(runnable, "first", "last", "steps") else []
    return next(filter(None, (tag(p, "model_name") or tag(p, "model") for p in parts)), None)


def _is_message(value: object) -> bool:
    return has(value, "type", "content", "response_metadata")


def _is_reply(message: Any) -> bool:
    return message.type in ("ai", "AIMessageChunk")


def _came_from_a_model(message: Any) -> bool:
    return _is_reply(message) and bool(message.response_metadata or message.usage_metadata)


def _from_messages(messages: Any) -> AgentRun | None:
    if not isinstance(messages, list) or not all(map(_is_message, messages)):
        return None
    # Replies before the question that no model wrote are the history that the case came with.
    asked = max((at for at, message in enumerate(messages) if message.type == "human"), default=0)
    own = [
        message
        for at, message in enumerate(messages)
        if at >= asked or _came_from_a_model(message) or not _is_reply(message)
    ]
    if not any(map(_is_reply, own)):
        return None
    trace = _follow(own)
    usage = total_usage(message.usage_metadata for message in own if _came_from_a_model(message))
    # A tool may return directly.
    return trace.run(text_of(own[-1].content) if own[-1].type == "tool" else trace.answer, usage)


def _follow(messages: list[Any]) -> Trace:
    trace = Trace()
    results = [message for message in messages if message.type == "tool"]
    made_up = {m.tool_call_id for m in results if text_of(m.content).startswith(_STRUCTURED)}
    for message in messages:
        if _is_reply(message):
            trace.model(text_of(message.content))
            for call in (*message.tool_calls, *message.invalid_tool_calls):
                if call["id"] not in made_up:
                    trace.call(call["id"], str(call["name"]), call["args"])
        elif message.type == "tool":
            trace.result(message.tool_call_id, message.content, failed=message.status == "error")
    return trace


@cache
def _observer_class() -> Any:
    from langchain_core.callbacks import BaseCallbackHandler

    class Observer(BaseCallbackHandler):
        run_inline = True
        has_worked = False

        def __init__(self) -> None:
            self.trace = Trace()
            self.usages: list[object] = []

        def on_chain_end(self, outputs: Any, **_: Any) -> None:
            self.has_worked = True

        def on_llm_end(self, response: Any, **_: Any) -> None:
            reply = response.generations[0][0]
            self.trace.model(str(reply.text))
            self.usages.append(field(field(reply, "message"), "usage_metadata"))

        def on_tool_start(self, serialized: Any, input_str: str, **call: Any) -> None:
            inputs = call.get("inputs")
            name = str(field(serialized, "name"))
            self.trace.call(call["run_id"], name, input_str if inputs is None else inputs)

        def on_tool_end(self, output: Any, **call: Any) -> None:
            content = output.content if _is_message(output) else output
            self.trace.result(call["run_id"], content, failed=tag(output, "status") == "error")

        def on_tool_error(self, error: BaseException, **call: Any) -> None:
            self.trace.result(call["run_id"], error_text(error), failed=True)

        def so_far(self) -> AgentRun:
            return self.trace.run(None, total_usage(self.usages))

    return Observer
