"""Reading an Eval class: the options it inherits and the methods it overrides."""

import inspect
from collections.abc import Iterator
from itertools import tee
from pathlib import Path
from typing import Any

from pytest_evals.declare.methods import EvalMethods
from pytest_evals.errors import DeclarationError


def is_abstract(cls: type[EvalMethods]) -> bool:
    """Whether the class is `Eval` itself, or says in its own `Meta` that it is only a base."""
    meta = vars(cls).get("Meta")
    return EvalMethods in cls.__bases__ or (
        isinstance(meta, type) and vars(meta).get("abstract") is True
    )


def inherited_options(cls: type[EvalMethods]) -> tuple[dict[str, Any], Path]:
    """The options of every `Meta` in the class's ancestry, and where a dataset's path starts."""
    options: dict[str, Any] = {}
    folders: dict[type, Path] = {}
    dataset_folder = folder_of(cls)
    for owner in reversed(cls.__mro__):
        meta = vars(owner).get("Meta", object)
        if not isinstance(meta, type):
            raise DeclarationError("Meta must be a class: write `class Meta:`.")
        for part in reversed(meta.__mro__):
            folders.setdefault(part, folder_of(owner))
            own = {name: getattr(part, name) for name in vars(part) if not name.startswith("_")}
            if own.get("target") is not None:
                if own.get("variants"):
                    raise DeclarationError("Meta has both target and variants. Keep one.")
                options.pop("variants", None)
            options |= own
            if "dataset" in own:
                dataset_folder = folders[part]
                if isinstance(own["dataset"], Iterator):
                    # A subclass, or a second evaluate(), must get the same rows again.
                    kept, options["dataset"] = tee(own["dataset"])
                    setattr(part, "dataset", kept)  # noqa: B010
    if isinstance(options.get("abstract"), bool):
        del options["abstract"]
    return options, dataset_folder


def folder_of(cls: type) -> Path:
    """The declaring file's folder, or the working directory in a notebook."""
    file: Path | None = getattr(cls, "_file", None)
    return file.parent if file else Path.cwd()


def overrides(cls: type[EvalMethods], method: str) -> bool:
    return getattr(cls, method) is not getattr(EvalMethods, method)


def extra_parameters(cls: type[EvalMethods], method: str, *usual: str) -> tuple[str, ...]:
    """The parameters that an override has beyond the usual ones; pytest fills them."""
    if not overrides(cls, method):
        return ()
    function = getattr(cls, method)
    is_bound = isinstance(inspect.getattr_static(cls, method), staticmethod | classmethod)
    given = usual if is_bound else ("self", *usual)
    try:
        signature = inspect.signature(function)
        filled = signature.bind_partial(*given).arguments
    except TypeError:
        raise DeclarationError(
            f"{method} must be a method of the form `def {method}({', '.join(('self', *usual))})`."
        ) from None
    return tuple(
        name
        for name, parameter in signature.parameters.items()
        if name not in filled
        and parameter.default is parameter.empty
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    )
