"""Finding the evals of a baseline that a later run should have had, and lacks."""

from collections.abc import Sequence

from pytest_evals.store.records import EvalResult, MissingEval, Run, Scope


def missing_evals(run: Run, baseline: Run, found: Sequence[EvalResult]) -> list[MissingEval]:
    """`found` holds the baseline's evals that one of the run's was paired with.

    An eval is not missing if the run never looked where it lives, or found it and left it out.
    """
    scope = run.scope or _assumed_scope(run)
    present = {*scope.collected, *(result.key for result in (*run.evals, *found))}
    # An eval that moved to another file is known by its cases, which a deselected one lacks.
    unplaced = set(scope.collected) - {result.key for result in (*run.evals, *baseline.evals)}
    maybe_moved = {key.partition("::")[2] for key in unplaced}
    classes_found = {result.node_id for result in found if result.node_id}
    return [
        MissingEval(
            key=old.key,
            title=baseline.title(old),
            skipped=_is_under_any(old.file, scope.skipped),
            optional=old.declaration.optional,
        )
        for old in baseline.evals
        if old.total > old.skipped
        and old.key not in present
        and old.label not in maybe_moved
        and (old.node_id in classes_found or _was_sought(old, scope))
    ]


def _assumed_scope(run: Run) -> Scope:
    """A baseline file records no scope. Unless a run was narrowed, it answers for every eval."""
    return Scope(paths=[] if run.partial else ["."], collected=[])


def _was_sought(result: EvalResult, scope: Scope) -> bool:
    is_on_a_path = _is_under_any(result.node_id or result.file, scope.paths)
    return is_on_a_path and not _is_under_any(result.file, scope.ignored)


def _is_under_any(place: str, paths: Sequence[str]) -> bool:
    """Whether a file or a node id is one of these folders, files or nodes, or lies in one."""
    return any(
        path in (".", place) or place.startswith((f"{path}/", f"{path}::")) for path in paths
    )
