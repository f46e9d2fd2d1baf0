"""The shards of one run, put back together."""

import uuid
from collections import Counter
from collections.abc import Sequence
from itertools import combinations, islice
from pathlib import Path

from msgspec.structs import replace

from pytest_evals.analysis.changes import changed_inputs, listed
from pytest_evals.analysis.compare import declaration_changes
from pytest_evals.errors import EvalsError
from pytest_evals.store.git import changes_between
from pytest_evals.store.records import FORMAT, EvalResult, Gate, Inputs, RegressionRule, Run, Scope

_SAME_CODE = "Run every shard on the same code and data, with the same options."
_STRICTEST_FIRST: tuple[RegressionRule, ...] = ("any", "significant")


def merge(shards: Sequence[Run], root: Path, ignore_env: Sequence[str]) -> Run:
    """One run with every shard's cases and the strictest of their gates, ready to conclude."""
    shards = _in_order(shards)
    first = shards[0]
    # Every pair, since two shards may have read a file that the first did not.
    for one, other in combinations(shards, 2):
        if difference := _difference(one, other, root, ignore_env):
            raise EvalsError(f"{_name(other)} and {_name(one).lower()} {difference}. {_SAME_CODE}")
    partial = any(shard.partial for shard in shards)
    parts = [{result.key: result for result in shard.evals} for shard in shards]
    bars = [shard.min_pass_rate for shard in shards if shard.min_pass_rate is not None]
    rules = {shard.fail_on_regression for shard in shards}
    changes = (change for shard in shards for change in shard.resumed_despite)
    run = Run(
        format=FORMAT,
        uuid=str(uuid.uuid4()),
        status="incomplete",
        started=min(shard.started for shard in shards),
        gate=Gate(False, ["The shards are not judged yet."]),
        evals=[_joined([part[key] for part in parts], partial) for key in parts[0]],
        duration=max(shard.duration for shard in shards),
        name=first.name,
        tags=list(dict.fromkeys(tag for shard in shards for tag in shard.tags)),
        notes=first.notes,
        git=first.git,
        partial=partial,
        chosen_by_outcome=any(shard.chosen_by_outcome for shard in shards),
        scope=_joined_scope([shard.scope for shard in shards if shard.scope]),
        min_pass_rate=max(bars, default=None),
        fail_on_regression=next((rule for rule in _STRICTEST_FIRST if rule in rules), None),
        problems=[f"{_name(shard)}: {problem}" for shard in shards for problem in shard.problems],
        has_module_clash=any(shard.has_module_clash for shard in shards),
        resumed_despite=list(dict.fromkeys(changes)),
        merged_from=[shard.uuid for shard in shards],
    )
    for shard in shards:
        if shard.inputs:
            run.add_inputs(shard.inputs)
    return run


def _joined_scope(scopes: Sequence[Scope]) -> Scope | None:
    """An eval is sought if any shard looked for it."""
    if not scopes:
        return None
    ignored_by_all = set.intersection(*(set(scope.ignored) for scope in scopes))
    paths = {path for scope in scopes for path in scope.paths}
    return replace(scopes[0], paths=sorted(paths), ignored=sorted(ignored_by_all))


def _place(run: Run) -> tuple[int, int]:
    if run.shard is None:
        raise EvalsError(
            f"Run {run.uuid[:8]} is not a shard. Only runs made with --eval-shard can be merged."
        )
    return run.shard


def _name(shard: Run) -> str:
    return "Shard {}/{}".format(*_place(shard))


def _in_order(shards: Sequence[Run]) -> list[Run]:
    given = Counter(map(_place, shards))
    counts = sorted({count for _, count in given})
    if len(counts) > 1:
        raise EvalsError(
            f"These shards come from different splits, in {counts[0]} and in {counts[1]}. "
            "Merge the shards of one run."
        )
    count = counts[0]
    for (index, _), times in given.items():
        if times > 1:
            raise EvalsError(f"Shard {index}/{count} is repeated. Give each shard once.")
    if len(given) < count:
        absent = (index for index in range(1, count + 1) if (index, count) not in given)
        named = ", ".join(f"{index}/{count}" for index in islice(absent, 10))
        raise EvalsError(f"Shard {named} is missing. A verdict needs all {count} shards.")
    return sorted(shards, key=_place)


def _difference(first: Run, other: Run, root: Path, ignore_env: Sequence[str]) -> str | None:
    """How two shards differ, as the rest of a sentence. None if they may be merged."""
    # A rescore records what its scorers read, and not what the target read for its outputs.
    if first.rescored_from != other.rescored_from:
        return "are not rescores of one run (merge the shards first, and rescore the result)"
    tracked: set[str] | None = set()
    if first.git and other.git:
        tracked = changes_between(first.git, other.git, root)
    if tracked is None:
        return "ran on different commits, which git cannot compare here (fetch both)"
    # No row is in two shards, so a dataset is compared as a whole, like any other file.
    nothing = Inputs({})
    if changes := changed_inputs(
        first.inputs or nothing, other.inputs or nothing, tracked, ignore_env
    ):
        if changes[0].startswith("$"):
            return (
                f"ran with different values of {listed(changes)} (list a variable in the ini "
                "option eval_ignore_env if it has no bearing on the results)"
            )
        return f"ran on different versions of {listed(changes)}"
    theirs = {result.key: result for result in other.evals}
    if unshared := theirs.keys() ^ {result.key for result in first.evals}:
        return f"ran different evals: only one has {min(unshared)}"
    for ours in first.evals:
        twin = theirs[ours.key]
        if changed := declaration_changes(ours.declaration, twin.declaration):
            return f"differ in the {', '.join(changed)} of {ours.label}"
        if ours.available != twin.available:
            return f"found {twin.available:,} and {ours.available:,} cases for {ours.label}"
        if ours.code_digest != twin.code_digest:
            return f"ran different code, or a target with other arguments, for {ours.label}"
    return None


def _joined(parts: Sequence[EvalResult], partial: bool) -> EvalResult:
    first = parts[0]
    cases = [case for part in parts for case in part.cases]
    selected = sum(part.selected for part in parts)
    overlap = len({case.id for case in cases}) < len(cases) or selected > first.available
    if overlap or (selected < first.available and not partial):
        raise EvalsError(f"The shards of {first.label} did not split the same cases. {_SAME_CODE}")
    return replace(
        first,
        cases=cases,
        selected=selected,
        # These spoke of the first shard alone.
        metrics={},
        comparison=None,
        new=False,
        unfinished=[],
    )
