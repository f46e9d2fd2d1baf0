"""Reading a case's input as the messages of a scripted user."""

from collections.abc import Iterable

from pytest_evals.agents.users import script_of
from pytest_evals.declare.rows import PlannedCase
from pytest_evals.errors import DeclarationError, EvalsError
from pytest_evals.scoring.references import json_reference
from pytest_evals.scoring.values import as_data


def read_script(input: object) -> list[str]:
    """A table's cell holds a list as text, in JSON or as pandas saves it."""
    if not isinstance(input, str):
        return script_of(as_data(input))
    try:
        return script_of(json_reference(input))
    except EvalsError:
        raise ValueError("it is text that is not a valid JSON list") from None


def check_scripts(cases: Iterable[PlannedCase]) -> None:
    for case in cases:
        try:
            read_script(case.input)
        except ValueError as fault:
            raise DeclarationError(
                f"scripted_user() cannot send the input of row {case.position + 1}: {fault}. "
                'Give a list such as ["Hello", "Cancel my order"].'
            ) from None
