"""A run as columns with a row for each case, for CSV and pandas."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from pytest_evals.analysis.metrics import count_passes
from pytest_evals.reports.tables import group_fields, scorer_names
from pytest_evals.store.records import CaseResult, EvalResult, Run, Usage

# Columns that hold any JSON value, just as it was stored.
VALUE_COLUMNS = ("input", "expected", "output")


def columns(run: Run) -> dict[str, list[Any]]:
    """None stands for what is absent or unknown."""
    cases = [case for result in run.evals for case in result.cases]

    def column(read: Callable[[CaseResult], Any]) -> list[Any]:
        return list(map(read, cases))

    def keyed(attribute: str, key: str) -> list[Any]:
        return [(getattr(case, attribute) or {}).get(key) for case in cases]

    table = {
        name: [getattr(result, field) for result in run.evals for _ in result.cases]
        for name, field in (("file", "file"), ("eval", "name"), ("variant", "variant"))
    }
    table |= {name: column(attrgetter(name)) for name in ("id", "status")}
    if any(result.comparison for result in run.evals):
        table["change"] = [kind for result in run.evals for kind in _change_column(result)]
    table |= {name: column(attrgetter(name)) for name in VALUE_COLUMNS}
    scorers = scorer_names(run.evals)
    table |= {f"score.{name}": keyed("scores", name) for name in scorers}
    reasoned = dict.fromkeys(name for case in cases for name in case.reasons)
    table |= {f"reason.{name}": keyed("reasons", name) for name in reasoned}
    table |= {f"group.{field}": keyed("groups", field) for field in group_fields(run.evals)}
    if any(result.declaration.repeats > 1 for result in run.evals):
        table["trials"] = column(lambda case: len(case.all_trials))
        table["passes"] = column(lambda case: count_passes(case.all_trials))
    table |= {name: column(attrgetter(name)) for name in ("error", "note", "duration", "latency")}
    for prefix in ("", "judge_"):
        usages = column(attrgetter(f"{prefix}usage"))
        for side in Usage.__struct_fields__:
            table[prefix + side] = [getattr(usage, side, None) for usage in usages]
    table["cost_usd"] = column(attrgetter("cost_usd"))
    return table


def changes(result: EvalResult) -> dict[str, str]:
    """By case id, whether it "broke" or was "fixed", "added" or "edited" since the baseline."""
    kinds = ("broke", "fixed", "added", "edited") if result.comparison else ()
    return {case_id: kind for kind in kinds for case_id in getattr(result.comparison, kind)}


def _change_column(result: EvalResult) -> list[str | None]:
    changed = changes(result)
    return [changed.get(case.id) for case in result.cases]
