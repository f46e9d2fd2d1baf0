"""Refusing overrides that mlango would call, and that would do nothing here."""

import inspect

from pytest_evals.errors import DeclarationError

_REPLACEMENTS = {
    "get_dataset": "Set Meta.dataset, or override cases()",
    "get_target": "Set Meta.target, or override predict()",
    "get_scorers": "Set Meta.scorers, or override score()",
    "get_threshold": "Set Meta.threshold, or override decide()",
    "input_field": "Set Meta.input_field",
    "expected_field": "Set Meta.expected_field",
    "run": "Move its set-up and teardown into a class-scoped fixture",
}


def refuse_mlango_methods(cls: type) -> None:
    for name, replacement in _REPLACEMENTS.items():
        method = getattr(cls, name, None)
        if inspect.isroutine(method) and _takes_no_argument(cls, name):
            raise DeclarationError(
                f"{name}() is a method of mlango's Eval that is never called here. "
                f"{replacement}. If it is a helper of your own, rename it."
            )


def _takes_no_argument(cls: type, name: str) -> bool:
    """mlango calls each of them without one, so a method that needs one is the user's own."""
    is_bound = isinstance(inspect.getattr_static(cls, name), staticmethod | classmethod)
    try:
        inspect.signature(getattr(cls, name)).bind(*[] if is_bound else ["self"])
    except TypeError:
        return False
    return True
