"""What the built-in scorers share: they are called directly, and they describe themselves."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeAlias, TypeVar, cast

from pytest_evals.agents.results import plain_run, read_result
from pytest_evals.agents.run import AgentRun
from pytest_evals.errors import DeclarationError
from pytest_evals.scoring.bound import BoundScorer, Reads
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.score import ScorerError, shown

Rule: TypeAlias = Callable[[Any, Any], float]
Function = TypeVar("Function", bound=Callable[..., Any])


class Scorer:
    """A built-in scorer.

    It is bound on first use, so that a fault in a scorer that it wraps is reported with the
    name of the eval, and not while the class body runs.
    """

    def __init__(self, bind: Callable[[], BoundScorer]) -> None:
        self._bind = bind

    @cached_property
    def bound(self) -> BoundScorer:
        return self._bind()

    @property
    def wants_run(self) -> bool:
        return self.bound.wants_run

    def __call__(
        self, output: Any, expected: Any = None, *, input: Any = None, case: Any = None
    ) -> Any:
        """Score an answer, or anything that a target may return. Await it if it is async."""
        run = as_run(output)
        if run.error is not None and not self.wants_run:
            # In an eval this is an errored case, whose partial answer no scorer sees.
            raise ScorerError(f"This run has no whole answer to score. {run.error}")
        return self.bound.call(TrialContext(run, expected, input, case))

    def __repr__(self) -> str:
        try:
            return self.bound.description
        except DeclarationError as error:
            return f"<scorer declared wrongly: {error}>"


class _Answer(str):
    """Text whose reasoning has been taken out already, so that all of it is the answer."""


def answer_of(run: AgentRun) -> Any:
    """The run's output, for a user's scorer, which may well pass it on to a built-in one."""
    output = run.output
    if type(output) is not str or "<" not in output:
        return output
    return output if read_result(output) is None else _Answer(output)


def as_run(value: Any) -> AgentRun:
    if isinstance(value, _Answer):
        return plain_run(str(value))
    return read_result(value) or plain_run(value)


def from_rule(
    rule: Rule,
    description: str,
    *,
    needs_expected: bool = False,
    wants_run: bool = False,
    quick: bool = True,
    reads: Reads = Reads.OUTPUT_DATA,
    can_rescore: Callable[[str, Any], bool] | None = None,
) -> Scorer:
    """A scorer from a sync function of the output (or the run) and the reference."""

    def call(context: TrialContext) -> float:
        if needs_expected:
            require_reference(context.expected, description)
        return rule(context.run if wants_run else context.run.output, context.expected)

    bound = BoundScorer(
        call,
        description,
        quick=quick,
        needs_expected=needs_expected,
        wants_run=wants_run,
        reads=reads,
        can_rescore=can_rescore,
    )
    return Scorer(lambda: bound)


def comparison(rule: Rule) -> Scorer:
    """Decorates a scorer that has no options and needs a reference."""
    scorer = from_rule(rule, rule.__name__, needs_expected=True)
    vars(scorer).update(__name__=rule.__name__, __doc__=rule.__doc__)
    return scorer


def factory(example: str) -> Callable[[Function], Function]:
    """Marks a function that makes a scorer, with a call to show to whoever forgets to call it."""

    def mark(function: Function) -> Function:
        @wraps(function)
        def make(*arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            try:
                return function(*arguments, **options)
            except DeclarationError as error:
                # The fault is in the caller's line, so pytest is to show no frame of ours.
                raise error.with_traceback(None) from None

        vars(make)["factory_example"] = f"{function.__name__}({example})"
        return cast(Function, make)

    return mark


def wants_run(scorer: Function) -> Function:
    """Decorates a scorer that is to get the whole AgentRun in place of the answer."""
    scorer.wants_run = True  # type: ignore[attr-defined]
    return scorer


def is_missing(value: Any) -> bool:
    """NaN is how a DataFrame spells an empty cell."""
    return value is None or (isinstance(value, float) and value != value)


def require_reference(expected: Any, description: str) -> None:
    if is_missing(expected):
        raise ScorerError(
            f"{description} needs a reference, and this case has none. "
            "Set Meta.expected_field, and fill that field in every case."
        )


def require_option(valid: bool, scorer: str, option: str, value: Any, wanted: str) -> None:
    if not valid:
        raise DeclarationError(f"{scorer}: {option} must be {wanted}, not {shown(value)}.")


def is_count(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and value >= 0
