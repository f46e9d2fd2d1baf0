"""A plan as data: what a stored run says about the eval that produced it."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_evals.datasets.sources import source_name, source_path
from pytest_evals.declare.code import code_digest
from pytest_evals.declare.meta import overrides
from pytest_evals.store.git import relative_name
from pytest_evals.store.records import Declaration, EvalResult
from pytest_evals.values.secrets import Secrets
from pytest_evals.values.snapshot import Snapshot

if TYPE_CHECKING:
    from pytest_evals.declare.plan import Plan


def describe(plan: "Plan", root: Path, secrets: Secrets) -> EvalResult:
    cls, options = plan.cls, plan.options
    text = Snapshot(secrets).text
    file = relative_name(cls._file, root) if cls._file else "<interactive>"
    dataset_file = options.dataset is not None and source_path(options.dataset, plan.dataset_folder)
    scorers = {scorer.name: text(scorer.description) for scorer in plan.scorers}
    scorers |= {f"{name}()": "overridden" for name in ("score", "decide") if overrides(cls, name)}
    targets = [plan.target.name if plan.target else "", "predict()" if plan.own_predict else ""]
    declaration = Declaration(
        dataset="cases()" if overrides(cls, "cases") else text(source_name(options.dataset)),
        target=text(" through ".join(filter(None, targets))),
        scorers=scorers,
        input_field=options.input_field or "input",
        expected_field=options.expected_field,
        case_id_field=options.case_id_field,
        threshold=options.threshold,
        required=options.required,
        repeats=options.repeats,
        min_passes=options.passes_needed,
        min_pass_rate=options.min_pass_rate,
        gates=options.gates,
        metrics=options.metrics,
        group_by=options.group_by,
        price=options.price,
        optional=options.optional,
    )
    return EvalResult.empty(
        cls.__name__,
        file,
        declaration,
        available=len(plan.cases),
        variant=plan.variant,
        description=text(inspect.cleandoc(cls.__doc__ or "")),
        node_id=f"{file}::{cls.__name__}",
        concurrency=plan.concurrency,
        code_digest=code_digest(cls, _users_code(plan)),
        dataset_file=relative_name(dataset_file, root) if dataset_file else None,
    )


def _users_code(plan: "Plan") -> list[Any]:
    methods = [getattr(plan.cls, name) for name in ("predict", "score", "decide")]
    return [*methods, plan.given_target, *plan.options.scorers.values()]
