"""A plan as data: what a stored run says about the eval that produced it."""

import inspect
from functools import partial
from pathlib import Path

from pytest_evals.datasets.sources import source_name, source_path
from pytest_evals.declare.meta import overrides
from pytest_evals.declare.plan import Plan
from pytest_evals.store.git import relative_name
from pytest_evals.store.hashes import short_hash
from pytest_evals.store.records import NO_FILE, Declaration, EvalResult
from pytest_evals.values.secrets import Secrets
from pytest_evals.values.snapshot import Snapshot


def describe(plan: Plan, root: Path, secrets: Secrets) -> EvalResult:
    """The eval's entry in a run, still without results."""
    cls, options = plan.cls, plan.options
    text = Snapshot(secrets).text
    file = relative_name(cls._file, root) if cls._file else NO_FILE
    scorers = {scorer.name: text(scorer.description) for scorer in plan.scorers}
    scorers |= {f"{name}()": "overridden" for name in ("score", "decide") if overrides(cls, name)}
    declaration = Declaration(
        dataset=text(_dataset_name(plan)),
        target=text(_target_name(plan)),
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
        environment=text(plan.environment.name) if plan.environment else None,
        user=text(plan.user.description) if plan.user else None,
        opentelemetry=options.opentelemetry,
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
        code_digest=_arguments_hash(plan.given_target, secrets),
        dataset_file=_dataset_file(plan, root),
    )


def _target_name(plan: Plan) -> str:
    names = []
    if plan.target and plan.target.name:
        names.append(plan.target.name)
    if plan.own_predict:
        names.append("predict()")
    return " through ".join(names)


def _arguments_hash(target: object, secrets: Secrets) -> str:
    """Tells apart targets of one name that one file makes, as a loop over models does."""
    values: list[tuple[object, object]] = []
    while isinstance(target, partial):
        values += [*enumerate(target.args), *sorted(target.keywords.items())]
        target = target.func
    if inspect.ismethod(target):
        target = target.__self__
    values.append(("model", inspect.getattr_static(target, "model", None)))
    plain = [(name, value) for name, value in values if type(value) in (str, int, float, bool)]
    if not plain:
        return ""
    return short_hash(secrets.mask(ascii(plain)).encode())


def _dataset_name(plan: Plan) -> str:
    if overrides(plan.cls, "cases"):
        return "cases()"
    return source_name(plan.options.dataset)


def _dataset_file(plan: Plan, root: Path) -> str | None:
    path = source_path(plan.options.dataset, plan.dataset_folder)
    if path is None:
        return None
    return relative_name(path, root)
