"""Scorers from the autoevals library, recognised without importing it."""

import sys
from functools import partial
from types import MethodType
from typing import Any

from pytest_evals.agents.shapes import has, packages
from pytest_evals.errors import DeclarationError
from pytest_evals.scoring.autoevals_templates import require_values, tags_of
from pytest_evals.scoring.autoevals_tokens import TokenCounter
from pytest_evals.scoring.awaiting import Calls, drive
from pytest_evals.scoring.binary import judge_data, without_binary
from pytest_evals.scoring.bound import BoundScorer
from pytest_evals.scoring.builtin import is_missing, require_reference
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.describing import describe, digest, is_plain_number
from pytest_evals.scoring.json_text import json_or_text
from pytest_evals.scoring.references import json_reference
from pytest_evals.scoring.score import Score, ScorerError
from pytest_evals.scoring.values import Data, as_data

# What its scorers read besides the input, the output, the reference and their template's tags.
_EXTRA_FIELDS = ("context", "criteria", "instructions", "language")
_SUPPLIED = ("output", "expected", "input")
# A subclass that has one of these of its own may fill in the template by itself.
_STEPS = ("eval", "_run_eval_sync", "_request_args", "_build_args", "_render_messages")


def is_scorer(declared: object) -> bool:
    return has(_unwrapped(declared), "eval", "eval_async", "_run_eval_sync")


def bind(declared: object) -> BoundScorer:
    adapter = _Adapter(declared)
    return BoundScorer(
        adapter.call,
        _description(adapter.scorer, adapter.options),
        is_async=adapter.is_async,
        needs_expected="expected" in adapter.needed,
        fields=tuple(sorted(adapter.needed.difference(_SUPPLIED))),
    )


class _Adapter:
    """Calls an autoevals scorer with all that it reads of a case, or refuses the case.

    autoevals sends a judge blank text for a value that its template lacks. So the template's tags
    are read once, here, and each case is checked against them before the judge is called.

    `scorer` is the autoevals instance, `options` holds what the user has fixed for every case, and
    `needed` names the values that every case must have.
    """

    def __init__(self, declared: object) -> None:
        scorer = _unwrapped(declared)
        if isinstance(scorer, type):
            scorer = _instance_of(scorer)
        self.scorer = scorer
        self.is_async = _has_async_client(scorer) or _method_name(declared) == "eval_async"
        self._is_judge = _is_a(scorer, "OpenAILLMScorer")
        self._counter = TokenCounter(scorer, self.is_async) if self._is_judge else None

        # What the user has fixed for every case. autoevals passes on all but the keywords itself.
        self._keywords = declared.keywords if isinstance(declared, partial) else {}
        own_options = scorer._partial_args() if has(scorer, "_partial_args") else {}
        self.options = own_options | self._keywords
        self._fixed = self.options | getattr(scorer, "render_args", {})

        tags = tags_of(scorer)
        self._in_template = {tag.field for tag in tags}
        self._readable = {*_EXTRA_FIELDS, *self._in_template} - {*_SUPPLIED, *self._fixed}
        self._checked = tags if _is_stock(scorer) else []
        # What no case can do without, so that its lack is found before any target is paid for.
        self.needed = {tag.field for tag in self._checked if tag.is_printed and not tag.sections}
        if _is_a(scorer, "ExactMatch", "JSONDiff"):
            self.needed.add("expected")  # They would compare the output with None.
        self.needed -= self._fixed.keys()

    def call(self, context: TrialContext) -> object:
        if "expected" in self.needed:
            require_reference(context.expected, self.scorer._name())
        values = self._values(context)
        require_values(self.scorer._name(), self._checked, self._fixed | values)
        return drive(converted(self._evaluate(**values)), self.is_async)

    def _values(self, context: TrialContext) -> dict[str, object]:
        run, case = context.run, context.case
        given = {name: case[name] for name in self._readable if case is not None and name in case}
        given |= {"input": context.input, "expected": context.expected}
        values = {name: value for name, value in given.items() if not is_missing(value)}
        values["output"] = "" if run.output is None else run.output
        for name, value in values.items():
            if name in ("output", "expected") or name in self._in_template:
                # It calls str() on these, and the repr of an object is never scored.
                values[name] = judge_data(value) if self._is_judge else as_data(value)
            elif self._is_judge and _is_theirs(type(self.scorer)):
                # Its RAG judges write their prompts in code. A user's subclass may send images.
                values[name] = without_binary(value)
        return self._keywords | values

    def _evaluate(self, /, output: object, expected: object = None, **values: object) -> object:
        scorer = self._counter.counting_judge() if self._counter else self.scorer
        if _is_a(scorer, "ValidJSON"):
            # It takes its second argument for the schema, and ignores the one it was made with.
            schema = self.options.get("schema", scorer.schema)
            return scorer._run_eval_sync(output, schema)
        if _is_a(scorer, "ListContains"):
            # It would take text, such as a table's cell, for a list of characters.
            output, expected = _as_list(json_or_text(output)), _as_list(json_reference(expected))
        evaluate = scorer.eval_async if self.is_async else scorer.eval
        return evaluate(output, expected, **values)


