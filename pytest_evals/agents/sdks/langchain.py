"""LangChain runnables and LangGraph graphs as targets."""

from typing import Any
from uuid import uuid4

from pytest_evals.agents.observers import observer_of_target
from pytest_evals.agents.sdks.langchain_context import Context
from pytest_evals.agents.sdks.langchain_messages import ChatState, with_message_objects
from pytest_evals.agents.shapes import field, has, tag
from pytest_evals.agents.target import Target, cannot_run, labelled


def target(runnable: Any) -> Target | None:
    if has(runnable, "add_node", "compile"):
        raise cannot_run("A graph must be compiled first", "graph.compile().invoke(question)")
    if isinstance(runnable, type) or not has(runnable, "invoke", "ainvoke", "with_config"):
        return None
    caller = _Caller(runnable)
    kind = type(runnable).__name__ if caller.graph is None else "LangGraph"
    name = tag(runnable, "name")
    return Target(caller.call, True, labelled(kind, name != kind and name, _model_name(runnable)))


class _Caller:
    """Awaits a runnable, or runs it in a thread once a part has said that it has no async form.

    A checkpointer or a model's middleware says so before any work is done, and the call can start
    again. A part that says so later is an error, since starting again would repeat that work.
    """

    def __init__(self, runnable: Any) -> None:
        self._runnable = runnable
        self._is_sync_only = False
        self.graph = _graph_in(runnable)

    async def call(self, input: object) -> object:
        from asyncio import to_thread

        from pytest_evals.agents.sdks.langchain_observer import LangChainObserver

        if self.graph is not None:
            input = _as_state(self.graph, input)
        observer = observer_of_target(LangChainObserver)
        observer.context = Context(self._runnable, input, is_graph=self.graph is not None)
        if not self._is_sync_only:
            try:
                return self._marked(await self._runnable.ainvoke(input, self._config(observer)))
            except NotImplementedError as error:
                if "async" not in str(error).lower():
                    raise
                if observer.has_worked or observer.so_far().steps:
                    raise self._no_async_form(error) from None
                self._is_sync_only = True
        return self._marked(await to_thread(self._runnable.invoke, input, self._config(observer)))

    def _config(self, observer: object) -> dict[str, object]:
        config: dict[str, object] = {"callbacks": [observer]}
        if self.graph is not None and self.graph.checkpointer:
            # Each call has a conversation of its own, so that no case remembers another.
            config["configurable"] = {"thread_id": str(uuid4())}
        return config

    def _marked(self, result: Any) -> object:
        """A graph's state whose messages are plain dicts must not be read as plain data."""
        if self.graph is not None and with_message_objects(result) is not result:
            return ChatState(result)
        return result

    def _no_async_form(self, error: NotImplementedError) -> Exception:
        body = "runnable.invoke(question)"
        if self.graph is not None and "messages" in self.graph.channels:
            body = 'graph.invoke({"messages": [("user", question)]})'
        return cannot_run(f"A part of the runnable has no async form ({error})", body)


def _graph_in(runnable: object) -> Any:
    """The compiled graph, also behind `with_retry()` or `with_fallbacks()`; None if it is none."""
    if has(runnable, "nodes", "channels"):
        return runnable
    for name in ("bound", "runnable"):
        if has(runnable, name):
            return _graph_in(getattr(runnable, name))
    return None


def _as_state(graph: Any, input: object) -> object:
    if "messages" not in graph.channels:
        if isinstance(input, str) and has(graph, "builder") and "__root__" not in graph.channels:
            raise cannot_run(
                'The graph has no "messages" in its state, so it cannot be given text',
                'graph.invoke({"question": question})["answer"]',
            )
        return input
    if isinstance(input, str):
        input = [{"role": "user", "content": input}]
    if isinstance(input, list | tuple):
        input = {"messages": list(input)}
    # Of the reducers only add_messages converts, so nodes must be given what the state declares.
    if "langchain_core.messages" in str(graph.channels["messages"].ValueType):
        return with_message_objects(input)
    return input


def _model_name(runnable: Any) -> str | None:
    parts = [runnable, field(runnable, "bound")]
    if has(runnable, "first", "last", "steps"):
        parts += runnable.steps
    return next(filter(None, (tag(p, "model_name") or tag(p, "model") for p in parts)), None)
