"""A LangChain callback handler that follows the models, tools and retrievers of one case.

This file imports LangChain, so it is loaded only once LangChain is.
"""

import json
from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple, cast

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from pytest_evals.agents.observers import Observer, current_observer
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
from pytest_evals.agents.trace import Trace
from pytest_evals.agents.usage import total_usage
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
        self._running: dict[object, Step] = {}
        # The names of tools that only carry structured output.
        self._made_up_tools: set[str] = set()
        # The error of the latest model call, if it raised.
        self._failure: str | None = None

    def on_chain_start(self, serialized: object, inputs: object, **call: object) -> None:
        if self.context and call.get("run_type") == "prompt" and not self._turns:
            self.context.add_prompt_variables(
                inputs, listed(field(serialized, "kwargs"), "input_variables")
            )

    def on_chain_end(self, outputs: object, **_: object) -> None:
        self.has_worked = True
        if isinstance(outputs, dict) and outputs.get("structured_response") is not None:
            self._made_up_tools |= output_tools(outputs)

    def on_retriever_end(self, documents: Sequence[object], **_: object) -> None:
        if self.context:
            self.context.add_documents(documents)

    def on_chat_model_start(self, serialized: object, messages: Any, **call: object) -> None:
        schema = field(field(call.get("options"), "ls_structured_output_format"), "schema")
        if name := tag(schema, "title"):
            self._made_up_tools.add(name)
        if self.context:
            self.context.add_prompts([text_of(one.content) for chat in messages for one in chat])

    def on_llm_start(self, serialized: object, prompts: list[str], **_: object) -> None:
        if self.context:
            self.context.add_prompts(prompts)

    def on_llm_end(self, response: Any, **_: object) -> None:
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
        self._steps += trace.steps
        parsed, read = (without_reasoning(AgentRun(t)) for t in (generation.text, trace.answer))
        texts = frozenset({generation.text, parsed.output, trace.answer, read.output})
        self._turns.append(_Turn(texts, read.output, usage, error or read.error))
        self._failure = None

    def on_llm_error(self, error: BaseException, **_: object) -> None:
        self._failure = error_text(error)

    def on_tool_start(self, serialized: object, input_str: str, **call: object) -> None:
        name, inputs = str(field(serialized, "name")), call.get("inputs")
        step = self._take_asked(name, call.get("tool_call_id"), inputs)
        if step is None:
            trace = Trace()
            trace.call(None, name, input_str if inputs is None else inputs)
            (step,) = trace.steps
            self._steps.append(step)
        self._running[call["run_id"]] = step

    def on_tool_end(self, output: object, **call: object) -> None:
        key = "error" if tag(output, "status") == "error" else "result"
        content = field(output, "content") if is_message(output) else output
        self._running.pop(call["run_id"], {})[key] = content

    def on_tool_error(self, error: BaseException, **call: object) -> None:
        self._running.pop(call["run_id"], {})["error"] = error_text(error)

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
