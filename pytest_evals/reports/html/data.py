"""The cases as the page's script gets them: already worded, so that it only has to lay them out."""

import shlex
from collections.abc import Iterator, Mapping

from pytest_evals.analysis.threshold import reaches
from pytest_evals.reports import cases, details
from pytest_evals.reports.conversation import turn_count
from pytest_evals.reports.html.traces import LONGEST_TEXT, trace_data
from pytest_evals.reports.rows import changes
from pytest_evals.reports.selection import cases_by_id
from pytest_evals.reports.text import as_block, printable
from pytest_evals.store.node_ids import case_node_id
from pytest_evals.store.records import CaseResult, Declaration, EvalResult, Run, Trial

# Browsers limit the length of one string, so the cases are embedded this many at a time.
_CHUNK = 500


def case_chunks(run: Run, earlier: Mapping[str, EvalResult]) -> Iterator[dict[str, object]]:
    """`earlier` holds the baseline's run of each eval, by key."""
    titles = run.titles()
    for result in run.evals:
        before = cases_by_id(earlier.get(result.key))
        changed = list(zip(result.cases, changes(result), strict=True))
        for start in range(0, len(changed), _CHUNK):
            chunk = changed[start : start + _CHUNK]
            shown = [_case(result, case, before.get(case.id), change) for case, change in chunk]
            yield {"eval": printable(titles[result.key]), "cases": shown}


def _case(
    result: EvalResult, case: CaseResult, before: CaseResult | None, change: str | None
) -> dict[str, object]:
    declaration = result.declaration
    shown = _trial(case, declaration)
    shown["id"] = printable(case.id)
    shown["input"] = as_block(case.input, LONGEST_TEXT)
    shown["duration"] = case.duration
    if "expected" in cases.texts(case, declaration):
        shown["expected"] = as_block(case.expected, LONGEST_TEXT)
    if result.node_id:
        shown["command"] = printable(f"pytest --evals {shlex.quote(case_node_id(result, case.id))}")
    if case.captured:
        shown["captured"] = as_block(case.captured, LONGEST_TEXT)
    if case.groups:
        shown["groups"] = [printable(f"{field}: {value}") for field, value in case.groups.items()]
    if case.trials:
        shown["trials"] = [
            _trial(trial, declaration) | trace_data(trial, declaration) for trial in case.trials
        ]
    else:
        shown |= trace_data(case, declaration)
    if (turns := turn_count(case, declaration)) is not None:
        shown |= {"turnCount": turns, "atLimit": case.ended == "max_turns"}
    if change:
        shown["change"] = change
    if before and change != "edited":
        moved = details.moved_scores(before, case)
        # A committed baseline keeps only the ends of a long output.
        cut = "cut" in before.altered
        if change or moved or (before.output != case.output and not cut):
            output = as_block(details.earlier_output(before), LONGEST_TEXT)
            shown["before"] = {"status": before.status, "output": output, "moved": moved}
    return shown


def _trial(trial: Trial, declaration: Declaration) -> dict[str, object]:
    shown: dict[str, object] = {
        "status": trial.status,
        "why": cases.headline(trial, declaration),
        "scores": [_score(trial, name, declaration.threshold_of(name)) for name in trial.scores],
        "remarks": details.remarks(trial),
    }
    if cases.has_output(trial):
        shown["output"] = as_block(trial.output, LONGEST_TEXT)
    if trial.error:
        shown["error"] = as_block(trial.error.rstrip(), LONGEST_TEXT)
    return shown


def _score(trial: Trial, name: str, threshold: float | None) -> dict[str, object]:
    value = trial.scores[name]
    text = cases.score_text(value, threshold)
    shown: dict[str, object] = {"name": printable(name), "value": value, "text": text}
    if threshold is None:
        shown["onlyReported"] = True
    elif not reaches(value, threshold):
        shown["low"] = True
    if name in trial.reasons:
        shown["reason"] = as_block(trial.reasons[name], LONGEST_TEXT)
    if trial.judge_replies and name in trial.judge_replies:
        shown["reply"] = as_block(trial.judge_replies[name], LONGEST_TEXT)
    if name in trial.unreadable:
        shown["unreadable"] = True
    return shown
