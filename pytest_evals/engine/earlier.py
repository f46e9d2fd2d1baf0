"""What a run takes from earlier ones: results to resume, outputs to rescore, and durations."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from pytest_evals.analysis.changes import listed
from pytest_evals.analysis.compare import counterparts
from pytest_evals.engine.inputs import InputWatcher
from pytest_evals.engine.resuming import (
    START_AFRESH,
    changes_since,
    evals_of,
    has_work_left,
    nothing_to_resume,
    refusal,
    run_to_resume,
)
from pytest_evals.engine.settings import RunSettings
from pytest_evals.errors import EvalsError, StoreError
from pytest_evals.store.records import NO_TIME, CaseResult, EvalResult, Inputs, Run, Trial
from pytest_evals.store.runs import Store

_RUNS_SEARCHED_FOR_DURATIONS = 50
_CLASH = "two of its modules shared a name, so its results may come from the wrong code."

_TrialT = TypeVar("_TrialT", bound=Trial)


class EarlierResults:
    """Finds what a new run can reuse, and raises EvalsError where reusing it would be wrong.

    Make it before the run's journal begins, as it completes the run's header: `inputs`, the uuids
    of the runs that it builds on, and on a resume every result of the resumed run. Results of the
    selected evals go into their `unfinished`, and other evals into `Run.unselected`. So the new
    run holds all that the old one did, and no resume needs to look at more than one run.

    Attributes:
        is_forced: Something has changed, and the user resumes all the same. The results that are
            taken over have then lost their scores, and read as if only scoring were left.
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
        self._resumed: dict[str, list[CaseResult]] = {}
        self._outputs: dict[str, list[CaseResult]] = {}
        self.is_forced = False
        run.add_inputs(watcher.current(()))
        rescored = None
        if settings.rescore:
            rescored = store.load(settings.rescore)
        if settings.resume:
            self._resume(selected, rescored)
        elif rescored:
            self._take_outputs(rescored)

    def resumed(self, key: str) -> list[CaseResult]:
        """The eval's records from the resumed run. A later one overrides an earlier one."""
        return self._resumed.get(key, [])

    def outputs(self, key: str) -> list[CaseResult] | None:
        """The eval's records from the rescored run. Unless this is None, call no target."""
        if self._run.rescored_from is None:
            return None
        return self._outputs.get(key, [])

    def durations(self, key: str) -> dict[str, float]:
        """How long each case took in a recent finished run that had about as many cases."""
        return self._durations.get(key, {})

    def _resume(self, selected: Mapping[str, Sequence[str]], rescored: Run | None) -> None:
        keys = {key for key, ids in selected.items() if ids} or set(selected)
        earlier, run_since = run_to_resume(self._store, self._settings, keys)
        if earlier.has_module_clash:
            raise refusal(earlier, f"{_CLASH} {START_AFRESH}")
        if rescored and earlier.rescored_from != rescored.uuid:
            raise refusal(earlier, f"it is not a rescore of run {rescored.uuid[:8]}.")
        if earlier.rescored_from and not rescored:
            rescored = self._outputs_to_keep_to(earlier, earlier.rescored_from)
        if not has_work_left(earlier, selected, rescoring=rescored is not None):
            raise nothing_to_resume(self._store, earlier, keys)
        changes = self._changes_since(earlier, calls_target=rescored is None)
        if changes and not self._settings.force_resume:
            raise refusal(earlier, _advice(changes))
        self.is_forced = bool(changes)
        self._run.resumed_from = earlier.uuid
        self._note_changes([*earlier.resumed_despite, *changes])
        self._run.add_inputs(self._present_inputs(earlier))
        self._take_results(earlier, run_since)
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
        self._run.add_inputs(self._present_inputs(source))
        return None

    def _changes_since(self, earlier: Run, *, calls_target: bool) -> list[str]:
        today = self._present_inputs(earlier)
        return changes_since(earlier, self._run, today, self._settings, calls_target=calls_target)

    def _present_inputs(self, earlier: Run) -> Inputs:
        """The earlier run's files as they are now. Its results go on depending on them."""
        files = (earlier.inputs or Inputs({})).files
        today = self._watcher.current(name for name, state in files.items() if state)
        today.files.update({name: None for name, state in files.items() if not state})
        return today

    def _note_changes(self, changes: list[str]) -> None:
        self._run.resumed_despite = list(dict.fromkeys([*self._run.resumed_despite, *changes]))

    def _take_results(self, earlier: Run, run_since: set[str]) -> None:
        evals = {result.key: result for result in self._run.evals}
        for key, old in evals_of(earlier).items():
            if key in evals:
                new = evals[key]
            elif key in run_since:
                continue  # Kept here, its old results would hide those of its own latest run.
            else:
                new = replace(old, cases=[], comparison=None, variant_comparison=None)
                self._run.unselected.append(new)
            records = _latest_records(old)
            if self.is_forced:
                records = list(map(_unscored_case, records))
            self._resumed[key] = records
            new.unfinished = records.copy()
            new.mixed = old.mixed or self.is_forced

    def _take_outputs(self, source: Run) -> None:
        if source.started == NO_TIME:
            raise EvalsError(
                "A baseline file keeps too little to be rescored. Name the run itself."
            )
        cannot = f"Cannot rescore run {source.uuid[:8]}"
        if source.has_module_clash:
            raise EvalsError(f"{cannot}: {_CLASH}")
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
            self._outputs[result.key] = old.unfinished + old.cases
            result.declaration.target = old.declaration.target
            result.mixed = result.mixed or old.mixed

    @cached_property
    def _durations(self) -> dict[str, dict[str, float]]:
        """Those of all evals at once, so that no stored run is read twice."""
        wanted = {result.key: result.selected for result in self._run.evals}
        found: dict[str, dict[str, float]] = {}
        recent = self._store.newest_first(finished_only=True)
        for entry in islice(recent, _RUNS_SEARCHED_FOR_DURATIONS):
            usable = {
                result.key
                for result in entry.summary.evals
                if result.key in wanted
                and 2 * (result.passed + result.failed) >= wanted[result.key]
            }
            if not usable:
                continue
            for result, durations in zip(
                entry.summary.evals, _read_durations(entry.path), strict=False
            ):
                if result.key in usable:
                    found[result.key] = durations
                    wanted.pop(result.key, None)
            if not wanted:
                break
        return found


