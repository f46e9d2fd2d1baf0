"""Scorers from the autoevals library, recognised without importing it."""

import sys
from typing import TYPE_CHECKING, Any

from pytest_evals.agents.shapes import has, packages
from pytest_evals.errors import DeclarationError
from pytest_evals.scoring.awaiting import Calls, drive
from pytest_evals.scoring.bound import BoundScorer
from pytest_evals.scoring.describing import describe, digest, is_plain_number
from pytest_evals.scoring.score import Score, ScorerError
from pytest_evals.scoring.values import as_data

if TYPE_CHECKING:
    from pytest_evals.agents.run import AgentRun

# What its scorers read besides the input, the output and the reference.
_EXTRA_FIELDS = ("context", "criteria", "instructions", "language")


def is_scorer(scorer: Any) -> bool:
    return has(scorer, "eval", "eval_async", "_run_eval_sync")


def bind(declared: Any) -> BoundScorer:
    scorer = _instance_of(declared) if isinstance(declared, type) else declared
    fixed = scorer._partial_args() if has(scorer, "_partial_args") else {}
    readable = [name for name in _EXTRA_FIELDS if name not in fixed]
    is_async = _has_async_client(scorer)
    evaluate = scorer.eval_async if is_async else scorer.eval

    def call(run: "AgentRun", expected: Any, input: Any, case: Any) -> Any:
        extras = {name: case[name] for name in readable if case is not None and name in case}
        if input is not None:
            extras["input"] = input
        # It calls str() on what it gets, which must be neither None nor an object.
        output = "" if run.output is None else as_data(run.output)
        return drive(converted(evaluate(output, as_data(expected), **extras)))

    return BoundScorer(call, _description(scorer, fixed), is_async=is_async)


def converted(returned: Any) -> Calls:
    """Awaits what a scorer returned, and turns an autoevals Score into ours."""
    result = yield returned
    if "autoevals" not in packages(result) or not has(result, "score", "metadata"):
        return result
    if result.error is not None:
        raise ScorerError(f"{result.name} reported an error: {result.error}")
    if result.score is None:
        raise ScorerError(f"{result.name} skipped this case, so it has no score.")
    return Score(result.score, (result.metadata or {}).get("rationale"))


def _instance_of(cls: type) -> Any:
    try:
        return cls()
    except TypeError as error:
        raise DeclarationError(
            f"{cls.__name__} needs arguments ({error}). Give an instance: {cls.__name__}(...)."
        ) from None


def _has_async_client(scorer: Any) -> bool:
    """Each of its two entry points fails with the other kind of client."""
    client = getattr(scorer, "client", None)
    shared = getattr(sys.modules.get("autoevals.oai"), "_client_var", None)
    if client is None and shared is not None and hasattr(scorer, "client"):
        client = shared.get(None)
    inner = getattr(client, "openai", client)  # Its own LLMClient wraps the SDK's.
    return bool(getattr(client, "is_async", False)) or any(
        base.__name__.startswith("Async") for base in type(inner).__mro__
    )


def _description(scorer: Any, fixed: dict[str, Any]) -> str:
    settings = vars(scorer) | fixed
    options = {key: value for key, value in settings.items() if is_plain_number(value)}
    if isinstance(settings.get("model"), str):
        options["model"] = settings["model"]
    if isinstance(settings.get("messages"), list):
        options["prompt"] = digest(repr(settings["messages"]))
    return describe(f"autoevals.{scorer._name()}", **options)
