"""Take the question and the retrieved context out of the dict that a runnable returns.

Chains pass both through beside the answer, where a scorer would find the very words that it
looks for. What was taken out is kept in the trace.
"""

import json
from collections.abc import Sequence
from copy import copy
from typing import Any

from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.shapes import has, tag


class Context:
    """What one call of a runnable was given, and what it retrieved."""

    def __init__(self, runnable: object, input: object, *, is_graph: bool) -> None:
        self._runnable = runnable
        self._input = input
        self._is_graph = is_graph
        # The input, if it is a dict, and the variables of each prompt.
        self._given: list[object] = [input]
        self._retrieved: list[str] = []
        self._prompts: list[str] = []

    def add_prompt_variables(self, variables: object, names: list[str]) -> None:
        """Add what a prompt was filled with before any model had replied."""
        if isinstance(variables, dict):
            self._given.append({name: variables[name] for name in names if name in variables})

    def add_prompts(self, prompts: list[str]) -> None:
        self._prompts += prompts

    def add_documents(self, documents: Sequence[object]) -> None:
        self._retrieved += filter(None, (tag(one, "page_content") for one in documents))

    def removed_from(self, run: AgentRun, written: list[str]) -> AgentRun:
        """The run without them in its output. `written` has all that the models wrote."""
        passed_on = {key for key in run.output if _only_passes_on(self._runnable, key)}
        others = {
            key: value
            for key, value in run.output.items()
            if key in passed_on or not _is_in(value, written)
        }
        retrieved = {key for key, value in others.items() if self._is_retrieved(value)}
        # A field of a state that the graph left unchanged may be just what is to be checked.
        if self._is_graph and not retrieved:
            return run
        removed = {
            key: value
            for key, value in others.items()
            if key in passed_on or key in retrieved or self._was_given(key, value)
        }
        if len(removed) in (0, len(run.output)):
            return run
        run = copy(run)
        run.output = {key: value for key, value in run.output.items() if key not in removed}
        run.steps = [*run.steps, {"type": "note", "content": removed}]
        return run

    def _is_retrieved(self, value: object) -> bool:
        parts = value if isinstance(value, list | tuple) and value else [value]
        if all(has(part, "page_content", "metadata") for part in parts):
            return True
        return all(isinstance(part, str) and self._is_formatted_context(part) for part in parts)

    def _is_formatted_context(self, text: str) -> bool:
        """An answer may quote a document too, but no model was sent that answer."""
        was_sent = any(text in prompt for prompt in self._prompts)
        return was_sent and any(document in text for document in self._retrieved)

    def _was_given(self, key: str, value: object) -> bool:
        """A value that is passed through stays the same object.

        Python shares equal numbers, booleans and single characters, so for those it proves nothing.
        """
        if not isinstance(value, list | dict) and not (isinstance(value, str) and len(value) > 1):
            return False
        if isinstance(value, str) and value is self._input:
            return True
        return any(isinstance(given, dict) and given.get(key) is value for given in self._given)


def _only_passes_on(runnable: Any, key: str) -> bool:
    """Whether the way that the chain is built shows that this key can only hold its input."""
    if has(runnable, "bound"):
        return _only_passes_on(runnable.bound, key)
    if has(runnable, "first", "last", "steps"):
        return all(_only_passes_on(step, key) for step in runnable.steps)
    if has(runnable, "mapper"):  # This is `assign()`.
        return key not in runnable.mapper.steps__
    if has(runnable, "steps__"):  # This is a dict of branches.
        return type(runnable.steps__.get(key)).__name__ == "RunnablePassthrough"
    return False


def _is_in(value: object, written: list[str]) -> bool:
    """Whether a model wrote this text, or each of these texts, plainly or inside JSON."""
    if isinstance(value, list | tuple):
        return bool(value) and all(_is_in(part, written) for part in value)
    if not isinstance(value, str):
        return False
    escaped = (json.dumps(value, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False))
    return any(form in text for form in (value, *escaped) for text in written)
