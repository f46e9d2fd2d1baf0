"""A run as a fragment of HTML, which takes its looks from the notebook around it."""

from collections.abc import Iterable
from html import escape

from pytest_evals.reports import cases, figures, tables, wording
from pytest_evals.reports.rows import optional_columns
from pytest_evals.reports.selection import Shown, failure_count, first_failures
from pytest_evals.reports.tables import Table
from pytest_evals.reports.text import one_line
from pytest_evals.store.records import Run

_MOST_FAILURES = 10


def render(run: Run) -> str:
    parts = [f"<p><strong>Gate {wording.verdict(run)}</strong></p>"]
    parts.append(_list(wording.verdict_reasons(run) + wording.caveats(run)))
    if run.evals:
        parts.append(_table(tables.counts_table(run, run.evals, titled=True)))
    for variants in tables.by_eval(run):
        parts += map(_table, tables.eval_tables(variants, widest=140))
        parts.append(_list(wording.setup(variants) + wording.notes(variants)))
        for title, lines in wording.comparisons(variants):
            parts.append(f"<p>{escape(title)}</p>{_list(lines)}")
    if chosen := first_failures(run, None, _MOST_FAILURES):
        total = figures.counted(failure_count(*run.evals), "case")
        note = f"{len(chosen)} of the {total} not passed"
        parts.append(_table(_failures_table(chosen, note)))
    # These classes keep MathJax from typesetting whatever lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _failures_table(chosen: list[Shown], note: str) -> Table:
    headers = ["eval", "case", "status", "why", "input", "output", "expected"]
    rows = list(map(_failure_row, chosen))
    for name, cells in optional_columns([(each.result, each.case) for each in chosen]).items():
        if not name.startswith("user_"):
            headers.append(tables.label(name))
            for row, cell in zip(rows, cells, strict=True):
                row.append(_optional_cell(name, cell))
    return Table(headers, rows, len(headers), note)


def _optional_cell(column: str, value: object) -> str:
    if isinstance(value, int | float):
        return figures.recorded(column.removeprefix("metric."), value)
    return "" if value is None else one_line(value)


def _failure_row(shown: Shown) -> list[str]:
    result, case, _ = shown
    texts = cases.texts(case, result.declaration)
    values: list[object] = [
        result.label,
        case.id,
        case.status,
        cases.headline(case, result.declaration),
    ]
    values += [texts.get(label, "") for label in ("input", "output", "expected")]
    return [one_line(value) for value in values]


def _list(lines: list[str]) -> str:
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return f"<ul>{items}</ul>" if items else ""


def _table(table: Table) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        aligned = zip(table.sides, map(escape, cells), strict=True)
        drawn = [f'<{tag} style="text-align: {side}">{cell}</{tag}>' for side, cell in aligned]
        return f"<tr>{''.join(drawn)}</tr>"

    caption = f"<caption>{escape(table.note)}</caption>" if table.note else ""
    body = "".join(row("td", cells) for cells in table.rows)
    return f"<table>{caption}<thead>{row('th', table.headers)}</thead><tbody>{body}</tbody></table>"
