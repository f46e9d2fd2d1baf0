"""Which stored results `--eval-resume` builds on."""

from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cache
from typing import NamedTuple

from pytest_evals.errors import EvalsError, StoreError
from pytest_evals.store.records import CaseResult, EvalResult, Run
from pytest_evals.store.runs import Entry, Store

_DECIDE_A_SCORE = (
    *("scorers", "input_field", "expected_field", "case_id_field"),
    *("threshold", "required", "repeats", "min_passes"),
)
_START_AFRESH = "Run without --eval-resume to start afresh."


class Resumption(NamedTuple):
    # The runs that are taken over, starting with the one that is finished.
    uuids: list[str]
    # By eval; later records override earlier ones.
    stored: dict[str, list[CaseResult]]
    # Set if that run was a rescore: the run with its outputs, as no target is to be called.
    outputs: Run | None = None


class _Unfinished(NamedTuple):
    entry: Entry
    # For an eval that has been resumed since, the latest run to carry on its results.
    heirs: dict[str, Entry]


def resumption(
    store: Store, run: Run, selected: dict[str, list[str]], rescored: Run | None
) -> Resumption:
    """These evals' latest run with work left, and for what it did not select, earlier such runs.

    With `rescored`, only a rescore of that run will do.
    """
    wanted = {key: set(ids) for key, ids in selected.items() if ids}
    found = Resumption([], defaultdict(list))
    load = cache(store.load)  # Several evals may have the same heir.
    for entry, heirs in _unfinished(store, run, wanted):
        is_latest = not found.uuids
        if rescored and entry.summary.rescored_from != rescored.uuid:
            continue
        if entry.in_progress or (entry.summary.rescored_from and not is_latest):
            if is_latest:
                raise _refusal(entry.summary, "it is still in progress in another process.")
            continue
        earlier = store.load(entry.path)
        outputs = rescored or _outputs_to_keep_to(store, earlier, run)
        if outputs and not _has_scoring_left(earlier):
            continue
        if change := _change_since(earlier, run, calls_target=outputs is None):
            if is_latest:
                raise _refusal(earlier, f"{change}. {_START_AFRESH}")
            break
        found.uuids.append(earlier.uuid)
        for result in (result for result in earlier.evals if result.key in wanted):
            source = load(heirs[result.key].path) if result.key in heirs else earlier
            found.stored[result.key][:0] = results = _results(source, result.key)
            # A run that was cut off does not say which cases it selected, only how many.
            is_cut_off = earlier.status == "incomplete"
            had_all = not earlier.partial or (
                is_cut_off and result.selected >= len(wanted[result.key])
            )
            wanted[result.key].difference_update(case.id for case in results)
            if had_all or not wanted[result.key]:
                del wanted[result.key]
        if outputs:
            return found._replace(outputs=outputs)
        if earlier.rescored_from:
            found.uuids.append(earlier.rescored_from)
        if not wanted:
            break
    if not found.uuids:
        raise EvalsError(
            f"Nothing to resume: {store.directory} has no run of these evals that is incomplete or "
            f"has errored cases that could be tried again. {_START_AFRESH}"
        )
    return found


def _unfinished(store: Store, run: Run, wanted: Container[str]) -> Iterator[_Unfinished]:
    """Newest first, each judged by what is still wanted when its turn comes."""
    heirs: defaultdict[str | None, dict[str, Entry]] = defaultdict(dict)
    for entry in store.newest_first():
        summary = entry.summary
        own_heirs = heirs[summary.uuid]
        for uuid in (summary.resumed_from, *summary.also_resumed):
            for result in summary.evals:
                heirs[uuid].setdefault(result.key, own_heirs.get(result.key, entry))
        own = [one for one in summary.evals if one.key in wanted and one.key not in own_heirs]
        is_unfinished = summary.status == "incomplete" or any(map(_has_cases_left, own))
        if own and is_unfinished and summary.shard == run.shard:
            yield _Unfinished(entry, own_heirs)


def _has_cases_left(result: EvalResult) -> bool:
    return bool(result.errored or result.unreached)


def _results(run: Run, key: str) -> list[CaseResult]:
    result = next(result for result in run.evals if result.key == key)
    return result.spare + [case for case in result.cases if case.was_run]


def _outputs_to_keep_to(store: Store, earlier: Run, run: Run) -> Run | None:
    """A rescore's outputs may be mixed with new ones only if they came from today's code."""
    if not earlier.rescored_from:
        return None
    try:
        source = store.load(earlier.rescored_from)
    except StoreError:
        if earlier.status == "complete" and not earlier.partial:
            return earlier
        why = "the run that it rescored is not in the store. Name it too, with --eval-rescore."
        raise _refusal(earlier, why) from None
    is_whole = earlier.status == "complete" and not source.rescored_from
    return None if is_whole and not _change_since(source, run, calls_target=True) else source


def _has_scoring_left(run: Run) -> bool:
    trials = (trial for result in run.evals for case in result.cases for trial in case.all_trials)
    return (
        run.status == "incomplete"
        or any(result.unreached for result in run.evals)
        or any(trial.errored_in == "scorer" and not trial.altered for trial in trials)
    )


def _refusal(earlier: Run, why: str) -> EvalsError:
    return EvalsError(f"Cannot resume run {earlier.uuid[:8]}: {why}")


def _change_since(earlier: Run, run: Run, *, calls_target: bool) -> str | None:
    before, now = earlier.git, run.git
    if (before and before.commit) != (now and now.commit):
        return "the code has changed since (it ran at another git commit)"
    if before and now:
        datasets = {result.dataset_file for result in (*earlier.evals, *run.evals)}
        if differing := before.differing_files(now) - datasets:
            return f"the code has changed since ({', '.join(sorted(differing)[:5])})"
    by_key = {result.key: result for result in earlier.evals}
    for result in run.evals:
        old = by_key.get(result.key, result)
        for option in ("target", *_DECIDE_A_SCORE) if calls_target else _DECIDE_A_SCORE:
            was, is_now = getattr(old.declaration, option), getattr(result.declaration, option)
            if was != is_now:
                return f"{result.label}'s {option} has changed since, from {was!r} to {is_now!r}"
        if old.code_digest != result.code_digest:
            return f"the code of {result.label}'s target or scorers has changed since"
    return None
