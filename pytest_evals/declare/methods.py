"""The methods of an eval that users may override, and what they do by default."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from pytest_evals.datasets.case import Case
from pytest_evals.datasets.origin import declaring_file
from pytest_evals.errors import DeclarationError


class Defaults(Protocol):
    """What the eval's `Meta` says that each method does. The eval's `Plan` provides it."""

    given_target: Any

    def dataset_cases(self) -> Iterator[Case]: ...
    def call_target(self, case: Case, env: Any) -> Any: ...
    def decide(self, scores: Mapping[str, float]) -> bool | None: ...


class EvalMethods:
    """The part of `Eval` that the engine calls. `Eval` adds the ways to start a run."""

    #: Which of a case's repeats this is, counting from 0.
    trial: int = 0
    #: The name of the variant being run, if `Meta.variants` is set.
    variant: str | None = None

    _defaults: Defaults
    _file: ClassVar[Path | None] = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._file = declaring_file(cls)

    @cached_property
    def target(self) -> Any:
        """`Meta.target`, or the variant's target, as it was declared."""
        return self._defaults.given_target

    def cases(self) -> Any:
        """The rows to run, in any form that `Meta.dataset` takes. By default, that dataset's."""
        return self._defaults.dataset_cases()

    # Overrides add fixtures as parameters, which only an open signature lets type checkers accept.
    if TYPE_CHECKING:
        #: The trial's environment, in `predict` and `score`, if `Meta.environment` is set.
        env: Any

        def predict(self, case: Case, *fixtures: Any, **named: Any) -> Any: ...
        def score(self, case: Case, output: Any, *fixtures: Any, **named: Any) -> Any: ...
    else:

        def predict(self, case):
            """Call the target with the case's input. An async target gives an awaitable."""
            return self._defaults.call_target(case, vars(self).get("env"))

        def score(self, case, output):
            """Apply `Meta.scorers` to what `predict` returned. Return a dict, or one score.

            An async scorer's value is an awaitable here; it is awaited once you return it. A
            scorer that raises is left out, and makes the case errored.
            """
            return self._apply_scorers(case, output)

    def decide(self, scores: Mapping[str, float]) -> bool | None:
        """Whether the trial passes, or None for no verdict.

        By default the mean score, and each required one, must reach the threshold.
        """
        return self._defaults.decide(scores)

    def _apply_scorers(self, case: Case, output: Any) -> dict[str, Any]:
        """The engine replaces this on the instance while it calls an overridden `score()`."""
        raise DeclarationError(
            "Meta.scorers are applied only from inside score(). To score an answer anywhere else, "
            "call a scorer itself, as in exact_match(answer, reference)."
        )
