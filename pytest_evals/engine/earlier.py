"""Finding what earlier runs left: results to rescore, and durations."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import msgspec

from pytest_evals.analysis.compare import counterpart
from pytest_evals.errors import EvalsError, StoreError
from pytest_evals.store.records import NO_TIME, EvalResult, Run
from pytest_evals.store.runs import Store

_RUNS_SEARCHED_FOR_DURATIONS = 50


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
