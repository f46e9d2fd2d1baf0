"""Two runs of an eval, paired case by case."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

import msgspec

from pytest_evals.analysis.metrics import count_passes
from pytest_evals.analysis.missing import missing_evals
from pytest_evals.analysis.statistics import SIGNIFICANCE, mcnemar, sign_flip
from pytest_evals.analysis.summary import counted_cases
from pytest_evals.analysis.usable import refuse_forced, why_no_baseline
from pytest_evals.errors import EvalsError
from pytest_evals.store.records import (
    CaseResult,
    Comparison,
    Declaration,
    EvalResult,
    PooledTest,
    Run,
    ScoreChange,
)

# A suite is too small if it would probably miss a fall in pass rate of this much.
NOTABLE_DROP = 0.1

NOTHING_IN_COMMON = (
    "no case is in common with the baseline: every id, input or reference differs. "
    "Check case_id_field and the dataset, or make a new baseline"
)

# One case, before and after.
_Pair: TypeAlias = tuple[CaseResult, CaseResult]


class _Pairing:
    """The cases of two runs of an eval, matched by id. A skipped case counts as absent.

    Attributes:
        pairs: The cases with the same id, input and reference on both sides. Only these are tested.
        edited: The cases with the same id, but another input or reference.
        added: The cases that only `after` has.
        removed: The cases that only `before` has, as far as `after` looked for them.
    """

    def __init__(self, before: EvalResult, after: EvalResult) -> None:
        self.before = before
        self.after = after
        self.pairs: list[_Pair] = []
        self.edited: list[_Pair] = []
        self.added: list[CaseResult] = []
        unpaired = {case.id: case for case in counted_cases(before)}
        for case in counted_cases(after):
            old = unpaired.pop(case.id, None)
            if old is None:
                self.added.append(case)
            elif case.is_edit_of(old):
                self.edited.append((old, case))
            else:
                self.pairs.append((old, case))
        if after.ran_whole:
            self.removed = list(unpaired.values())
        else:
            # What a narrowed or unfinished run did not reach may well still be in the dataset.
            self.removed = [unpaired[case.id] for case in after.cases if case.id in unpaired]


def compare_runs(run: Run, baseline: Run) -> None:
    """Give each of the run's evals its comparison, or mark it as new. Note those that it lacks."""
    refuse_forced(baseline)
    run.baseline = baseline.uuid
    # A narrowed or broken-off baseline may lack an eval that is not new at all.
    baseline_is_whole = not baseline.partial and not baseline.problems
    earlier = counterparts(baseline, run.evals)
    pairings: list[_Pairing] = []
    for result in run.evals:
        before = earlier.get(result.key)
        result.comparison, result.new = None, False
        if before is None or before.skipped == before.available:
            result.new = baseline_is_whole
        else:
            pairings.append(_Pairing(before, result))
    run.missing = missing_evals(run, baseline, [pairing.before for pairing in pairings])

    can_test = not (run.chosen_by_outcome or baseline.chosen_by_outcome)
    tested = [pairing for pairing in pairings if pairing.pairs]
    tests = len(tested)
    run.pooled = None
    if can_test and tests > 1:
        run.pooled = _pooled_test(tested)
        tests += 1
    # Holm's correction asks this much of the smallest p-value.
    level = SIGNIFICANCE / max(1, tests)
    for pairing in pairings:
        comparison = _compare(pairing, baseline.uuid, level, can_test=can_test)
        comparison.baseline_fault = why_no_baseline(pairing.before)
        pairing.after.comparison = comparison


def compare_variants(run: Run) -> None:
    """Compare each variant with the first of its class."""
    firsts: dict[tuple[str, str], EvalResult] = {}
    can_test = not run.chosen_by_outcome
    for result in run.evals:
        result.variant_comparison = None
        if result.variant is None or result.total == result.skipped:
            continue
        first = firsts.setdefault((result.file, result.name), result)
        if first is not result:
            pairing, against = _Pairing(first, result), str(first.variant)
            result.variant_comparison = _compare(pairing, against, SIGNIFICANCE, can_test=can_test)


def counterparts(baseline: Run | None, results: Sequence[EvalResult]) -> dict[str, EvalResult]:
    """The baseline's run of each eval that it has, by the key that the eval has in `results`.

    An eval from another file counts as moved if it is gone from `results`, no other that is gone
    has its label, and it shares a case (if the result has any yet).
    """
    if baseline is None:
        return {}
    keys = {result.key for result in results}
    found = {old.key: old for old in baseline.evals if old.key in keys}
    gone = defaultdict(list)
    for old in baseline.evals:
        if old.key not in keys:
            gone[old.label].append(old)
    for result in results:
        namesakes = gone[result.label]
        if result.key in found or len(namesakes) != 1:
            continue
        known = {(case.id, case.digest) for case in namesakes[0].cases}
        if not result.cases or any((case.id, case.digest) in known for case in result.cases):
            found[result.key] = namesakes[0]
    return found


def only_in_baseline(run: Run, baseline: Run) -> list[EvalResult]:
    kept = {old.key for old in counterparts(baseline, run.evals).values()}
    return [old for old in baseline.evals if old.key not in kept]


