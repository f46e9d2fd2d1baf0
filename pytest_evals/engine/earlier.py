"""Finding what earlier runs left: results to resume or rescore, and durations."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import msgspec

from pytest_evals.errors import EvalsError, StoreError
from pytest_evals.results.compare import counterpart
from pytest_evals.results.records import NO_TIME, EvalResult, Run
from pytest_evals.results.store import Store

_DECIDE_A_SCORE = (
    *("target", "scorers", "input_field", "expected_field", "case_id_field"),
    *("threshold", "required", "repeats", "min_passes"),
)
_RUNS_SEARCHED_FOR_DURATIONS = 50
_START_AFRESH = "Run without --eval-resume to start afresh."


def run_to_resume(store: Store, run: Run) -> Run:
    """These evals' latest run with work left, if it can be mixed with results from today's code."""
    keys = {result.key for result in run.evals if result.selected}
    # A run that was resumed lives on in the run that resumed it.
    taken_over: dict[str | None, set[str]] = {}
    for entry in store.newest_first():
        summary = entry.summary
        theirs = {result.key for result in summary.evals}
        shared = (keys & theirs) - taken_over.get(summary.uuid, set())
        taken_over.setdefault(summary.resumed_from, set()).update(theirs)
        is_comparable = shared and summary.shard == run.shard and not summary.rescored_from
        if not is_comparable or not _has_work_left(summary, shared):
            continue
        if entry.in_progress:
            raise EvalsError(
                f"Cannot resume run {summary.uuid[:8]}: it is still in progress in another process."
            )
        earlier = store.load(entry.path)
        if change := _change_since(earlier, run):
            raise EvalsError(f"Cannot resume run {earlier.uuid[:8]}: {change}. {_START_AFRESH}")
        return earlier
    raise EvalsError(
        f"Nothing to resume: {store.directory} has no run of these evals that is incomplete or "
        f"has errored cases. {_START_AFRESH}"
    )


def _has_work_left(summary: Run, keys: set[str]) -> bool:
    return summary.status == "incomplete" or any(
        result.errored or result.unreached for result in summary.evals if result.key in keys
    )


def _change_since(earlier: Run, run: Run) -> str | None:
    before, now = earlier.git, run.git
    if (before and before.commit) != (now and now.commit):
        return "the code has changed since (it ran at another git commit)"
    if before and now:
        datasets = {result.dataset_file for result in (*earlier.evals, *run.evals)}
        differing = before.differing_files(now) - datasets
        if differing:
            return f"the code has changed since ({', '.join(sorted(differing)[:5])})"
    by_key = {result.key: result for result in earlier.evals}
    for result in run.evals:
        old = by_key.get(result.key, result)
        for option in _DECIDE_A_SCORE:
            was, is_now = getattr(old.declaration, option), getattr(result.declaration, option)
            if was != is_now:
                return f"{result.label}'s {option} has changed since, from {was!r} to {is_now!r}"
        if old.code_digest != result.code_digest:
            return f"the code of {result.label}'s target or scorers has changed since"
    return None


def check_rescorable(earlier: Run, evals: Sequence[EvalResult]) -> None:
    if earlier.started == NO_TIME:
        raise EvalsError("A baseline file keeps too little to be rescored. Name the run itself.")
    for result in evals:
        source = counterpart(earlier, result, evals)
        if source and (repeats := source.declaration.repeats) != result.declaration.repeats:
            raise EvalsError(
                f"Cannot rescore run {earlier.uuid[:8]}: it has {repeats} trial(s) of each case of "
                f"{result.label}, not {result.declaration.repeats}. Add --eval-repeats {repeats}."
            )
        if result.selected and source is None:
            names = ", ".join(other.label for other in earlier.evals) or "none"
            raise EvalsError(
                f"Cannot rescore run {earlier.uuid[:8]}: it has no eval {result.label} (it has: "
                f"{names}). Name another run, or select only its evals."
            )


class _Timed(msgspec.Struct, gc=False):
    id: str
    duration: float


class _TimedEval(msgspec.Struct):
    cases: list[_Timed]


class _TimedRun(msgspec.Struct):
    evals: list[_TimedEval]


def stored_durations(store: Store, key: str, wanted: int) -> dict[str, float]:
    """Case durations from a recent finished run that had about as many cases."""
    for entry in islice(store.newest_first(finished_only=True), _RUNS_SEARCHED_FOR_DURATIONS):
        for index, result in enumerate(entry.summary.evals):
            if result.key == key and (result.passed + result.failed) * 2 >= wanted:
                # They only set the order, so a damaged file is no reason to stop.
                with suppress(OSError, StoreError, ValueError, IndexError, msgspec.DecodeError):
                    timed = msgspec.json.decode(entry.path.read_bytes(), type=_TimedRun)
                    return {case.id: case.duration for case in timed.evals[index].cases}
    return {}
