"""The shards of one run, put back together."""

import uuid
from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from pytest_evals.analysis.compare import declaration_changes
from pytest_evals.errors import EvalsError
from pytest_evals.store.records import FORMAT, EvalResult, Gate, RegressionRule, Run, Scope

_SAME_CODE = "Run every shard on the same code and data, with the same options."
_STRICTEST_FIRST: tuple[RegressionRule, ...] = ("any", "significant")


def merge(shards: Sequence[Run]) -> Run:
    """One run with every shard's cases and the strictest of their gates, ready to conclude."""
    shards = _in_order(shards)
    first = shards[0]
    for shard in shards[1:]:
        _check_alike(first, shard)
    partial = any(shard.partial for shard in shards)
    parts = [{result.key: result for result in shard.evals} for shard in shards]
    bars = [shard.min_pass_rate for shard in shards if shard.min_pass_rate is not None]
    rules = {shard.fail_on_regression for shard in shards}
    return Run(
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
        merged_from=[shard.uuid for shard in shards],
    )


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
    if repeated := [f"{index}/{count}" for (index, _), times in given.items() if times > 1]:
        raise EvalsError(f"Shard {repeated[0]} is repeated. Give each shard once.")
    if len(given) < count:
        absent = (index for index in range(1, count + 1) if (index, count) not in given)
        named = ", ".join(f"{index}/{count}" for _, index in zip(range(10), absent, strict=False))
        raise EvalsError(f"Shard {named} is missing. A verdict needs all {count} shards.")
    return sorted(shards, key=_place)


def _check_alike(first: Run, other: Run) -> None:
    if difference := _difference(first, other):
        raise EvalsError(f"{_name(other)} and {_name(first).lower()} {difference}. {_SAME_CODE}")


def _difference(first: Run, other: Run) -> str | None:
    if first.git and other.git and first.git.commit != other.git.commit:
        return "ran on different commits"
    if first.git and other.git and (files := first.git.differing_files(other.git)):
        return f"ran on different versions of {min(files)}"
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
            return f"ran different code for {ours.label}"
    return None


def _joined(parts: Sequence[EvalResult], partial: bool) -> EvalResult:
    first = parts[0]
    cases = [case for part in parts for case in part.cases]
    selected = sum(part.selected for part in parts)
    overlap = len({case.id for case in cases}) < len(cases) or selected > first.available
    if overlap or (selected < first.available and not partial):
        raise EvalsError(f"The shards of {first.label} did not split the same cases. {_SAME_CODE}")
    own_to_a_shard: dict[str, Any] = {"comparison": None, "new": False, "spare": [], "unreached": 0}
    return replace(first, cases=cases, selected=selected, metrics={}, **own_to_a_shard)
