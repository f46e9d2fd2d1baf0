"""Check a declared scorer once, and give it the form that the engine calls."""

from collections.abc import Callable
from functools import partial
from inspect import Parameter
from typing import Any

from msgspec.structs import asdict

from pytest_evals.agents.target import is_async
from pytest_evals.errors import DeclarationError
from pytest_evals.scoring import autoevals
from pytest_evals.scoring.awaiting import drive
from pytest_evals.scoring.bound import BoundScorer, Reads
from pytest_evals.scoring.builtin import Scorer, answer_of
from pytest_evals.scoring.code_hash import code_hash
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.describing import describe_function
from pytest_evals.scoring.parameters import arguments_for
from pytest_evals.scoring.score import shown


def bind(name: str, scorer: object) -> BoundScorer:
    """Raises DeclarationError, naming the scorer, for what cannot be called as one."""
    try:
        return bind_unnamed(scorer)._replace(name=name)
    except DeclarationError as error:
        raise DeclarationError(f"scorer {name!r}: {error}") from None


def bind_unnamed(scorer: object) -> BoundScorer:
    """Bind a built-in scorer, one of autoevals, or a user's function."""
    if isinstance(scorer, Scorer):
        return scorer.bound
    if autoevals.is_scorer(scorer):
        return autoevals.bind(scorer)
    if not callable(scorer):
        raise DeclarationError(
            f"{shown(scorer)} is not callable. Give a function of (output, expected), "
            "or a scorer imported from pytest_evals, such as exact_match."
        )
    if isinstance(scorer, type):
        raise DeclarationError(
            f"{scorer.__name__} is a class. Give an instance of it: {scorer.__name__}()."
        )
    function = _unwrapped(scorer)
    if isinstance(example := getattr(function, "factory_example", None), str):
        raise DeclarationError(
            f"{function.__name__} is a factory that makes a scorer, and it was not called. "
            f"Call it: {example}."
        )
    return _bind_function(scorer)


def _unwrapped(scorer: Callable[..., object]) -> Callable[..., object]:
    return _unwrapped(scorer.func) if isinstance(scorer, partial) else scorer


def _bind_function(scorer: Callable[..., Any]) -> BoundScorer:
    layers = (scorer, _unwrapped(scorer), getattr(scorer, "__wrapped__", None))
    wants_run = any(getattr(layer, "wants_run", False) for layer in layers)
    positional, keywords, env_default = arguments_for(scorer, wants_run)
    takes_env = "env" in positional + keywords
    has_env_default = env_default is not Parameter.empty
    # Most scorers have this signature, and are spared the general way of calling.
    is_usual = positional == ["output", "expected"] and not keywords

    def call(context: TrialContext) -> object:
        output = context.run if wants_run else answer_of(context.run)
        if is_usual:
            returned = scorer(output, context.expected)
        else:
            given = asdict(context) | {"output": output}
            if context.env is None and has_env_default:
                given["env"] = env_default
            returned = scorer(*map(given.get, positional), **{key: given[key] for key in keywords})
        if isinstance(returned, (float, int)):
            return returned
        return drive(autoevals.converted(returned))

    return BoundScorer(
        call,
        describe_function(scorer),
        is_async=is_async(scorer),
        wants_run=wants_run,
        needs_env=takes_env and not has_env_default,
        env_code=code_hash(scorer) if takes_env else None,
        reads=Reads.OUTPUT_OBJECT | Reads.RUN_OBJECT if wants_run else Reads.OUTPUT_OBJECT,
    )