def converted(returned: object) -> Calls:
    """Awaits what a scorer returned, and turns an autoevals Score into ours."""
    result = yield returned
    if "autoevals" not in packages(result) or not has(result, "score", "metadata"):
        return result
    if result.error is not None:
        raise ScorerError(f"{result.name} reported an error: {result.error}")
    if result.score is None:
        raise ScorerError(f"{result.name} skipped this case, so it has no score.")
    return Score(result.score, (result.metadata or {}).get("rationale"))


def _unwrapped(declared: Any) -> Any:
    """The scorer itself, for `scorer.eval` and for `functools.partial(scorer, criteria=...)`."""
    if isinstance(declared, partial):
        # With these, it is a call that makes a scorer or gives it its output.
        if declared.args or isinstance(declared.func, type):
            return declared
        declared = declared.func
    return declared.__self__ if _method_name(declared) in ("eval", "eval_async") else declared


def _method_name(declared: object) -> str | None:
    function = declared.func if isinstance(declared, partial) else declared
    return getattr(function, "__name__", None) if isinstance(function, MethodType) else None


def _is_a(scorer: object, *names: str) -> bool:
    return any(_is_theirs(base) and base.__name__ in names for base in type(scorer).__mro__)


def _is_stock(scorer: object) -> bool:
    """Whether its template is filled in by autoevals' own code, and not by a subclass."""
    return all(_is_theirs(getattr(scorer, step, None)) for step in _STEPS)


def _is_theirs(code: object) -> bool:
    return str(getattr(code, "__module__", "")).startswith("autoevals.")


def _as_list(data: Data) -> Data:
    return [data] if isinstance(data, str) else data


def _instance_of(cls: type) -> Any:
    try:
        return cls()
    except TypeError as error:
        raise DeclarationError(
            f"{cls.__name__} needs arguments ({error}). Give an instance: {cls.__name__}(...)."
        ) from None


def _has_async_client(scorer: object) -> bool:
    """Each of its two entry points fails with the other kind of client."""
    client = getattr(scorer, "client", None)
    shared = getattr(sys.modules.get("autoevals.oai"), "_client_var", None)
    if client is None and shared is not None and hasattr(scorer, "client"):
        client = shared.get(None)
    inner = getattr(client, "openai", client)  # Its own LLMClient wraps the SDK's.
    return bool(getattr(client, "is_async", False)) or any(
        base.__name__.startswith("Async") for base in type(inner).__mro__
    )


def _description(scorer: Any, fixed: dict[str, object]) -> str:
    settings = vars(scorer) | fixed
    options = {key: value for key, value in settings.items() if is_plain_number(value)}
    if isinstance(settings.get("model"), str):
        options["model"] = settings["model"]
    if isinstance(settings.get("messages"), list):
        options["prompt"] = digest(repr(settings["messages"]))
    return describe(f"autoevals.{scorer._name()}", **options)
