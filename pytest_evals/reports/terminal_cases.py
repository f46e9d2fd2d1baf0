"""Single cases for the terminal: briefly, in full, or beside the baseline's."""

from collections.abc import Iterable, Iterator

from pytest_evals.reports import cases, details
from pytest_evals.reports.selection import Shown
from pytest_evals.reports.terminal_traces import (
    BRIEF,
    LINE,
    LONGEST_TEXT,
    Field,
    Room,
    trace_fields,
)
from pytest_evals.reports.text import as_block, one_line
from pytest_evals.store.node_ids import case_node_id
from pytest_evals.store.records import CaseResult, Declaration, Trial

_CODES = {"bold": "1", "dim": "2", "red": "1;31", "green": "1;32", "yellow": "1;33"}
_STYLE_OF = {"passed": "green", "fixed": "green", "failed": "red", "errored": "red", "broke": "red"}
_BRIEF_LINES = 6
_LABEL = 8
_MOST_DATA_LINES = 40
_LONGEST_DATA = 400


class Paint:
    """Gives text a terminal's colours, or leaves it plain."""

    def __init__(self, color: bool) -> None:
        self.color = color

    def __call__(self, text: str, style: str) -> str:
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self.color else text

    def status(self, word: str) -> str:
        return self(word.upper(), _STYLE_OF.get(word, "yellow"))


def case_block(shown: Shown, paint: Paint, room: Room = BRIEF) -> str:
    """A heading with the case's node id, and under it each field that has something to say."""
    result, case, before = shown
    full = room.line is None
    fields_of = _full_fields if full else _brief_fields
    fields = fields_of(case, result.declaration, room)
    if before:
        fields = _beside(before, case, fields, full)
    node_id = one_line(case_node_id(result, case.id), 500)
    lines = [f"{paint.status(shown.word)} {paint(node_id, 'bold')}"]
    labelled = list(fields)
    width = max(_LABEL, *(len(label) for label, _ in labelled))
    for label, text in labelled:
        if not text and label not in ("input", "output", "expected", "before", "after"):
            continue
        # Behind the bar, no line of a model's can pass for ours or for a CI runner's command.
        for line in text.split("\n"):
            margin = paint(f"  {label:<{width}} |", "dim")
            lines.append(f"{margin} {line}" if line else margin)
            label = ""
    return "\n".join(lines)


def _beside(
    before: CaseResult, after: CaseResult, fields: Iterable[Field], full: bool
) -> Iterator[Field]:
    """The fields, with the baseline's output ahead of this run's, and the scores that moved."""
    old = details.earlier_output(before)
    for label, text in fields:
        yield "after" if label == "output" else label, text
        if label == "input":
            yield (
                "before",
                _value_text(old, after.relevant is not None) if full else one_line(old, LINE),
            )
    yield "moved", details.moved_scores(before, after)


def _brief_fields(case: CaseResult, declaration: Declaration, room: Room) -> Iterator[Field]:
    yield "why", cases.headline(case, declaration)
    for label, value in cases.texts(case, declaration).items():
        yield label, one_line(value, LINE)
    scores = [cases.scores_line(case, declaration), *cases.reason_lines(case, LINE)]
    yield "scores", "\n".join(filter(None, scores))
    yield from trace_fields(case, declaration, room)
    printed = (case.captured or "").splitlines()[-_BRIEF_LINES:]
    yield "printed", "\n".join(one_line(line, LINE) for line in printed)


def _full_fields(case: CaseResult, declaration: Declaration, room: Room) -> Iterator[Field]:
    yield "why", cases.headline(case, declaration)
    is_scripted = isinstance(case.input, list) and bool(declaration.user and case.messages)
    for label, value in cases.texts(case, declaration).items():
        is_shown_below = is_scripted if label == "input" else case.relevant is not None
        yield label, _value_text(value, is_shown_below)
    if case.trials:
        yield "means", cases.scores_line(case, declaration)
    else:
        yield from _outcome_fields(case, declaration, room)
    for trial in case.trials or ():
        why = cases.headline(trial, declaration)
        yield f"trial {trial.trial}", f"{trial.status}: {why}" if why else trial.status
        if cases.has_output(trial):
            yield " output", _value_text(trial.output, trial.relevant is not None)
        for label, text in _outcome_fields(trial, declaration, room):
            yield f" {label}", text
        yield " metrics", "; ".join(details.metric_texts(trial))
    yield "printed", as_block(case.captured or "", LONGEST_TEXT)
    yield "took", "; ".join(details.remarks(case))


def _value_text(value: object, is_shown_below: bool) -> str:
    """Hundreds of ids or messages get one line, where a ranking or a conversation shows them."""
    text = as_block(value, LONGEST_TEXT)
    is_long = len(text) > LONGEST_TEXT or text.count("\n") > _MOST_DATA_LINES
    if is_shown_below and is_long and not isinstance(value, str):
        return one_line(value, _LONGEST_DATA)
    return text


def _outcome_fields(trial: Trial, declaration: Declaration, room: Room) -> Iterator[Field]:
    yield "scores", cases.scores_line(trial, declaration)
    for name, reason in trial.reasons.items():
        yield "reason", as_block(f"{name}: {reason}", LONGEST_TEXT)
    for name, reply in (trial.judge_replies or {}).items():
        unreadable = " (unreadable)" if name in trial.unreadable else ""
        yield "judge", as_block(f"{name}{unreadable}: {reply}", LONGEST_TEXT)
    yield "error", as_block((trial.error or "").rstrip(), LONGEST_TEXT)
    yield from trace_fields(trial, declaration, room)
