"""Runs, diffs and lists of runs as text for a terminal."""

import os
import textwrap
from collections.abc import Iterable, Iterator
from typing import Protocol

from pytest_evals.reports import figures, tables, wording
from pytest_evals.reports.selection import Shown, failure_count, first_failures, flips
from pytest_evals.reports.tables import Table, Variants
from pytest_evals.reports.terminal_cases import Paint, case_block
from pytest_evals.reports.text import one_line, printable
from pytest_evals.store.records import CaseResult, EvalResult, Run

_WIDTH = 100
_FIRST_FAILURES = 5
_FIRST_FLIPS = 10


class Listed(Protocol):
    """What `render_list` needs of a stored run."""

    @property
    def summary(self) -> Run: ...
    @property
    def in_progress(self) -> bool: ...


def render_run(
    run: Run,
    *,
    path: str | os.PathLike[str] | None = None,
    baseline: Run | None = None,
    show_failures: bool = False,
    color: bool = False,
) -> str:
    """Failures, each eval's tables, and last, where the eye lands, the verdict."""
    paint = Paint(color)
    blocks = _failure_blocks(run, baseline, paint, show_failures)
    for variants in tables.by_eval(run):
        blocks += _eval_blocks(run, variants, paint, show_failures)
    ending = [*wording.missing_evals(run, baseline), *_verdict_lines(run, paint)]
    if path is not None:
        ending.append(f"Run {wording.run_label(run)} is stored in {printable(os.fspath(path))}")
    return "\n\n".join([*blocks, "\n".join(ending)])


def render_diff(run: Run, baseline: Run, *, show_all: bool = False, color: bool = False) -> str:
    """What changed from the baseline: the cases that broke, those fixed, then the figures."""
    paint = Paint(color)
    blocks = [f"From {_origin(baseline)}\n  to {_origin(run)}"]
    most = None if show_all else _FIRST_FLIPS
    for kind in ("broke", "fixed"):
        of_kind = [
            each for result in run.evals for each in flips(run, baseline, result, kind, most)
        ]
        blocks += [case_block(shown, paint, full=show_all) for shown in of_kind]
        total = sum(len(getattr(r.comparison, kind)) for r in run.evals if r.comparison)
        if total > len(of_kind):
            blocks.append(f"... and {total - len(of_kind):,} more {kind}; --all shows them.")
    for result in run.evals:
        lines = wording.eval_notes(result)
        if result.comparison:
            lines = wording.comparison_lines(result.comparison, every_id=show_all) + lines
        blocks.append(_titled(paint(one_line(run.title(result)), "bold"), lines))
    ending = [*wording.missing_evals(run, baseline), *wording.caveats(run)]
    return "\n\n".join(filter(None, [*blocks, "\n".join(ending)]))


def render_case(run: Run, result: EvalResult, case: CaseResult, *, color: bool = False) -> str:
    """Everything stored about one case."""
    heading = f"Case {one_line(case.id)} of {one_line(run.title(result))}, {_origin(run)}"
    return f"{heading}\n\n{case_block(Shown(result, case), Paint(color), full=True)}"


def render_list(entries: Iterable[Listed]) -> str:
    rows = [_list_row(entry) for entry in entries]
    if not rows:
        return "No stored runs."
    headers = ["run", "started (UTC)", "name", "evals", "verdict", "passed", "pass rate"]
    return _drawn(Table(headers, rows, labels=5))


def _list_row(entry: Listed) -> list[str]:
    run = entry.summary
    passed = sum(result.passed for result in run.evals)
    judged = sum(result.total - result.skipped for result in run.evals)
    state = wording.verdict(run) if run.status == "complete" else "incomplete"
    if run.shard:
        state += f", shard {run.shard[0]}/{run.shard[1]}"
    if run.partial:
        state += ", partial"
    bars = [wording.pass_rate_bar(run, result) or 0 for result in run.evals]
    return [
        wording.short_id(run.uuid),
        wording.started(run),
        one_line(run.name or "", 24),
        one_line(", ".join(dict.fromkeys(result.name for result in run.evals)), 30),
        "running" if entry.in_progress else state,
        f"{passed:,} of {judged:,}",
        figures.percent(passed / judged, bars) if judged else "-",
    ]


def _origin(run: Run) -> str:
    facts = dict(wording.run_facts(run))
    return ", ".join(f"{key} {facts[key]}" for key in ("run", "started", "commit") if key in facts)


def _failure_blocks(run: Run, baseline: Run | None, paint: Paint, full: bool) -> list[str]:
    chosen = first_failures(run, baseline, None if full else _FIRST_FAILURES)
    blocks = [case_block(shown, paint, full=full) for shown in chosen]
    if more := failure_count(run) - len(chosen):
        blocks.append(f"... and {more:,} more; --show-failures shows them all, in full.")
    return blocks


def _eval_blocks(run: Run, variants: Variants, paint: Paint, full: bool) -> Iterator[str]:
    first = variants[0]
    heading = f"{paint(one_line(first.name), 'bold')}  {paint(one_line(first.file), 'dim')}"
    about = wording.description(first)
    yield f"{heading}\n{one_line(about, _WIDTH)}" if about else heading
    counts = tables.counts_table(run, variants)
    for table in (counts, *tables.eval_tables(variants, widest=_WIDTH)):
        yield textwrap.indent(_drawn(table), "  ")
    if notes := wording.notes(variants):
        yield "\n".join(f"  {paint(note, 'yellow')}" for note in notes)
    for result in variants:
        for title, lines in wording.comparisons(result, every_id=full):
            yield textwrap.indent(_titled(f"{title}:", lines), "  ")


def _verdict_lines(run: Run, paint: Paint) -> list[str]:
    caveats = [paint(caveat, "yellow") for caveat in wording.caveats(run)]
    reasons = [f"- {reason}" for reason in wording.verdict_reasons(run)]
    return [*caveats, _titled(f"Gate {paint.status(wording.verdict(run))}", reasons)]


def _titled(title: str, lines: list[str]) -> str:
    return "\n".join([title, *(f"  {line}" for line in lines)])


def _drawn(table: Table) -> str:
    from tabulate import tabulate

    sides = ["left" if n < table.labels else "right" for n in range(len(table.headers))]
    drawn = tabulate(table.rows, table.headers, disable_numparse=True, colalign=sides)
    return f"{drawn}\n{table.note}" if table.note else drawn
