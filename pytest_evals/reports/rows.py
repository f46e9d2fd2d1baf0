"""A run as columns with a row for each case, for CSV and pandas."""

from collections.abc import Sequence
from typing import Any

from pytest_evals.analysis.metrics import count_passes
from pytest_evals.reports.conversation import turn_count
from pytest_evals.reports.details import recorded_metrics
from pytest_evals.reports.retrieval import Retrievals
from pytest_evals.reports.selection import changed_ids
from pytest_evals.reports.tables import group_fields, scorer_names
from pytest_evals.store.records import CaseResult, EvalResult, Run

# Columns that hold any JSON value, just as it was stored.
VALUE_COLUMNS = ("input", "expected", "output")


def columns(run: Run) -> dict[str, list[Any]]:
    """The cells of each column, by its name. None stands for what is absent or unknown."""
    cases = [case for result in run.evals for case in result.cases]
    owners = [result for result in run.evals for _ in result.cases]
    table: dict[str, list[Any]] = {
        "file": [result.file for result in owners],
        "eval": [result.name for result in owners],
        "variant": [result.variant for result in owners],
        "id": [case.id for case in cases],
        "status": [case.status for case in cases],
    }
    if any(result.comparison for result in run.evals):
        table["change"] = [kind for result in run.evals for kind in changes(result)]
    for name in VALUE_COLUMNS:
        table[name] = [getattr(case, name) for case in cases]
    for name in scorer_names(run.evals):
        table[f"score.{name}"] = [case.scores.get(name) for case in cases]
    for name in dict.fromkeys(name for case in cases for name in case.reasons):
        table[f"reason.{name}"] = [case.reasons.get(name) for case in cases]
    for field in group_fields(run.evals):
        table[f"group.{field}"] = [(case.groups or {}).get(field) for case in cases]
    if any(result.declaration.repeats > 1 for result in run.evals):
        table["trials"] = [len(case.all_trials) for case in cases]
        table["passes"] = [count_passes(case.all_trials) for case in cases]
    for name in ("error", "note", "duration", "latency"):
        table[name] = [getattr(case, name) for case in cases]
    for name in ("input_tokens", "output_tokens"):
        table[name] = [getattr(case.usage, name, None) for case in cases]
    for name in ("input_tokens", "output_tokens"):
        table[f"judge_{name}"] = [getattr(case.judge_usage, name, None) for case in cases]
    table["cost_usd"] = [case.cost_usd for case in cases]
    return table | optional_columns(list(zip(owners, cases, strict=True)))


def optional_columns(rows: Sequence[tuple[EvalResult, CaseResult]]) -> dict[str, list[Any]]:
    """The columns for conversations, retrieval and recorded metrics that any of these cases has."""
    cases = [case for _, case in rows]
    table: dict[str, list[Any]] = {
        "turns": [turn_count(case, result.declaration) for result, case in rows],
        "ended": [case.ended for case in cases],
    }
    for name in ("input_tokens", "output_tokens"):
        table[f"user_{name}"] = [getattr(case.user_usage, name, None) for case in cases]
    table["retrieved"] = [
        Retrievals(case).ids() if case.trace or case.relevant is not None else None
        for case in cases
    ]
    recorded = list(map(recorded_metrics, cases))
    for name in dict.fromkeys(name for metrics in recorded for name in metrics):
        table[f"metric.{name}"] = [metrics.get(name) for metrics in recorded]
    return {name: cells for name, cells in table.items() if cells.count(None) < len(cells)}


def changes(result: EvalResult) -> list[str | None]:
    """For each case, whether it "broke" or was "fixed", "added" or "edited" since the baseline."""
    kinds = ("broke", "fixed", "added", "edited")
    by_id = {case_id: kind for kind in kinds for case_id in changed_ids(result, kind)}
    return [by_id.get(case.id) for case in result.cases]
