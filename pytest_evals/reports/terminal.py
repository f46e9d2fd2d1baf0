"""Runs, diffs and lists of runs as text for a terminal."""

import os
import textwrap
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from pytest_evals.analysis.compare import counterparts
from pytest_evals.analysis.gate import pass_rate_bar
from pytest_evals.reports import figures, selection, tables, wording
from pytest_evals.reports.selection import Shown
from pytest_evals.reports.tables import Table, Variants
from pytest_evals.reports.terminal_cases import Paint, case_block
from pytest_evals.reports.terminal_traces import BRIEF, LISTING, WHOLE
from pytest_evals.reports.text import one_line, printable
from pytest_evals.store.records import CaseResult, EvalResult, Run
from pytest_evals.store.runs import Entry

_WIDTH = 100
_FIRST_FAILURES = 5
_FIRST_FLIPS = 10
# A run of more evals than this is summarised in one table, of at most `_MOST_ROWS` rows.
_MOST_EVALS = 20
_MOST_ROWS = 30
_MOST_REASONS = 20


def render_run(
    run: Run,
    *,
    path: str | os.PathLike[str] | None = None,
    baseline: Run | None = None,
    show_failures: bool = False,
    color: bool = False,
) -> str:
    """Failures, each eval's tables, and the verdict last, so that it stays on the screen."""
    paint = Paint(color)
    evals = tables.by_eval(run)
    reasons = wording.verdict_reasons(run)
    if show_failures or len(evals) <= _MOST_EVALS:
        most = None if show_failures else _FIRST_FAILURES
        failures = selection.first_failures(run, baseline, most)
        blocks = _failure_blocks(run, failures, paint, show_failures)
        for variants in evals:
            blocks += _eval_blocks(run, variants, paint, show_failures)
    else:
        ranked = replace(run, evals=selection.worst_first(run))
        failures = selection.first_failures(ranked, baseline, _FIRST_FAILURES)[:_FIRST_FAILURES]
        blocks = [*_failure_blocks(run, failures, paint, full=False), _overview(ranked)]
        reasons = wording.first_of(reasons, _MOST_REASONS)
    ending = wording.missing_evals(run, baseline)
    ending += [paint(caveat, "yellow") for caveat in wording.caveats(run)]
    verdict = paint.status(wording.verdict(run))
    ending.append(_titled(f"Gate {verdict}", [f"- {reason}" for reason in reasons]))
    if path is not None:
        ending.append(f"Run {wording.run_label(run)} is stored in {printable(os.fspath(path))}")
    return "\n\n".join([*blocks, "\n".join(ending)])


def render_diff(run: Run, baseline: Run, *, show_all: bool = False, color: bool = False) -> str:
    """What changed from the baseline: the cases that broke, those fixed, then the figures."""
    paint = Paint(color)
    blocks = [f"From {_origin(baseline)}\n  to {_origin(run)}"]
    most = None if show_all else _FIRST_FLIPS
    earlier, titles = counterparts(baseline, run.evals), run.titles()
    for kind in ("broke", "fixed"):
        left_out = 0
        for result in run.evals:
            flips = selection.flips(result, earlier.get(result.key), kind, most)
            blocks += [case_block(shown, paint, LISTING if show_all else BRIEF) for shown in flips]
            left_out += len(selection.changed_ids(result, kind)) - len(flips)
        if left_out:
            blocks.append(f"... and {left_out:,} more {kind}; --all shows them.")
    for result in run.evals:
        lines = wording.eval_notes(result)
        if result.comparison:
            lines = wording.comparison_lines(result.comparison, every_id=show_all) + lines
        blocks.append(_titled(paint(one_line(titles[result.key]), "bold"), lines))
    ending = [*wording.missing_evals(run, baseline), *wording.caveats(run)]
    return "\n\n".join(filter(None, [*blocks, "\n".join(ending)]))


def render_cases(run: Run, cases: Iterable[tuple[EvalResult, CaseResult]]) -> str:
    """Everything stored about these cases."""
    titles = run.titles()
    blocks = []
    for result, case in cases:
        blocks.append(f"Case {one_line(case.id)} of {one_line(titles[result.key])}, {_origin(run)}")
        blocks.append(case_block(Shown(result, case), Paint(color=False), WHOLE))
    return "\n\n".join(blocks)


def render_list(entries: Iterable[Entry]) -> str:
    rows = [_list_row(entry) for entry in entries]
    if not rows:
        return "No stored runs."
    headers = ["run", "started (UTC)", "name", "evals", "verdict", "passed", "pass rate"]
    return _drawn(Table(headers, rows, labels=5))


def _list_row(entry: Entry) -> list[str]:
    run = entry.summary
    passed = sum(result.passed for result in run.evals)
    judged = sum(result.total - result.skipped for result in run.evals)
    state = wording.verdict(run) if run.status == "complete" else "incomplete"
    if run.shard:
        state += f", shard {run.shard[0]}/{run.shard[1]}"
    if run.partial:
        state += ", partial"
    bars = [pass_rate_bar(run, result) or 0 for result in run.evals]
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
    facts = wording.run_facts(run)
    return ", ".join(f"{key} {facts[key]}" for key in ("run", "started", "commit") if key in facts)


def _failure_blocks(run: Run, failures: list[Shown], paint: Paint, full: bool) -> list[str]:
    blocks = [case_block(shown, paint, LISTING if full else BRIEF) for shown in failures]
    if more := selection.failure_count(*run.evals) - len(failures):
        blocks.append(f"... and {more:,} more; --show-failures shows them all, in full.")
    return blocks


def _overview(run: Run) -> str:
    """A row for each of the run's first evals, in place of every eval's own tables."""
    results = run.evals[:_MOST_ROWS]
    table = tables.counts_table(run, results, titled=True)
    if run.baseline:
        for kind in ("broke", "fixed"):
            table.headers.append(kind)
            for row, result in zip(table.rows, results, strict=True):
                row.append(f"{len(selection.changed_ids(result, kind)):,}")
    passed = sum(result.passed for result in run.evals)
    judged = sum(result.total - result.skipped for result in run.evals)
    return (
        f"{_drawn(table)}\n{len(results)} of {len(run.evals):,} evals, the worst first. "
        f"In the whole run, {passed:,} of {judged:,} cases passed.\n"
        "--show-failures and the HTML report show every eval in full."
    )


def _eval_blocks(run: Run, variants: Variants, paint: Paint, full: bool) -> Iterator[str]:
    first = variants[0]
    heading = f"{paint(one_line(first.name), 'bold')}  {paint(one_line(first.file), 'dim')}"
    about = wording.description(first)
    yield _titled(
        f"{heading}\n{one_line(about, _WIDTH)}" if about else heading, wording.setup(variants)
    )
    counts = tables.counts_table(run, variants)
    for table in (counts, *tables.eval_tables(variants, widest=_WIDTH)):
        yield textwrap.indent(_drawn(table), "  ")
    if notes := wording.notes(variants):
        yield "\n".join(f"  {paint(note, 'yellow')}" for note in notes)
    for title, lines in wording.comparisons(variants, every_id=full):
        yield textwrap.indent(_titled(f"{title}:", lines), "  ")


def _titled(title: str, lines: list[str]) -> str:
    return "\n".join([title, *(f"  {line}" for line in lines)])


def _drawn(table: Table) -> str:
    # Importing tabulate is slow, and `diff` draws no table.
    from tabulate import tabulate

    drawn = tabulate(table.rows, table.headers, disable_numparse=True, colalign=table.sides)
    return f"{drawn}\n{table.note}" if table.note else drawn
