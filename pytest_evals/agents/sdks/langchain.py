"""LangChain runnables and LangGraph graphs as targets."""

from functools import partial
from typing import Any
from uuid import uuid4

from pytest_evals.agents.chat import Chat, user_message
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
    label = labelled(kind, name != kind and name, _model_name(runnable))
    if caller.graph is None:
        return Target(caller.call, True, label)
    return Target(caller.call, True, label, caller.call, partial(_GraphChat, caller))


class _GraphChat(Chat):
    """Carries a graph's state from turn to turn, with the environment as its `context`.

    A graph with a checkpointer does that by itself, on one thread id. Any other is given the state
    in which its last turn ended.
    """

    def __init__(self, caller: "_Caller", env: object) -> None:
        self._caller = caller
        self._env = env
        self._thread_id = str(uuid4())
        self._has_memory = bool(caller.graph.checkpointer)
        # A checkpointer has saved the user's message by the time that a model fails.
        self.can_repeat_turn = not self._has_memory
        self._state: dict[str, Any] = {}

    def send(self, text: str) -> object:
        input: object = text
        if self._state:
            state = {} if self._has_memory else self._state
            if self._state.get("structured_response") is not None:
                # It is read as the turn's answer, so a turn that writes none must not inherit it.
                state = state | {"structured_response": None}
            # Without a reducer, a new list of messages replaces the saved one.
            appends = self._has_memory and has(self._caller.graph.channels["messages"], "operator")
            earlier = [] if appends else self._state["messages"]
            input = state | {"messages": [*earlier, user_message(text)]}
        return self._caller.call(input, self._env, self._thread_id)

    def keep(self, result: Any, reply: str) -> None:
        if not isinstance(result, dict) or "messages" not in result:
            raise cannot_run(
                'The graph\'s output has no "messages", so its next turn would have no history',
                'graph.invoke({"messages": question})',
            )
        self._state = dict(result)


class _Caller:
    """Awaits a runnable, or runs it in a thread once a part has said that it has no async form.

    A checkpointer or a model's middleware says so before any work is done, and the call can start
    again. A part that says so later is an error, since starting again would repeat that work.
    """

    def __init__(self, runnable: Any) -> None:
        self._runnable = runnable
        self._is_sync_only = False
        self.graph = _graph_in(runnable)

    async def call(self, input: object, env: object = None, thread_id: str | None = None) -> object:
        from asyncio import to_thread

        from pytest_evals.agents.sdks.langchain_observer import LangChainObserver

        if self.graph is not None:
            input = _as_state(self.graph, input)
        observer = observer_of_target(LangChainObserver)
        observer.context = Context(self._runnable, input, is_graph=self.graph is not None)
        options = {} if env is None else {"context": env}
        if not self._is_sync_only:
            try:
                config = self._config(observer, thread_id)
                return self._marked(await self._runnable.ainvoke(input, config, **options))
            except NotImplementedError as error:
                if "async" not in str(error).lower():
                    raise
                if observer.has_worked or observer.so_far().steps:
                    raise self._no_async_form(error) from None
                self._is_sync_only = True
        config = self._config(observer, thread_id)
        return self._marked(await to_thread(self._runnable.invoke, input, config, **options))

    def _config(self, observer: object, thread_id: str | None) -> dict[str, object]:
        config: dict[str, object] = {"callbacks": [observer]}
        if self.graph is not None and self.graph.checkpointer:
            # Each trial has a conversation of its own, so that no case remembers another.
            config["configurable"] = {"thread_id": thread_id or str(uuid4())}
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
