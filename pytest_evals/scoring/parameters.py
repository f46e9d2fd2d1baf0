"""Which of output, expected, input, case and env go to which parameter of a user's scorer."""

from collections.abc import Callable
from functools import partial
from inspect import Parameter, signature
from typing import NamedTuple

from pytest_evals.errors import DeclarationError
from pytest_evals.scoring.describing import name_of

SUPPLIED = ("output", "expected", "input", "case", "env")
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# A lone parameter with any other name is more likely a factory's.
_NAMES_FOR_OUTPUT = ("output", "out", "answer", "run", "response", "reply", "result", "prediction")


class Arguments(NamedTuple):
    """The names from SUPPLIED that a scorer is given by position, in order, and by keyword."""

    positional: list[str]
    keywords: list[str]
    #: The default of a parameter named `env`, which holds in an eval without an environment.
    env_default: object = Parameter.empty


def arguments_for(scorer: Callable[..., object], wants_run: bool) -> Arguments:
    """Parameters get their namesakes; the first others get the output and the reference."""
    parameters = _parameters(scorer)
    if parameters is None:
        return Arguments(["output", "expected"], [])
    arguments = _assign(scorer, parameters)
    given = arguments.positional + arguments.keywords
    if "env" in given:
        # It may judge by the environment alone.
        default = next(parameter.default for parameter in parameters if parameter.name == "env")
        return arguments._replace(env_default=default)
    if "output" not in given:
        raise _refusal(scorer, "has no parameter for the output")
    if len(given) == 1 and not wants_run and parameters[0].name not in _NAMES_FOR_OUTPUT:
        raise _refusal(scorer, f"takes only {parameters[0].name!r}")
    return arguments


def _parameters(scorer: Callable[..., object]) -> list[Parameter] | None:
    try:
        parameters = list(signature(scorer, follow_wrapped=False).parameters.values())
        # A decorator that passes everything on takes what the function inside it takes.
        if {parameter.kind for parameter in parameters} == set(_VARIADIC):
            parameters = list(signature(scorer).parameters.values())
    except (TypeError, ValueError):  # Some functions written in C have no signature.
        return None
    return parameters


def _assign(scorer: Callable[..., object], parameters: list[Parameter]) -> Arguments:
    named = {parameter.name for parameter in parameters}
    fixed = scorer.keywords if isinstance(scorer, partial) else {}
    unclaimed = [name for name in ("output", "expected") if name not in named]
    arguments = Arguments([], [])
    for position, parameter in enumerate(parameters):
        in_order = position == len(arguments.positional)
        if parameter.kind is Parameter.VAR_POSITIONAL and in_order:
            arguments.positional.extend(unclaimed)
        elif parameter.kind in _VARIADIC or parameter.name in fixed:
            continue
        elif parameter.name in SUPPLIED:
            if in_order and parameter.kind in _POSITIONAL:
                arguments.positional.append(parameter.name)
            else:
                arguments.keywords.append(parameter.name)
        elif parameter.kind in _POSITIONAL and unclaimed:
            _refuse_an_option(scorer, parameter, unclaimed[0])
            arguments.positional.append(unclaimed.pop(0))
        elif parameter.default is Parameter.empty:
            raise _refusal(scorer, f"requires {parameter.name!r}, which nothing supplies")
    return arguments


def _refuse_an_option(scorer: Callable[..., object], parameter: Parameter, supplied: str) -> None:
    """In `def short(output, limit=80)`, the reference would silently replace the limit."""
    default = parameter.default
    if default is Parameter.empty or default is None or (isinstance(default, str) and not default):
        return
    what = "output" if supplied == "output" else "reference"
    raise _refusal(scorer, f"would get the {what} in place of its option {parameter.name!r}")


def _refusal(scorer: Callable[..., object], fault: str) -> DeclarationError:
    name = name_of(scorer.func if isinstance(scorer, partial) else scorer)
    return DeclarationError(
        f"{name} {fault}. If it is a factory that makes a scorer, call it: {name}(...). "
        "Otherwise give it the parameters (output, expected), then `input`, `case` or `env` if it "
        "needs them, and a default for any other."
    )
