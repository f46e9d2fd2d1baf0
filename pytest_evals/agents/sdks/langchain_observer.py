"""A LangChain callback handler that follows the models, tools and retrievers of one case.

This file imports LangChain, so it is loaded only once LangChain is.
"""

import json
from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple, cast

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool
from langchain_core.tracers.context import register_configure_hook

from pytest_evals.agents.documents import read_documents
from pytest_evals.agents.observers import Method, Observer, current_observer, wrap
from pytest_evals.agents.reasoning import without_reasoning
from pytest_evals.agents.replies import Reply, reply_of
from pytest_evals.agents.run import AgentRun, error_text
from pytest_evals.agents.sdks.blocks import text_of
from pytest_evals.agents.sdks.langchain_context import Context
from pytest_evals.agents.sdks.langchain_messages import (
    FRAMEWORK,
    add_turn,
    is_message,
    metadata_error,
    output_tools,
)
from pytest_evals.agents.shapes import field, listed, tag
from pytest_evals.agents.steps import tool_names
from pytest_evals.agents.timing import Timer, current_timer, inside
from pytest_evals.agents.trace import Trace
from pytest_evals.agents.usage import total_usage
from pytest_evals.errors import EvalsError
from pytest_evals.store.records import Step


class _Turn(NamedTuple):
    # The reply as a parser may pass it on: whole or in part, with or without its reasoning.
    texts: frozenset[str]
    answer: str
    usage: object
    error: str | None


