"""Checking an Eval class as a whole, and making a Plan for each of its variants."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_evals.agents.recording import follow_spans
from pytest_evals.agents.users import ScriptedUser
from pytest_evals.datasets.sources import iter_rows
from pytest_evals.declare.describe import describe
from pytest_evals.declare.meta import (
    extra_parameters,
    folder_of,
    inherited_options,
    is_abstract,
    overrides,
)
from pytest_evals.declare.methods import EvalMethods
from pytest_evals.declare.mlango_methods import refuse_mlango_methods
from pytest_evals.declare.options import Options, parse_options
from pytest_evals.declare.plan import Plan
from pytest_evals.declare.rows import CaseBuilder, PlannedCase
from pytest_evals.declare.scripts import check_scripts
from pytest_evals.errors import DeclarationError, EvalsError, suggestion
from pytest_evals.scorers import exact_match
from pytest_evals.values.secrets import Secrets


def make_plans(
    cls: type[EvalMethods], overriding: Mapping[str, Any], root: Path, secrets: Secrets
) -> list[Plan]:
    """A plan for each variant. Whatever is wrong with the declaration is raised here."""
    try:
        plans = _unloaded_plans(cls, overriding)
        cases = _load_cases(plans[0], secrets)
        for plan in plans:
            plan.cases = cases
            plan.result = describe(plan, root, secrets)
            plan.key = plan.result.key
    except EvalsError as error:
        raise DeclarationError(secrets.mask(f"{cls.__name__}: {error}")) from None
    return plans


def _unloaded_plans(cls: type[EvalMethods], overriding: Mapping[str, Any]) -> list[Plan]:
    if is_abstract(cls):
        raise DeclarationError("An abstract eval is not run. Evaluate one of its subclasses.")
    given, dataset_folder = inherited_options(cls)
    if "dataset" in overriding:
        dataset_folder = Path.cwd()
    if "target" in overriding:
        given.pop("variants", None)
    given |= overriding
    if given.get("metrics") and not given.get("scorers") and not overrides(cls, "score"):
        given["scorers"] = {"exact": exact_match}
    options = parse_options(given)
    if options.opentelemetry:
        follow_spans()
    refuse_mlango_methods(cls)
    _check_attributes(cls)
    _check_methods(cls)
    plans = [Plan(cls, options, variant, dataset_folder) for variant in options.variants or [None]]
    _check_scoring(plans[0])
    _check_environment(plans[0])
    _check_conversation(plans[0])
    return plans


def _check_attributes(cls: type[EvalMethods]) -> None:
    """An option on the class itself does nothing, unless one of its methods reads it."""
    has_readers = any(overrides(cls, name) for name in ("cases", "predict", "score", "decide"))
    for name in ("min_pass_rate", "gates") if has_readers else Options.__struct_fields__:
        if getattr(cls, name, None) is not getattr(EvalMethods, name, None):
            raise DeclarationError(f"{name} is set on the class. Move it into `class Meta:`.")


def _check_methods(cls: type[EvalMethods]) -> None:
    for method in ("cases", "decide"):
        function = getattr(cls, method)
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise DeclarationError(f"{method}() cannot be async. Remove `async`.")
    for method, usual in (("cases", ()), ("decide", ("scores",)), ("__init__", ())):
        if extra := extra_parameters(cls, method, *usual):
            raise DeclarationError(
                f"{method}() asks for {extra[0]!r}, but only predict() and score() take fixtures."
            )


def _check_scoring(plan: Plan) -> None:
    options = plan.options
    if options.metrics and not options.expected_field:
        raise DeclarationError(
            f"Meta.metrics names {options.metrics[0]!r}, which needs a reference. "
            "Set Meta.expected_field."
        )
    if not options.expected_field and (name := _scorer_needing_reference(plan)):
        raise DeclarationError(
            f"Scorer {name!r} needs a reference. Set Meta.expected_field to the field with it."
        )
    bars = options.threshold if isinstance(options.threshold, dict) else {}
    if bars and (unset := [name for name in options.required if name not in bars]):
        raise DeclarationError(
            f"Meta.required names {unset[0]!r}, but Meta.threshold gives it no value to reach. "
            "Add it to Meta.threshold, which requires every scorer that it names."
        )
    if plan.own_score:
        return
    if not plan.scorers and not plan.own_decide:
        raise DeclarationError(
            'There is no scorer. Set Meta.scorers, such as {"exact": exact_match}, or override '
            "score()."
        )
    for option, names in (("threshold", bars), ("required", options.required)):
        for name in names:
            if name not in options.scorers:
                raise DeclarationError(
                    f"Meta.{option} names {name!r}, which is not in Meta.scorers. "
                    f"{suggestion(name, options.scorers)}"
                )


def _check_environment(plan: Plan) -> None:
    if plan.environment is None:
        for scorer in plan.scorers:
            if scorer.needs_env:
                raise DeclarationError(
                    f"Scorer {scorer.name!r} asks for `env`, but Meta.environment is not set."
                )
    elif "env" in plan.fixtures(rescoring=False):
        raise DeclarationError(
            "predict() or score() has a parameter `env`, which would ask for a fixture. Remove it, "
            "and read the environment as self.env."
        )


def _check_conversation(plan: Plan) -> None:
    if not (plan.user and plan.own_predict):
        return
    if "messages" not in inspect.signature(plan.cls.predict).parameters:
        raise DeclarationError(
            "With Meta.user, predict() is called for each turn and must take the conversation so "
            "far: `def predict(self, case, messages)`."
        )


def _scorer_needing_reference(plan: Plan) -> str | None:
    return next((scorer.name for scorer in plan.scorers if scorer.needs_expected), None)


def _load_cases(plan: Plan, secrets: Secrets) -> list[PlannedCase]:
    secrets.refresh()
    if overrides(plan.cls, "cases"):
        rows = iter_rows(plan.instance().cases(), folder_of(plan.cls))
    else:
        rows = plan.dataset_rows()
    builder = CaseBuilder(
        plan.options,
        secrets,
        needs_input=plan.needs_input,
        needs_reference=_scorer_needing_reference(plan),
        scorer_fields=[(field, scorer.name) for scorer in plan.scorers for field in scorer.fields],
        reference_fields=[field for scorer in plan.scorers for field in scorer.reference_fields],
        hashes_fields=any(one and one.takes_case for one in (plan.environment, plan.user)),
    )
    cases = builder.build(rows)
    if isinstance(plan.user, ScriptedUser):
        check_scripts(cases)
    return cases
