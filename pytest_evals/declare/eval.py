"""The class that users subclass."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pytest_evals.datasets.origin import declaring_file

if TYPE_CHECKING:
    from pytest_evals.datasets.case import Case
    from pytest_evals.declare.plan import Plan
    from pytest_evals.report import Report


class Eval:
    """A dataset, a target and scorers, declared in an inner class `Meta`.

    Override `cases`, `predict`, `score` or `decide` where the options are not enough. Each trial
    gets a fresh instance. `predict` and `score` may be async, and under pytest their further
    parameters are fixtures.
    """

    #: Which of a case's repeats this is, counting from 0.
    trial: int = 0
    #: The name of the variant being run, if `Meta.variants` is set.
    variant: str | None = None

    _plan: "Plan"
    _apply_scorers: "Callable[[Case, Any], dict[str, Any]]"
    _file: ClassVar[Path | None] = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._file = declaring_file(cls)

    @cached_property
    def target(self) -> Any:
        """`Meta.target`, or the variant's target, as it was declared."""
        return self._plan.given_target

    def cases(self) -> Any:
        """The rows to run, in any form that `Meta.dataset` takes. By default, that dataset's."""
        return self._plan.dataset_cases()

    # Overrides add fixtures as parameters, which only an open signature lets type checkers accept.
    if TYPE_CHECKING:

        def predict(self, case: "Case", *fixtures: Any, **named: Any) -> Any: ...
        def score(self, case: "Case", output: Any, *fixtures: Any, **named: Any) -> Any: ...
    else:

        def predict(self, case):
            """Call the target with the case's input. An async target gives an awaitable."""
            return self._plan.call_target(case)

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
        return self._plan.decide(scores)

    @classmethod
    def evaluate(cls, **options: Any) -> "Report":
        """Run without pytest, store the run and return its report.

        Keywords override `Meta` options. `name`, `tags`, `notes`, `eval_dir`, `resume`, `rescore`,
        `baseline`, `fail_on_regression` and `shard` act as pytest's flags do, and
        `progress=False` keeps stderr quiet.
        """
        from pytest_evals.engine.evaluate import Evaluation

        return Evaluation(cls, options).run()

    @classmethod
    async def aevaluate(cls, **options: Any) -> "Report":
        """Like `evaluate`, with async targets and scorers on the caller's event loop."""
        from pytest_evals.engine.evaluate import Evaluation

        return await Evaluation(cls, options).run_async()