class LangChainObserver(Observer, BaseCallbackHandler):
    """Builds a case's trace from LangChain's callbacks, and corrects the answer by it.

    A tool call is seen twice, when a model asks for it and when it runs, and is one step. Each
    model reply is kept too, so that a string which a parser returned can be traced to its reply.
    A retriever that runs inside another has no step, as only the outer one's ranking is used.
    """

    framework = FRAMEWORK
    run_inline = True

    def __init__(self) -> None:
        # Whether any part of a chain or graph has finished.
        self.has_worked = False
        # Set where the runnable is the target, to take its input and context out of its answer.
        self.context: Context | None = None
        self._steps: list[Step] = []
        self._turns: list[_Turn] = []
        # The calls that a model asked for and that have not started, with their ids.
        self._asked: list[tuple[object, Step]] = []
        # The timer of each chain, model, tool and retriever that is running, by its run's id. A
        # chain's is never started, and only leads from the runs inside it to the one around it.
        self._running: dict[object, Timer] = {}
        # The names of tools that only carry structured output.
        self._made_up_tools: set[str] = set()
        # The error of the latest model call, if it raised.
        self._failure: str | None = None

    def on_chain_start(self, serialized: object, inputs: object, **call: object) -> None:
        self._timer_for(call)
        if self.context and call.get("run_type") == "prompt" and not self._turns:
            self.context.add_prompt_variables(
                inputs, listed(field(serialized, "kwargs"), "input_variables")
            )

    def on_chain_end(self, outputs: object, **call: object) -> None:
        self._end(call)
        self.has_worked = True
        if isinstance(outputs, dict) and outputs.get("structured_response") is not None:
            self._made_up_tools |= output_tools(outputs)

    def on_chain_error(self, error: BaseException, **call: object) -> None:
        self._end(call)

    def on_retriever_start(self, serialized: object, query: object, **call: object) -> None:
        timer = self._timer_for(call, prepared=current_timer())
        if not any(step.get("type") == "retrieval" for step in timer.enclosing_steps()):
            step: Step = {"type": "retrieval", "query": str(query)}
            timer.start(step, self.began)
            self._steps.append(step)

    def on_retriever_end(self, documents: Sequence[object], **call: object) -> None:
        if step := self._end(call):
            try:
                step["documents"] = read_documents(documents)
            except EvalsError as error:
                step["error"] = str(error)
        if self.context:
            self.context.add_documents(documents)

    def on_retriever_error(self, error: BaseException, **call: object) -> None:
        step = self._end(call)
        step["error"] = error_text(error)
        if (
            self.context
            and isinstance(error, NotImplementedError)
            and "async" in str(error).lower()
        ):
            # It has done no work, so the target can still be run again in a thread.
            self._steps = [other for other in self._steps if other is not step]

    def on_chat_model_start(self, serialized: object, messages: Any, **call: object) -> None:
        self._timer_for(call).start({}, self.began)
        schema = field(field(call.get("options"), "ls_structured_output_format"), "schema")
        if name := tag(schema, "title"):
            self._made_up_tools.add(name)
        if self.context:
            self.context.add_prompts([text_of(one.content) for chat in messages for one in chat])

    def on_llm_start(self, serialized: object, prompts: list[str], **call: object) -> None:
        self._timer_for(call).start({}, self.began)
        if self.context:
            self.context.add_prompts(prompts)

    def on_llm_end(self, response: Any, **call: object) -> None:
        times = self._end(call)
        generation = response.generations[0][0]
        trace = Trace()
        reply = field(generation, "message")
        if reply is None:
            trace.model(generation.text)
            usage = field(response.llm_output, "token_usage")
            error: str | None = metadata_error(generation.generation_info, trace.answer)
        else:
            usage, error = field(reply, "usage_metadata"), add_turn(trace, reply)
            # The calls that the caller is to run are the last steps of the turn.
            calls = listed(reply, "tool_calls") + listed(reply, "invalid_tool_calls")
            steps = trace.steps[len(trace.steps) - len(calls) :]
            self._asked += zip((call["id"] for call in calls), steps, strict=True)
        trace.steps[0].update(times)
        self._steps += trace.steps
        parsed, read = (without_reasoning(AgentRun(t)) for t in (generation.text, trace.answer))
        texts = frozenset({generation.text, parsed.output, trace.answer, read.output})
        self._turns.append(_Turn(texts, read.output, usage, error or read.error))
        self._failure = None

    def on_llm_error(self, error: BaseException, **call: object) -> None:
        self._end(call)
        self._failure = error_text(error)

    def on_tool_start(self, serialized: object, input_str: str, **call: object) -> None:
        name, inputs = str(field(serialized, "name")), call.get("inputs")
        step = self._take_asked(name, call.get("tool_call_id"), inputs)
        if step is None:
            trace = Trace()
            trace.call(None, name, input_str if inputs is None else inputs)
            (step,) = trace.steps
            self._steps.append(step)
        self._timer_for(call, prepared=current_timer()).start(step, self.began)

    def on_tool_end(self, output: object, **call: object) -> None:
        key = "error" if tag(output, "status") == "error" else "result"
        content = field(output, "content") if is_message(output) else output
        self._end(call)[key] = content

    def on_tool_error(self, error: BaseException, **call: object) -> None:
        self._end(call)["error"] = error_text(error)

    def so_far(self) -> AgentRun:
        # A tool that ran is the user's, even if a schema has the same name.
        made_up = [id(step) for _, step in self._asked if step["name"] in self._made_up_tools]
        steps = [step for step in self._steps if id(step) not in made_up]
        usage = total_usage(turn.usage for turn in self._turns)
        return AgentRun.exactly(None, tool_names(steps), steps, usage)

    def replies(self) -> list[Reply]:
        return [reply_of(*turn.texts, error=turn.error) for turn in self._turns]

    def corrected(self, run: AgentRun) -> AgentRun:
        run = copy(run)
        is_state = run.framework == FRAMEWORK and type(run) is AgentRun and not run.is_response
        if is_state and run.tools_used is None and self.has_worked:
            run.tools_used = []
        if self.context and self._turns and isinstance(run.output, dict):
            run = self.context.removed_from(run, self._written(run.output))
        if self.sees_everything and isinstance(run.output, dict):
            answers = {key: self._answer_of(value) for key, value in run.output.items()}
            if any(answers[key] is not value for key, value in run.output.items()):
                run.output = answers
        elif self.sees_everything:
            run.output = self._answer_of(run.output)
        if self._failure and not self._holds_a_reply(run.output):
            run.error = run.error or f"LangChain gave up after its model failed: {self._failure}"
        return run

    def counts_tokens(self, *, has_result: bool, are_tokens_recorded: bool) -> bool:
        # All calls of a runnable that is the target count, so recorded ones are another client's.
        return self.sees_everything or not are_tokens_recorded

    def _timer_for(self, call: dict[str, object], prepared: Timer | None = None) -> Timer:
        """The timer of a run that is starting: the one that its code is inside, if that is new."""
        parent = self._running.get(call.get("parent_run_id"))
        # A class that overrides `invoke`, as EnsembleRetriever does, has none prepared for it.
        timer = prepared if prepared is not None and prepared.step is None else Timer()
        timer.consider_parent(parent)
        self._running[call["run_id"]] = timer
        return timer

    def _end(self, call: dict[str, object]) -> Step:
        """The step of a run that has ended, with its duration. It is empty if the run has none."""
        if (timer := self._running.pop(call["run_id"], None)) is None:
            return {}
        timer.stop()
        return timer.step or {}

    def _take_asked(self, name: str, call_id: object, inputs: object) -> Step | None:
        """The asked call that is starting. A chain may run a tool on the arguments alone."""
        named = [at for at, (_, step) in enumerate(self._asked) if step["name"] == name]
        if call_id is not None:
            named = [at for at in named if self._asked[at][0] == call_id]
        # A tool's inputs may hold arrays, which `==` cannot compare.
        alike = [at for at in named if repr(self._asked[at][1].get("arguments")) == repr(inputs)]
        if not named:
            return None
        _, step = self._asked.pop((alike or named)[0])
        return step

    def _written(self, fields: dict[str, object]) -> list[str]:
        """The models' answers, and the arguments of calls that only carry structured output."""
        arguments = [step.get("arguments") for _, step in self._asked]
        written = [turn.answer for turn in self._turns]
        # A field may also hold a whole reply, with its reasoning.
        written += [str(value) for value in fields.values() if self._turns_that_say(value)]
        return written + [json.dumps(one, default=str) for one in arguments]

    def _turns_that_say(self, value: object) -> list[_Turn]:
        if not isinstance(value, str):
            return []
        return [turn for turn in self._turns if value in turn.texts]

    def _answer_of(self, value: object) -> object:
        """StrOutputParser joins commentary to the answer, and drops a refusal or a transcript."""
        if (turns := self._turns_that_say(value)) and turns[-1].answer != value:
            return turns[-1].answer
        return value

    def _holds_a_reply(self, output: object) -> bool:
        values = output.values() if isinstance(output, dict) else [output]
        return any(map(self._turns_that_say, values))


class _CurrentObserver:
    """Stands in for the context variable that LangChain reads, so that no case has to set one."""

    def get(self) -> LangChainObserver | None:
        return current_observer(LangChainObserver)


def install() -> None:
    """Have LangChain add the running case's observer to the callbacks of every call."""
    register_configure_hook(cast(Any, _CurrentObserver()), inheritable=True)
    # Callbacks do not tell that one retriever called another without passing them on, that a tool
    # called another framework, or that a run was cancelled.
    wrap(BaseRetriever, "invoke", _inside_a_timer)
    wrap(BaseRetriever, "ainvoke", _awaited_inside_a_timer)
    wrap(BaseTool, "run", _inside_a_timer)
    wrap(BaseTool, "arun", _awaited_inside_a_timer)


def _inside_a_timer(method: Method) -> Method:
    """The timer is started by the observer's callback, so outside a case it does nothing."""

    def call(*arguments: object, **options: object) -> object:
        with inside(Timer()):
            return method(*arguments, **options)

    return call


def _awaited_inside_a_timer(method: Method) -> Method:
    async def call(*arguments: object, **options: object) -> object:
        with inside(Timer()):
            return await method(*arguments, **options)

    return call
