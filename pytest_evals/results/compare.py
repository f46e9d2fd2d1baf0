"""Two runs of an eval, paired case by case."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias

import msgspec

from pytest_evals.errors import EvalsError
from pytest_evals.results.metrics import count_passes
from pytest_evals.results.records import (
    CaseResult,
    Comparison,
    Declaration,
    EvalResult,
    Run,
    ScoreChange,
)
from pytest_evals.results.statistics import SIGNIFICANCE, PValues, mcnemar, sign_flip
from pytest_evals.results.summary import counted_cases

# A suite is too small if it would probably miss a fall in pass rate of this much.
NOTABLE_DROP = 0.1
_Z_ONE_SIDED = 1.645
# Fewer cases than this, all breaking, still give a one-sided p above 0.05.
_FEWEST_FLIPS = 5

NOTHING_IN_COMMON = (
    "no case is in common with the baseline: every id, input or reference differs. "
    "Check case_id_field and the dataset, or make a new baseline"
)

# One case, before and after.
_Pair: TypeAlias = tuple[CaseResult, CaseResult]


def compare_runs(run: Run, baseline: Run) -> None:
    """Give each of the run's evals its comparison, or mark it as new."""
    run.baseline = baseline.uuid
    for result in run.evals:
        before = counterpart(baseline, result, run.evals)
        if before is None or before.skipped == before.available:
            # A narrowed or broken-off baseline may lack an eval that is not new at all.
            is_whole = not baseline.partial and not baseline.problems
            result.comparison, result.new = None, is_whole
        else:
            result.comparison, result.new = compare(before, result, baseline.uuid), False


def compare_variants(run: Run) -> None:
    """Compare each variant with the first of its class."""
    firsts: dict[tuple[str, str], EvalResult] = {}
    for result in run.evals:
        result.variant_comparison = None
        if result.variant is None or result.total == result.skipped:
            continue
        first = firsts.setdefault((result.file, result.name), result)
        if first is not result:
            result.variant_comparison = compare(first, result, str(first.variant))


def counterpart(
    baseline: Run, result: EvalResult, siblings: Sequence[EvalResult] = ()
) -> EvalResult | None:
    """The baseline's run of the same eval.

    One from another file counts as moved if it alone has that label, is not itself among
    `siblings` (the evals of `result`'s run), and shares a case (if `result` has any yet).
    """
    namesakes = [other for other in baseline.evals if other.label == result.label]
    for other in namesakes:
        if other.file == result.file:
            return other
    still_there = {sibling.key for sibling in siblings}
    moved = [other for other in namesakes if other.key not in still_there]
    if len(moved) != 1:
        return None
    known = {(case.id, case.digest) for case in moved[0].cases}
    shares_a_case = any((case.id, case.digest) in known for case in result.cases)
    return moved[0] if shares_a_case or not result.cases else None


def check_comparable(baseline: Run, planned: Sequence[tuple[EvalResult, Sequence[str]]]) -> None:
    """Refuse a baseline that has one of the planned evals, but none of its case ids."""
    by_key = {result.key: result for result in baseline.evals}
    for result, case_ids in planned:
        before = by_key.get(result.key)
        # A shard or a narrowed run may hold nothing but cases added since.
        if before is None or not case_ids or len(case_ids) < result.available:
            continue
        if {case.id for case in before.cases}.isdisjoint(case_ids):
            theirs = f"has ids like {before.cases[0].id!r}" if before.cases else "has no results"
            raise EvalsError(
                f"{result.label} has no case in common with the baseline, which {theirs}; this "
                f"run has ids like {case_ids[0]!r}. Check case_id_field and the dataset, or make "
                "a new baseline."
            )


def shares_nothing(result: EvalResult) -> bool:
    """Whether the whole eval ran, and yet no case could be paired with the baseline's."""
    comparison = result.comparison
    whole = result.total >= result.available and result.total > result.skipped
    return comparison is not None and not comparison.paired and whole


