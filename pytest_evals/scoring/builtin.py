"""What the built-in scorers share: they are called directly, and they describe themselves."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

from pytest_evals.agents.results import plain_run, read_result
from pytest_evals.agents.run import AgentRun
from pytest_evals.errors import DeclarationError
from pytest_evals.scoring.bound import BoundScorer
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.score import ScorerError, shown

Function = TypeVar("Function", bound=Callable[..., Any])


class Scorer:
    """A built-in scorer, as a user declares it or calls it.

    The work is done by `bound`, the form that the engine calls. That is made on first use, so that
    a fault in a scorer that it wraps is reported with the name of the eval, and not while the
    class body runs. A direct call makes a context from its arguments, and passes it to `bound`.
    """

    def __init__(self, bind: Callable[[], BoundScorer]) -> None:
        self._bind = bind

    @cached_property
    def bound(self) -> BoundScorer:
        bound = self._bind()

        def call_with_reference(context: TrialContext) -> object:
            require_reference(context.expected, bound.description)
            return bound.call(context)

        return bound._replace(call=call_with_reference) if bound.needs_expected else bound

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


def answer_of(run: AgentRun) -> object:
    """The run's output, for a user's scorer, which may well pass it on to a built-in one."""
    output = run.output
    if type(output) is str and "<" in output and read_result(output) is not None:
        return _Answer(output)
    return output


def as_run(value: object) -> AgentRun:
    """The run of anything that a target may return."""
    if isinstance(value, _Answer):
        return plain_run(str(value))
    return read_result(value) or plain_run(value)


def comparison(rule: Callable[[object, object], float]) -> Scorer:
    """Makes a scorer of a function of the output and the reference, which is then required."""

    def call(context: TrialContext) -> float:
        return rule(context.run.output, context.expected)

    scorer = Scorer(lambda: BoundScorer(call, rule.__name__, quick=True, needs_expected=True))
    vars(scorer).update(__name__=rule.__name__, __doc__=rule.__doc__)
    return scorer


def factory(example: str) -> Callable[[Function], Function]:
    """Marks a function that makes a scorer, with a call to show to whoever forgets to call it."""

    def mark(function: Function) -> Function:
        @wraps(function)
        def make(*arguments: object, **options: object) -> object:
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


def is_missing(value: object) -> bool:
    """NaN is how a DataFrame spells an empty cell."""
    return value is None or (isinstance(value, float) and value != value)


def require_reference(expected: object, description: str) -> None:
    if is_missing(expected):
        raise ScorerError(
            f"{description} needs a reference, and this case has none. "
            "Set Meta.expected_field, and fill that field in every case."
        )


def require_option(valid: bool, scorer: str, option: str, value: object, wanted: str) -> None:
    if not valid:
        raise DeclarationError(f"{scorer}: {option} must be {wanted}, not {shown(value)}.")


def is_count(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and value >= 0