def check_comparable(baseline: Run, planned: Sequence[tuple[EvalResult, Sequence[str]]]) -> None:
    """Refuse a baseline that was resumed by force, or that has an eval but none of its cases."""
    refuse_forced(baseline)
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
    whole = result.ran_whole and result.total > result.skipped
    return comparison is not None and not comparison.paired and whole


def _compare(pairing: _Pairing, against: str, level: float, *, can_test: bool) -> Comparison:
    """`level` is the p-value that this comparison must get below to count as significant."""
    before, after, pairs = pairing.before, pairing.after, pairing.pairs
    broke = _broke(pairs)
    fixed = [new.id for old, new in pairs if old.status != "passed" and new.status == "passed"]
    paired_passed = count_passes([old for old, _ in pairs])
    edited_passed = count_passes([old for old, _ in pairing.edited])
    removed_passed = count_passes(pairing.removed)
    repeated = max(before.declaration.repeats, after.declaration.repeats) > 1
    comparison = Comparison(
        broke=broke,
        fixed=fixed,
        p_value=None,
        p_worse=None,
        test="sign-flip" if repeated else "mcnemar",
        paired=len(pairs),
        against=against,
        before=paired_passed / max(1, len(pairs)),
        after=(paired_passed - len(broke) + len(fixed)) / max(1, len(pairs)),
        added=[case.id for case in pairing.added],
        removed=[case.id for case in pairing.removed],
        edited=[new.id for _, new in pairing.edited],
        edited_broke=_broke(pairing.edited),
        passed_before=paired_passed + edited_passed + removed_passed,
        removed_passed=removed_passed,
        score_changes=_score_changes(pairs),
        declaration_changes=declaration_changes(before.declaration, after.declaration),
        baseline_gaps=max(0, before.available - before.total),
    )
    if not can_test:
        return comparison
    # The noise is the standard deviation of the net change, in cases, if nothing really changed.
    if repeated:
        differences, unit = _differences(pairs)
        p_values = sign_flip(differences)
        noise = math.hypot(*differences) / unit
    else:
        p_values = mcnemar(len(broke), len(fixed))
        noise = math.sqrt(len(broke) + len(fixed))
    comparison.p_value, comparison.p_worse = p_values
    comparison.too_small = min(p_values) >= level and _would_miss_drop(len(pairs), noise, level)
    return comparison


def _broke(pairs: Sequence[_Pair]) -> list[str]:
    return [new.id for old, new in pairs if old.status == "passed" and new.status != "passed"]


def _pooled_test(pairings: Sequence[_Pairing]) -> PooledTest:
    """One test of all the evals, which finds a drop that is spread too thin for any one of them.

    Evals may score the same outputs, and then one unlucky output flips a case in each. Summed
    by input, those flips count as the one piece of evidence that they are.
    """
    moved = [
        (old, new)
        for pairing in pairings
        for old, new in pairing.pairs
        if old.status != new.status or old.trials or new.trials
    ]
    differences, _ = _differences(moved)
    by_input: dict[str, int] = defaultdict(int)
    for (_, new), difference in zip(moved, differences, strict=True):
        # A baseline file keeps only a hash of each case's input and reference.
        given = new.digest if new.input is None else new.input
        by_input[json.dumps(given, sort_keys=True)] += difference
    return PooledTest(
        worse=sum(change < 0 for change in by_input.values()),
        better=sum(change > 0 for change in by_input.values()),
        p_worse=sign_flip(by_input.values()).worse,
    )


def _differences(pairs: Sequence[_Pair]) -> tuple[list[int], int]:
    """Each case's change in its share of passing trials, and the number that stands for 100%."""
    changes = [_change_in_passes(old, new) for old, new in pairs]
    unit = math.lcm(*{trials for _, trials in changes})
    return [change * unit // trials for change, trials in changes], unit


def _change_in_passes(old: CaseResult, new: CaseResult) -> tuple[int, int]:
    """How many more trials pass now, and out of how many."""
    # Means of unequal numbers of trials differ lopsidedly by chance, which the test would take
    # for a change. So both sides give the same number.
    earlier, later = old.all_trials, new.all_trials
    trials = min(len(earlier), len(later))
    return count_passes(later[:trials]) - count_passes(earlier[:trials]), trials


def _would_miss_drop(paired: int, noise: float, level: float) -> bool:
    """Whether a notable drop would probably not be significant, among flips of this spread."""
    broken = paired * NOTABLE_DROP
    # With no other flips, each case that breaks halves the p-value.
    if 0.5 ** math.floor(broken) >= level:
        return True
    return noise > 0 and math.erfc(broken / noise / math.sqrt(2)) / 2 >= level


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


def declaration_changes(
    before: Declaration, after: Declaration
) -> dict[str, tuple[object, object]]:
    """Each option that differs, with its value before and after."""
    old, new = msgspec.structs.asdict(before), msgspec.structs.asdict(after)
    return {
        option: (msgspec.to_builtins(old[option]), msgspec.to_builtins(value))
        for option, value in new.items()
        if value != old[option]
    }