def compare(before: EvalResult, after: EvalResult, against: str) -> Comparison:
    """Pair the cases by id. A skipped case has no result to pair, so it counts as absent."""
    earlier = {case.id: case for case in counted_cases(before)}
    pairs: list[_Pair] = []
    added, edited = [], []
    for case in counted_cases(after):
        old = earlier.pop(case.id, None)
        if old is None:
            added.append(case.id)
        elif old.digest != case.digest:
            edited.append(case.id)
        else:
            pairs.append((old, case))

    broke = [new.id for old, new in pairs if old.status == "passed" != new.status]
    fixed = [new.id for old, new in pairs if old.status != "passed" == new.status]
    passed_before = [old.status for old, _ in pairs].count("passed")
    repeated = max(before.declaration.repeats, after.declaration.repeats) > 1
    if repeated:
        p_values, noise = _test_repeats(pairs)
    else:
        p_values, noise = mcnemar(len(broke), len(fixed)), math.sqrt(len(broke) + len(fixed))
    return Comparison(
        broke=broke,
        fixed=fixed,
        p_value=p_values.two_sided,
        p_worse=p_values.worse,
        test="sign-flip" if repeated else "mcnemar",
        paired=len(pairs),
        against=against,
        before=passed_before / max(1, len(pairs)),
        after=(passed_before - len(broke) + len(fixed)) / max(1, len(pairs)),
        added=added,
        removed=_removed(earlier, after),
        edited=edited,
        score_changes=_score_changes(pairs),
        declaration_changes=declaration_changes(before.declaration, after.declaration),
        too_small=_too_small(len(pairs), p_values, noise),
        baseline_gaps=max(0, before.available - before.total),
    )


def _removed(unpaired: dict[str, CaseResult], after: EvalResult) -> list[str]:
    if after.total >= after.available:
        return list(unpaired)
    # What a narrowed or unfinished run did not reach may well still be in the dataset.
    return [case.id for case in after.cases if case.id in unpaired]


def _test_repeats(pairs: Sequence[_Pair]) -> tuple[PValues, float]:
    """The test on each case's share of passing trials, and the spread of their summed change."""
    changes = [_change_in_passes(old, new) for old, new in pairs]
    unit = math.lcm(*{trials for _, trials in changes})
    differences = [change * unit // trials for change, trials in changes]
    return sign_flip(differences), math.hypot(*differences) / unit


def _change_in_passes(old: CaseResult, new: CaseResult) -> tuple[int, int]:
    # Means of unequal numbers of trials differ lopsidedly by chance, which the test would take
    # for a change. So both sides give the same number.
    earlier, later = old.all_trials, new.all_trials
    trials = min(len(earlier), len(later))
    return count_passes(later[:trials]) - count_passes(earlier[:trials]), trials


def _too_small(paired: int, p_values: PValues, noise: float) -> bool:
    if min(p_values) < SIGNIFICANCE:
        return False
    return paired * NOTABLE_DROP < max(_FEWEST_FLIPS, _Z_ONE_SIDED * noise)


def _score_changes(pairs: Sequence[_Pair]) -> dict[str, ScoreChange]:
    before: dict[str, list[float]] = defaultdict(list)
    after: dict[str, list[float]] = defaultdict(list)
    for old, new in pairs:
        earlier = old.scores
        for name, value in new.scores.items():
            if name in earlier:
                before[name].append(earlier[name])
                after[name].append(value)
    return {
        name: ScoreChange(
            math.fsum(before[name]) / len(values), math.fsum(values) / len(values), len(values)
        )
        for name, values in after.items()
    }


def declaration_changes(before: Declaration, after: Declaration) -> dict[str, tuple[Any, Any]]:
    """Each option that differs, with its value before and after."""
    old, new = msgspec.structs.asdict(before), msgspec.structs.asdict(after)
    return {
        option: (msgspec.to_builtins(old[option]), msgspec.to_builtins(value))
        for option, value in new.items()
        if value != old[option]
    }
