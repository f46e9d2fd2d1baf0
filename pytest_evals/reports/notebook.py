"""A run as a fragment of HTML, which takes its looks from the notebook around it."""

from collections.abc import Iterable
from html import escape

from pytest_evals.reports import cases, figures, tables, wording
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
        compared = [each for result in variants for each in wording.comparisons(result)]
        parts.append(_list(wording.notes(variants)))
        parts += (f"<p>{escape(title)}</p>{_list(lines)}" for title, lines in compared)
    if chosen := first_failures(run, None, _MOST_FAILURES):
        headers = ["eval", "case", "status", "why", "input", "output", "expected"]
        note = f"{len(chosen)} of the {figures.counted(failure_count(run), 'case')} not passed"
        parts.append(_table(Table(headers, list(map(_failure_row, chosen)), len(headers), note)))
    # These classes keep MathJax from typesetting whatever lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _failure_row(shown: Shown) -> list[str]:
    result, case, _ = shown
    texts = dict(cases.texts(case, result.declaration))
    values = [result.label, case.id, case.status, cases.headline(case, result.declaration)]
    values += [texts.get(label, "") for label in ("input", "output", "expected")]
    return [one_line(value) for value in values]


def _list(lines: list[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>" if lines else ""


def _table(table: Table) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        sides = ("left" if n < table.labels else "right" for n in range(len(table.headers)))
        drawn = (
            f'<{tag} style="text-align: {side}">{escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(drawn)}</tr>"

    caption = f"<caption>{escape(table.note)}</caption>" if table.note else ""
    body = "".join(row("td", cells) for cells in table.rows)
    return f"<table>{caption}<thead>{row('th', table.headers)}</thead><tbody>{body}</tbody></table>"
