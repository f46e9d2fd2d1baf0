"""Single cases for the terminal: briefly, in full, or beside the baseline's."""

from collections.abc import Iterable, Iterator

from pytest_evals.reports import cases, details
from pytest_evals.reports.selection import Shown
from pytest_evals.reports.text import as_block, one_line
from pytest_evals.store.node_ids import case_node_id
from pytest_evals.store.records import CaseResult, Declaration, Step, Trial

_CODES = {"bold": "1", "dim": "2", "red": "1;31", "green": "1;32", "yellow": "1;33"}
_STYLE_OF = {"passed": "green", "fixed": "green", "failed": "red", "errored": "red", "broke": "red"}
# With the label before it, a brief value fits in 100 columns.
_BRIEF = 86
_BRIEF_LINES = 6
_FULL = 20_000

# A label and its text.
Field = tuple[str, str]


class Paint:
    """Gives text a terminal's colours, or leaves it plain."""

    def __init__(self, color: bool) -> None:
        self.color = color

    def __call__(self, text: str, style: str) -> str:
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self.color else text

    def status(self, word: str) -> str:
        return self(word.upper(), _STYLE_OF.get(word, "yellow"))


def case_block(shown: Shown, paint: Paint, *, full: bool) -> str:
    """A heading with the case's node id, and under it each field that has something to say."""
    result, case, before = shown
    fields_of = _full_fields if full else _brief_fields
    fields = fields_of(case, result.declaration)
    if before:
        fields = _beside(before, case, fields, full)
    node_id = one_line(case_node_id(result, case.id), 500)
    lines = [f"{paint.status(shown.word)} {paint(node_id, 'bold')}"]
    for label, text in fields:
        if not text and label not in ("input", "output", "expected", "before", "after"):
            continue
        # Behind the bar, no line of a model's can pass for ours or for a CI runner's command.
        for line in text.split("\n"):
            margin = paint(f"  {label:<8} |", "dim")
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
            yield "before", as_block(old, _FULL) if full else one_line(old, _BRIEF)
    yield "moved", details.moved_scores(before, after)


def _brief_fields(case: CaseResult, declaration: Declaration) -> Iterator[Field]:
    yield "why", cases.headline(case, declaration)
    for label, value in cases.texts(case, declaration).items():
        yield label, one_line(value, _BRIEF)
    scores = [cases.scores_line(case, declaration), *cases.reason_lines(case, _BRIEF)]
    yield "scores", "\n".join(filter(None, scores))
    printed = (case.captured or "").splitlines()[-_BRIEF_LINES:]
    yield "printed", "\n".join(one_line(line, _BRIEF) for line in printed)


def _full_fields(case: CaseResult, declaration: Declaration) -> Iterator[Field]:
    yield "why", cases.headline(case, declaration)
    for label, value in cases.texts(case, declaration).items():
        yield label, as_block(value, _FULL)
    if case.trials:
        yield "means", cases.scores_line(case, declaration)
    else:
        yield from _outcome_fields(case, declaration)
    for trial in case.trials or ():
        why = cases.headline(trial, declaration)
        yield f"trial {trial.trial}", f"{trial.status}: {why}" if why else trial.status
        if cases.has_output(trial):
            yield " output", as_block(trial.output, _FULL)
        yield from ((f" {label}", text) for label, text in _outcome_fields(trial, declaration))
    yield "printed", as_block(case.captured or "", _FULL)
    yield "took", "; ".join(details.remarks(case))


def _outcome_fields(trial: Trial, declaration: Declaration) -> Iterator[Field]:
    yield "scores", cases.scores_line(trial, declaration)
    for name, reason in trial.reasons.items():
        yield "reason", as_block(f"{name}: {reason}", _FULL)
    for name, reply in (trial.judge_replies or {}).items():
        unreadable = " (unreadable)" if name in trial.unreadable else ""
        yield "judge", as_block(f"{name}{unreadable}: {reply}", _FULL)
    yield "error", as_block((trial.error or "").rstrip(), _FULL)
    yield "trace", "\n".join(_step_text(step, place) for place, step in enumerate(trial.trace, 1))


def _step_text(step: Step, place: int) -> str:
    kind, name, parts = details.shown_step(step, _FULL)
    heading = f"{place}. {kind} {name}".rstrip()
    lines = [text if key == "content" else f"{key}: {text}" for key, text in parts]
    return "\n".join([heading, *lines]).replace("\n", "\n   ")
