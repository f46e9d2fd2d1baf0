"""An eval as the engine runs it."""

import copy
import inspect
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.target import is_async
from pytest_evals.agents.targets import Target, resolve_target
from pytest_evals.agents.users import ScriptedUser, SimulatedUser, User, resolve_user
from pytest_evals.analysis.threshold import reaches
from pytest_evals.datasets.case import Case
from pytest_evals.datasets.sources import iter_rows
from pytest_evals.declare.environment import EnvironmentFactory, resolve_environment
from pytest_evals.declare.meta import (
    extra_parameters,
    overrides,
)
from pytest_evals.declare.methods import EvalMethods
from pytest_evals.declare.options import Options
from pytest_evals.declare.rows import PlannedCase
from pytest_evals.errors import DeclarationError, suggestion
from pytest_evals.scoring.binding import bind
from pytest_evals.scoring.context import TrialContext
from pytest_evals.scoring.describing import digest
from pytest_evals.store.records import EvalResult, Usage

_ASYNC_CONCURRENCY = 16


class Plan:
    """One eval, or one variant of it, with every option checked and every case loaded.

    It also holds what the eval's methods do by default.

    Attributes:
        given_target: The target as it was declared.
        target: The same as one way of calling it. None if only `predict()` knows how to.
        environment, user: Those options, checked. Each is None if it is not set.
        needs_input: Whether every row must have the input field.
        own_predict, own_score, own_decide: Whether the class overrides that method.
        predict_fixtures, score_fixtures: The fixtures that those overrides ask for.
        concurrency: The eval's own limit, or else the default for its kind of target.
        result: The eval's entry in a run, still without results.
        key: What tells this eval from every other, within a run and across runs.
    """

    cases: list[PlannedCase]
    result: EvalResult
    key: str

    def __init__(
        self, cls: type[EvalMethods], options: Options, variant: str | None, dataset_folder: Path
    ) -> None:
        self.cls = cls
        self.options = options
        self.variant = variant
        self.dataset_folder = dataset_folder
        self.own_predict = overrides(cls, "predict")
        self.own_score = overrides(cls, "score")
        self.own_decide = overrides(cls, "decide")
        self.environment = self._resolved_environment()
        self.user = self._resolved_user()
        asked = extra_parameters(cls, "predict", "case")
        self.predict_fixtures = tuple(n for n in asked if n != "messages" or self.user is None)
        self.score_fixtures = extra_parameters(cls, "score", "case", "output")
        self.scorers = [bind(name, scorer) for name, scorer in options.scorers.items()]
        self.scorer_names = tuple(options.scorers)
        # A function that plays the user reads the case itself.
        is_input_read = isinstance(self.user, ScriptedUser | SimulatedUser)
        self.needs_input = is_input_read or not (self.own_predict or self.user)
        self.needs_instance = self.own_predict or self.own_score or self.own_decide
        self.scores_without_waiting = not self.own_score and all(one.quick for one in self.scorers)
        self.given_target = options.target if variant is None else options.variants[variant]
        self.target = self._resolved_target()
        if self.own_predict:
            self.is_async = is_async(cls.predict)
        elif self.target:
            self.is_async = self.target.is_async
        else:
            raise DeclarationError("There is no target. Set Meta.target, or override predict().")
        self.score_is_async = inspect.iscoroutinefunction(cls.score)
        self.concurrency = options.concurrency or (_ASYNC_CONCURRENCY if self.is_async else 1)

    def _resolved_environment(self) -> EnvironmentFactory | None:
        given = self.options.environment
        return None if given is None else resolve_environment(given)

    def _resolved_user(self) -> User | None:
        given = self.options.user
        return None if given is None else resolve_user(given, self.environment is not None)

    def _resolved_target(self) -> Target | None:
        if self.given_target is None:
            return None
        try:
            return resolve_target(self.given_target, has_env=self.environment is not None)
        except DeclarationError:
            # An overridden predict() may know how to use what we could not run.
            if not self.own_predict:
                raise
            return None

    def fixtures(self, *, rescoring: bool) -> tuple[str, ...]:
        wanted = self.score_fixtures if rescoring else self.predict_fixtures + self.score_fixtures
        return tuple(dict.fromkeys(wanted))

    def instance(self, trial: int = 0, prepared: EvalMethods | None = None) -> EvalMethods:
        """A fresh Eval. `prepared` is one that fixtures have already set attributes on."""
        instance = self.cls() if prepared is None else copy.copy(prepared)
        instance._defaults, instance.trial, instance.variant = self, trial, self.variant
        return instance

    def dataset_cases(self) -> Iterator[Case]:
        return map(Case, self.dataset_rows())

    def dataset_rows(self) -> Iterator[dict[str, Any]]:
        if self.options.dataset is None:
            raise DeclarationError("There is no dataset. Set Meta.dataset, or override cases().")
        return iter_rows(self.options.dataset, self.dataset_folder)

    def call_target(self, case: Case, env: Any) -> Any:
        if self.user:
            raise DeclarationError(
                "super().predict() has no message to send in a conversation. Call your agent with "
                "`messages` instead."
            )
        if self.target is None:
            raise DeclarationError("super().predict() needs a Meta.target that takes one input.")
        input = case[self.options.input_field or "input"]
        return self.target.call_in(env, input) if self.environment else self.target.call(input)

    def has_same_target(self, other: "Plan") -> bool:
        """An overridden `predict` may act on anything in its class, so it is like no other."""
        if self.own_predict or other.own_predict:
            return self is other
        ours, theirs = self.given_target, other.given_target
        # Each reading of `agent.run` makes a new method object.
        return ours is theirs or (inspect.ismethod(ours) and ours == theirs)

    def input_of(self, case: Case) -> Any:
        field = self.options.input_field or "input"
        # An own predict() or a user function needs no input field. The case is then the input.
        return case[field] if self.needs_input or field in case else case

    def context(self, case: Case, run: AgentRun, env: Any) -> TrialContext:
        reference = self.options.expected_field
        expected = case[reference] if reference else None
        return TrialContext(run, expected, self.input_of(case), case, env)

    def env_scorer_codes(self, case: PlannedCase) -> dict[str, str]:
        """For each scorer that takes `env`, a hash of all that its score of this case rests on.

        It is empty for a scorer that cannot be shown to be the same.
        """
        return {
            scorer.name: scorer.env_code
            and digest(f"{scorer.description} {scorer.env_code} {case.row_digest} {case.digest}")
            for scorer in self.scorers
            if scorer.env_code is not None and self.environment
        }

    def cost(self, usage: Usage | None) -> float | None:
        price = self.options.price
        if usage is None or price is None:
            return None
        return (usage.input_tokens * price[0] + usage.output_tokens * price[1]) / 1e6

    def decide(self, scores: Mapping[str, float]) -> bool | None:
        threshold = self.options.threshold
        if isinstance(threshold, dict):
            return _all_reach(scores, threshold, "threshold")
        required = self.options.required
        if required and not _all_reach(scores, dict.fromkeys(required, threshold), "required"):
            return False
        return reaches(math.fsum(scores.values()) / len(scores), threshold) if scores else None


def _all_reach(scores: Mapping[str, float], bars: Mapping[str, float], option: str) -> bool:
    for name in bars:
        if name not in scores:
            raise DeclarationError(
                f"Meta.{option} names {name!r}, which score() did not return. "
                f"{suggestion(name, scores)}"
            )
    return all(reaches(scores[name], bar) for name, bar in bars.items())
