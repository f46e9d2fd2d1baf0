"""LangChain runnables and LangGraph graphs as targets."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pytest_evals.agents.recording import observer_of_target
from pytest_evals.agents.sdks.langchain_context import Context
from pytest_evals.agents.sdks.langchain_messages import ChatState, with_message_objects
from pytest_evals.agents.sdks.langchain_parts import needs_sync_call
from pytest_evals.agents.shapes import field, has, tag
from pytest_evals.agents.target import Target, cannot_run, labelled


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
        result = await invoke(input, config)
        is_disguised = graph is not None and with_message_objects(result) is not result
        return ChatState(result) if is_disguised else result

    async def call(input: Any) -> Any:
        from asyncio import to_thread

        from pytest_evals.agents.sdks.langchain_observer import LangChainObserver

        nonlocal sync_only
        if graph is not None:
            input = _as_state(graph, input)
        observer = observer_of_target(LangChainObserver)
        observer.context = Context(runnable, input, is_graph=graph is not None)
        if not sync_only:
            try:
                return await attempt(runnable.ainvoke, input, observer)
            except NotImplementedError as error:
                if "async" not in str(error).lower():
                    raise
                # A checkpointer says so at once. Any later, starting again would repeat work.
                if observer.has_worked or observer.so_far().steps:
                    raise cannot_run(
                        f"A part of the runnable has no async form ({error})",
                        "runnable.invoke(question)",
                    ) from None
                sync_only = True
        return await attempt(partial(to_thread, runnable.invoke), input, observer)

    kind, name = type(runnable).__name__ if graph is None else "LangGraph", tag(runnable, "name")
    return Target(call, True, labelled(kind, name != kind and name, _model_name(runnable)))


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
    return with_message_objects(state) if wants_objects else state


def _model_name(runnable: Any) -> str | None:
    parts = [runnable, field(runnable, "bound")]
    parts += runnable.steps if has(runnable, "first", "last", "steps") else []
    return next(filter(None, (tag(p, "model_name") or tag(p, "model") for p in parts)), None)
