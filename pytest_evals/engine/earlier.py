"""What a run takes from earlier ones: results to resume, outputs to rescore, and durations."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pytest_evals.analysis.compare import counterparts
from pytest_evals.engine.inputs import InputWatcher
from pytest_evals.engine.resuming import (
    DECIDE_AN_OUTPUT,
    changes_since,
    check_reusable,
    evals_of,
    has_work_left,
    nothing_to_resume,
    refusal,
    refusal_of_changes,
    run_to_resume,
)
from pytest_evals.engine.reuse import without_scores
from pytest_evals.engine.settings import RunSettings
from pytest_evals.errors import EvalsError, StoreError
from pytest_evals.store.records import CaseResult, Inputs, Run
from pytest_evals.store.runs import Store

_RUNS_SEARCHED_FOR_DURATIONS = 50


class EarlierResults:
    """Finds what a new run can reuse, and raises EvalsError where reusing it would be wrong.

    Make it before the run's journal begins, as it completes the run's header: `inputs`, the uuids
    of the runs that it builds on, and on a resume every result of the resumed run. Results of the
    selected evals go into their `unfinished`, and other evals into `Run.unselected`. So the new
    run holds all that the old one did, and no resume needs to look at more than one run.

    Attributes:
        outputs: The records of the rescored run, by the key of the eval that is to score them.
    """

    def __init__(
        self,
        store: Store,
        settings: RunSettings,
        run: Run,
        selected: Mapping[str, Sequence[str]],
        watcher: InputWatcher,
    ) -> None:
        self._store = store
        self._settings = settings
        self._run = run
        self._watcher = watcher
        self.outputs: dict[str, list[CaseResult]] = {}
        run.inputs = run.inputs or Inputs({})
        rescored = None
        if settings.rescore:
            rescored = store.load(settings.rescore)
        if settings.resume:
            self._resume(selected, rescored)
        elif rescored:
            self._take_outputs(rescored)

    def _resume(self, selected: Mapping[str, Sequence[str]], rescored: Run | None) -> None:
        keys = {key for key, ids in selected.items() if ids} or set(selected)
        earlier, run_since = run_to_resume(self._store, self._settings, keys)
        if rescored and earlier.rescored_from != rescored.uuid:
            raise refusal(earlier, f"it is not a rescore of run {rescored.uuid[:8]}.")
        if earlier.rescored_from and not rescored:
            rescored = self._outputs_to_keep_to(earlier, earlier.rescored_from)
        if not has_work_left(earlier, selected, rescoring=rescored is not None):
            raise nothing_to_resume(self._store, earlier, keys)
        changes = self._changes_since(earlier, calls_target=rescored is None)
        if changes and not self._settings.force_resume:
            raise refusal_of_changes(earlier, changes)
        self._run.resumed_from = earlier.uuid
        self._note_changes([*earlier.resumed_despite, *changes])
        self._run.add_inputs(self._watcher.current(earlier))
        self._take_results(earlier, run_since, is_forced=bool(changes))
        if rescored:
            self._take_outputs(rescored)

    def _outputs_to_keep_to(self, rescore: Run, source_uuid: str) -> Run | None:
        """The run whose outputs a resumed rescore goes on scoring.

        None if the target may be called: the rescore is complete, and today's code is the code
        that gave its outputs.
        """
        try:
            source = self._store.load(source_uuid)
        except StoreError:
            if rescore.status == "complete" and not rescore.partial:
                return rescore
            why = "the run that it rescored is not in the store. Name it too, with --eval-rescore."
            raise refusal(rescore, why) from None
        if rescore.status != "complete" or source.rescored_from:
            return source
        if self._changes_since(source, calls_target=True):
            return source
        self._run.add_inputs(self._watcher.current(source))
        return None

    def _changes_since(self, earlier: Run, *, calls_target: bool) -> list[str]:
        today = self._watcher.current(earlier)
        return changes_since(earlier, self._run, today, self._settings, calls_target=calls_target)

    def _note_changes(self, changes: list[str]) -> None:
        self._run.resumed_despite = list(dict.fromkeys([*self._run.resumed_despite, *changes]))

    def _take_results(self, earlier: Run, run_since: set[str], *, is_forced: bool) -> None:
        evals = {result.key: result for result in self._run.evals}
        for key, old in evals_of(earlier).items():
            if key in evals:
                new = evals[key]
            elif key in run_since:
                continue  # Kept here, its old results would hide those of its own latest run.
            else:
                new = replace(old, cases=[], comparison=None, variant_comparison=None)
                self._run.unselected.append(new)
            new.unfinished = [record for record in (*old.unfinished, *old.cases) if record.was_run]
            if is_forced:
                new.unfinished = list(map(_unscored, new.unfinished))

    def _take_outputs(self, source: Run) -> None:
        check_reusable(source, "rescore")
        cannot = f"Cannot rescore run {source.uuid[:8]}"
        self._run.rescored_from = source.uuid
        self._note_changes(source.resumed_despite)
        sources = counterparts(source, self._run.evals)
        for result in self._run.evals:
            old = sources.get(result.key)
            if old is None:
                if not result.selected:
                    continue
                names = ", ".join(other.label for other in source.evals) or "none"
                raise EvalsError(
                    f"{cannot}: it has no eval {result.label} (it has: {names}). "
                    "Name another run, or select only its evals."
                )
            repeats = old.declaration.repeats
            if repeats != result.declaration.repeats:
                raise EvalsError(
                    f"{cannot}: it has {repeats} trial(s) of each case of {result.label}, "
                    f"not {result.declaration.repeats}. Add --eval-repeats {repeats}."
                )
            self.outputs[result.key] = old.unfinished + old.cases
            for option in DECIDE_AN_OUTPUT:
                setattr(result.declaration, option, getattr(old.declaration, option))

    @cached_property
    def durations(self) -> dict[str, dict[str, float]]:
        """By eval and case, the seconds taken in a recent finished run of about as many cases."""
        wanted = {result.key: result.selected for result in self._run.evals}
        found: dict[str, dict[str, float]] = {}
        recent = self._store.newest_first(finished_only=True)
        for entry in islice(recent, _RUNS_SEARCHED_FOR_DURATIONS):
            timed = None
            for index, result in enumerate(entry.summary.evals):
                if (
                    result.key in wanted
                    and 2 * (result.passed + result.failed) >= wanted[result.key]
                ):
                    timed = timed or _read_durations(entry.path)
                    found[result.key] = timed.get(index, {})
                    del wanted[result.key]
            if not wanted:
                break
        return found


def _unscored(record: CaseResult) -> CaseResult:
    """The record as it was before scoring. A trial that gave no output is left to be run again."""
    record = without_scores(record)
    record.trials = record.trials and list(map(without_scores, record.trials))
    for trial in (record, *(record.trials or ())):
        has_output = trial.latency is not None and trial.errored_in in (None, "scorer")
        trial.status, trial.note = "errored", None
        trial.errored_in = "scorer" if has_output else "target"
    return record


class _TimedCase(msgspec.Struct, gc=False):
    id: str
    duration: float


class _TimedEval(msgspec.Struct):
    cases: list[_TimedCase]


class _TimedRun(msgspec.Struct):
    """The part of an artifact that holds durations. Decoding skips the rest, which is faster."""

    evals: list[_TimedEval]


def _read_durations(artifact: Path) -> dict[int, dict[str, float]]:
    """By each eval's place in the run, and then by case id."""
    try:
        evals = msgspec.json.decode(artifact.read_bytes(), type=_TimedRun).evals
    except (OSError, ValueError, msgspec.DecodeError):
        return {}  # Durations only set the order of cases, so a damaged file is no reason to stop.
    return dict(enumerate({case.id: case.duration for case in one.cases} for one in evals))
