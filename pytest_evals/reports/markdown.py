"""A run as GitHub-flavoured Markdown, for a pull request comment or a job summary."""

import re
from collections.abc import Iterator

from pytest_evals.reports import figures, tables, wording
from pytest_evals.reports.selection import failure_count, first_failures
from pytest_evals.reports.tables import Table, Variants
from pytest_evals.reports.terminal_cases import Paint, case_block
from pytest_evals.reports.text import one_line
from pytest_evals.store.records import Run

# GitHub refuses a comment past 65,536 characters. Counting bytes is safe however it counts.
_MOST_BYTES = 64_000
_MOST_REASONS = 20
_MOST_FAILURES = 30
_MARKS = {"passed": "✅", "failed": "❌", "deferred": "⏳"}
_CUT = "*The rest is left out to fit a comment. The HTML report has everything.*"

_MARKUP = re.compile(r"[\\`*_\[\]<|~&$#]|^[-+=>]")
_LIST_NUMBER = re.compile(r"^\d+(?=[.)](\s|$))")
# GitHub finds mentions, references, emoji and links in the rendered text, where a backslash
# no longer shields them. An invisible word joiner does.
_LINKED = re.compile(r"@|#(?=\w)|:(?=//|[\w+-]+:)|www(?=\.)|gh(?=-\d)", re.IGNORECASE)


def render_markdown(run: Run, baseline: Run | None = None) -> str:
    """The verdict, then the figures, then failures, for as long as there is room."""
    lines: list[str] = []
    room = _MOST_BYTES
    for line in _lines(run, baseline):
        room -= len(line.encode()) + 1
        if room < 0:
            return "\n".join([*lines, "", _CUT, ""])
        lines.append(line)
    return "\n".join([*lines, *_failures(run, baseline, room)])


def _escaped(text: str) -> str:
    unlinked = _LINKED.sub("\\g<0>\u2060", text.strip())
    return _LIST_NUMBER.sub(r"\g<0>\\", _MARKUP.sub(r"\\\g<0>", unlinked))


def _lines(run: Run, baseline: Run | None) -> Iterator[str]:
    verdict = wording.verdict(run)
    yield from (f"## {_MARKS[verdict]} Evals: gate {verdict}", "")
    yield from _bullets(wording.first_of(wording.verdict_reasons(run), _MOST_REASONS))
    for caveat in wording.caveats(run) + wording.missing_evals(run, baseline):
        yield from (f"> {_escaped(caveat)}", "")
    if run.evals:
        yield from _table(tables.counts_table(run, run.evals, titled=True))
    facts = [f"{label} {_escaped(text)}" for label, text in wording.run_facts(run).items()]
    yield from (f"<sub>{' · '.join(facts)}</sub>", "")
    for variants in tables.by_eval(run):
        yield from _eval_lines(variants)


def _eval_lines(variants: Variants) -> Iterator[str]:
    first = variants[0]
    yield from (f"### {_escaped(one_line(first.name))} ({_escaped(one_line(first.file))})", "")
    if about := wording.description(first):
        yield from (_escaped(about), "")
    for line in wording.setup(variants):
        yield from (_escaped(line), "")
    for title, lines in wording.comparisons(variants):
        yield from (f"**{_escaped(title)}**", "", *_bullets(lines))
    for table in tables.eval_tables(variants, widest=140):
        yield from _table(table)
    yield from _bullets(wording.notes(variants))


def _bullets(lines: list[str]) -> list[str]:
    return [*(f"- {_escaped(line)}" for line in lines), ""] if lines else []


def _table(table: Table) -> Iterator[str]:
    headers, *rows = [map(_escaped, cells) for cells in (table.headers, *table.rows)]
    rules = [":--" if side == "left" else "--:" for side in table.sides]
    for cells in (headers, rules, *rows):
        yield f"| {' | '.join(cells)} |"
    yield ""
    if table.note:
        yield from (_escaped(table.note), "")


def _failures(run: Run, baseline: Run | None, room: int) -> list[str]:
    blocks = []
    for shown in first_failures(run, baseline, _MOST_FAILURES):
        # No line of a block starts with a model's text, so none can close the fence.
        block = case_block(shown, Paint(color=False))
        room -= len(block.encode()) + 2
        if room < 0:
            break
        blocks.append(block)
    if not blocks:
        return []
    total = failure_count(*run.evals)
    summary = f"{figures.counted(total, 'case')} did not pass"
    if len(blocks) < total:
        summary += f"; the first {len(blocks):,}"
    fenced = ["```text", "\n\n".join(blocks), "```"]
    return [f"<details><summary>{summary}</summary>", "", *fenced, "", "</details>", ""]
