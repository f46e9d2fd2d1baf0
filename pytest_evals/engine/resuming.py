"""Which run `--eval-resume` continues, and what has changed since that run."""

from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import islice

from pytest_evals.analysis.changes import changed_inputs, listed
from pytest_evals.engine.settings import RunSettings
from pytest_evals.engine.variables import is_dotenv
from pytest_evals.errors import EvalsError
from pytest_evals.store.git import tracked_changes
from pytest_evals.store.journal import is_in_progress
from pytest_evals.store.records import NO_FILE, NO_TIME, EvalResult, Inputs, Run
from pytest_evals.store.runs import Store

_START_AFRESH = "Run without --eval-resume to start afresh."
DECIDE_AN_OUTPUT = ("target", "environment", "user", "opentelemetry")
_DECIDE_A_SCORE = (
    *("scorers", "input_field", "expected_field", "case_id_field"),
    *("threshold", "required", "repeats", "min_passes"),
)
_OLDER_RUNS_NAMED = 3


def refusal(earlier: Run, why: str) -> EvalsError:
    return EvalsError(f"Cannot resume run {earlier.uuid[:8]}: {why}")


def refusal_of_changes(earlier: Run, changes: list[str]) -> EvalsError:
    why = (
        f"this has changed since: {listed(changes)}. {_START_AFRESH} Or keep its outputs with "
        "--eval-force-resume (force_resume=True), and the run cannot be a baseline."
    )
    if any(change.startswith("$") for change in changes):
        why += (
            " If a variable has no bearing on the results, pass -o eval_ignore_env=NAME "
            '(ignore_env=["NAME"]).'
        )
    return refusal(earlier, why)


def check_reusable(earlier: Run, action: str) -> None:
    cannot = f"Cannot {action} run {earlier.uuid[:8]}"
    if earlier.started == NO_TIME:
        raise EvalsError(f"{cannot}: a baseline file keeps too little. Name the run itself.")
    if earlier.has_module_clash:
        raise EvalsError(
            f"{cannot}: two of its modules shared a name, so its results may come from the wrong "
            "code. Make a new run."
        )


def evals_of(run: Run) -> dict[str, EvalResult]:
    """Every eval that the run can pass on to a resume, by key."""
    return {result.key: result for result in (*run.unselected, *run.evals)}


def run_to_resume(store: Store, settings: RunSettings, keys: Set[str]) -> tuple[Run, set[str]]:
    """The run that was named, or else the latest of these evals and this shard.

    With it come the keys of the other evals that have been run since.
    """
    run_since: set[str] = set()
    if settings.resume_from:
        path = store.find(settings.resume_from)
    else:
        for entry in store.newest_first():
            if entry.is_damaged:
                why = f"{entry.summary.problems[0]} Name another run with --eval-resume-from."
                raise refusal(entry.summary, why)
            if entry.summary.shard != settings.shard:
                continue
            if keys & evals_of(entry.summary).keys():
                path = entry.path
                break
            run_since.update(evals_of(entry.summary))
        else:
            raise EvalsError(
                f"Nothing to resume: {store.directory} has no run of these evals. {_START_AFRESH}"
            )
    earlier = store.load(path)
    if is_in_progress(path):
        raise refusal(earlier, "it is still in progress in another process.")
    check_reusable(earlier, "resume")
    if not keys & evals_of(earlier).keys():
        raise refusal(earlier, "it has none of the selected evals.")
    if earlier.shard != settings.shard:
        raise refusal(earlier, "it ran with another --eval-shard. Give the same one, or none.")
    return earlier, run_since


def has_work_left(earlier: Run, selected: Mapping[str, Sequence[str]], *, rescoring: bool) -> bool:
    """Whether resuming could add anything. Under `rescoring`, no target may be called."""
    if earlier.status == "incomplete":
        return True
    for key, result in evals_of(earlier).items():
        ids = set(selected.get(key, ()))
        cases = [case for case in result.cases if case.id in ids]
        # A narrowed resume is complete in itself, and leaves the other cases to the next one.
        if earlier.resumed_from and len(cases) < len(ids):
            return True
        if rescoring:
            trials = (trial for case in cases for trial in case.all_trials)
            if any(trial.errored_in == "scorer" and not trial.unscorable for trial in trials):
                return True
        elif any(case.status == "errored" for case in cases):
            return True
    return False


def nothing_to_resume(store: Store, earlier: Run, keys: Set[str]) -> EvalsError:
    message = (
        f"Nothing to resume: run {earlier.uuid[:8]} is complete, and none of the selected cases "
        f"has an error that could be tried again. {_START_AFRESH}"
    )
    others = list(islice(_other_unfinished_runs(store, earlier, keys), _OLDER_RUNS_NAMED))
    if others:
        message += f" Or name an unfinished run with --eval-resume-from: {', '.join(others)}."
    return EvalsError(message)


def _other_unfinished_runs(store: Store, earlier: Run, keys: Set[str]) -> Iterable[str]:
    continued: set[str | None] = {earlier.uuid}
    for entry in store.newest_first():
        run = entry.summary
        continued.add(run.resumed_from)
        own = [result for key, result in evals_of(run).items() if key in keys]
        if not own or run.uuid in continued or run.shard != earlier.shard:
            continue
        if entry.in_progress or run.has_module_clash:
            continue
        is_narrowed_resume = run.resumed_from and (run.partial or run.unselected)
        if run.status == "incomplete" or is_narrowed_resume or any(one.errored for one in own):
            yield run.uuid[:8]


def changes_since(
    earlier: Run, run: Run, today: Inputs, settings: RunSettings, *, calls_target: bool
) -> list[str]:
    """Each thing that differs from the earlier run, or that cannot be shown to be the same."""
    if earlier.inputs is None:
        return ["possibly anything (the run has no record of what it read)"]
    changes = list(_changed_options(earlier, run, calls_target=calls_target))
    has_source = NO_FILE in earlier.inputs.files and NO_FILE in today.files
    # Python puts angle brackets around a name that is not a file's, as in "<stdin>".
    if not has_source and any(result.file.endswith(">") for result in run.evals):
        changes.append("possibly the eval's code (it is in no file, so it cannot be compared)")
    tracked: set[str] | None = set()
    if earlier.git:
        tracked = tracked_changes(earlier.git, settings.root)
    if tracked is None:
        changes.append("possibly any tracked file (git cannot compare with the run's commit)")
        tracked = set()
    # A file that only this run read may belong to another eval, but a new `.env` affects them all.
    seen = {name for name, state in (run.inputs or today).files.items() if state}
    changes += sorted(filter(is_dotenv, seen - earlier.inputs.files.keys()))
    # A dataset may be edited, as its rows are compared one by one.
    compared = Inputs(today.files | dict.fromkeys(earlier.dataset_files | run.dataset_files))
    return changes + changed_inputs(earlier.inputs, compared, tracked, settings.ignore_env)


def _changed_options(earlier: Run, run: Run, *, calls_target: bool) -> Iterable[str]:
    options = DECIDE_AN_OUTPUT + _DECIDE_A_SCORE if calls_target else _DECIDE_A_SCORE
    earlier_evals = evals_of(earlier)
    for result in run.evals:
        old = earlier_evals.get(result.key, result)
        for option in options:
            before, now = getattr(old.declaration, option), getattr(result.declaration, option)
            if before != now:
                yield f"{result.label}'s {option} (from {before!r} to {now!r})"
        if calls_target and old.code_digest != result.code_digest:
            yield f"the arguments or the model of {result.label}'s target"
