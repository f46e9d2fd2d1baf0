"""A trial's conversation, steps, rankings and waterfall as the page's script gets them."""

from pytest_evals.reports import conversation
from pytest_evals.reports.retrieval import Ranking
from pytest_evals.reports.text import as_block, printable
from pytest_evals.reports.trace import ShownStep, ShownTrace
from pytest_evals.store.records import Declaration, Trial

LONGEST_TEXT = 100_000
# How many of a ranking's documents are in view at first.
_FIRST_DOCUMENTS = 10


def trace_data(trial: Trial, declaration: Declaration) -> dict[str, object]:
    if not (trial.trace or trial.messages or trial.relevant is not None):
        return {}
    trace = ShownTrace(trial, declaration)
    shown: dict[str, object] = {}
    if trace.turns:
        shown["ended"] = conversation.ending(trial, declaration)
        shown["turns"] = [
            {
                "title": turn.title,
                "message": turn.message and as_block(turn.message, LONGEST_TEXT),
                "steps": list(map(_step, trace.events(turn))),
            }
            for turn in trace.turns
        ]
    elif trial.trace:
        shown["trace"] = [_step(trace.step(index)) for index in range(len(trial.trace))]
    if ranking := trace.retrievals.of_output:
        shown["ranking"] = _ranking(ranking)
    if missed := trace.retrievals.missed():
        shown["missed"] = {"summary": missed.summary, "ids": list(map(printable, missed.ids))}
    if trace.waterfall.rows:
        shown["waterfall"] = _waterfall(trace)
    return shown


# A large run has millions of steps, documents and rows, so these are lists and not objects.
def _step(step: ShownStep) -> list[object]:
    parts = [(key, as_block(value, LONGEST_TEXT)) for key, value in step.parts]
    shown: list[object] = [step.kind, step.name, parts, step.took]
    return [*shown, _ranking(step.ranking)] if step.ranking else shown


def _ranking(ranking: Ranking) -> dict[str, object]:
    documents = []
    for _, name, text, mark in ranking.documents:
        cells = [printable(name or ""), "" if text is None else as_block(text, LONGEST_TEXT), mark]
        documents.append(cells if cells[1] or mark else cells[:1])
    first = [document.rank for document in ranking.excerpt(_FIRST_DOCUMENTS)]
    return {"summary": ranking.summary, "documents": documents, "first": first}


def _waterfall(trace: ShownTrace) -> dict[str, object]:
    waterfall = trace.waterfall
    rows = []
    for row in waterfall.rows:
        index = row.index_in_trace
        extent = [round(fraction, 4) for fraction in waterfall.extent(row) or ()]
        rows.append([trace.place(index), row.depth, *trace.heading(index), *extent])
    return {"rows": rows, "ticks": waterfall.ticks()}
