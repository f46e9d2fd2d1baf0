"""Finding the evals of a baseline that a later run should have had, and lacks."""

import re
from collections.abc import Sequence

from pytest_evals.store.records import EvalResult, MissingEval, Run, Scope


def missing_evals(run: Run, baseline: Run, found: Sequence[EvalResult]) -> list[MissingEval]:
    """`found` holds the baseline's evals that one of the run's was paired with.

    An eval is not missing if the run never looked where it lives, or found it and left it out.
    """
    # A baseline file records no scope. Unless a run was narrowed, it answers for every eval.
    scope = run.scope or Scope(paths=[] if run.partial else ["."], collected=[])
    present = {*scope.collected, *(result.key for result in (*run.evals, *found))}
    # An eval that moved to another file is known by its cases, which a deselected one lacks.
    unplaced = set(scope.collected) - {result.key for result in (*run.evals, *baseline.evals)}
    maybe_moved = {key.partition("::")[2] for key in unplaced}
    classes_found = {result.node_id for result in found if result.node_id}
    paths, ignored, skipped = set(scope.paths), set(scope.ignored), set(scope.skipped)
    titles = baseline.titles()
    missing = []
    for old in baseline.evals:
        if old.total == old.skipped or old.key in present or old.label in maybe_moved:
            continue
        was_sought = _is_under(old.node_id or old.file, paths) and not _is_under(old.file, ignored)
        if was_sought or old.node_id in classes_found:
            gone = MissingEval(
                key=old.key, title=titles[old.key], optional=old.declaration.optional
            )
            gone.skipped = _is_under(old.file, skipped)
            missing.append(gone)
    return missing


def _is_under(place: str, paths: set[str]) -> bool:
    """Whether a file or a node id is one of these folders, files or nodes, or lies in one."""
    parents = [place[: separator.start()] for separator in re.finditer("/|::", place)]
    return not paths.isdisjoint([".", *parents, place])