def _advice(changes: list[str]) -> str:
    advice = (
        f"this has changed since: {listed(changes)}. {START_AFRESH} Or keep its outputs with "
        "--eval-force-resume (force_resume=True), and the run cannot be a baseline."
    )
    if any(change.startswith("$") for change in changes):
        advice += (
            " If a variable has no bearing on the results, pass -o eval_ignore_env=NAME "
            '(ignore_env=["NAME"]).'
        )
    return advice


def _latest_records(result: EvalResult) -> list[CaseResult]:
    """The eval's paid work, oldest first, less each record that a later one replaces."""
    latest: dict[tuple[str, int | None], CaseResult] = {}
    for record in (*result.unfinished, *result.cases):
        if record.was_run:
            # A record holds either one trial or all of a case's.
            key = (record.id, None if record.trials else record.trial)
            latest.pop(key, None)
            latest[key] = record
    return list(latest.values())


def _unscored_case(case: CaseResult) -> CaseResult:
    return replace(_unscored(case), trials=case.trials and list(map(_unscored, case.trials)))


def _unscored(trial: _TrialT) -> _TrialT:
    """The trial as it was before scoring. One that gave no output is left to be run again."""
    has_output = trial.latency is not None and trial.errored_in in (None, "scorer")
    return replace(
        trial,
        status="errored",
        errored_in="scorer" if has_output else "target",
        scores={},
        reasons={},
        note=None,
        judge_replies=None,
        judge_usage=None,
        unreadable=(),
    )


class _TimedCase(msgspec.Struct, gc=False):
    id: str
    duration: float


class _TimedEval(msgspec.Struct):
    cases: list[_TimedCase]


class _TimedRun(msgspec.Struct):
    """The part of an artifact that holds durations. Decoding skips the rest, which is faster."""

    evals: list[_TimedEval]


def _read_durations(artifact: Path) -> Iterator[dict[str, float]]:
    """The durations of each eval in turn, by case id."""
    try:
        run = msgspec.json.decode(artifact.read_bytes(), type=_TimedRun)
    except (OSError, ValueError, msgspec.DecodeError):
        return  # Durations only set the order of cases, so a damaged file is no reason to stop.
    for result in run.evals:
        yield {case.id: case.duration for case in result.cases}
