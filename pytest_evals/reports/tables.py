"""An eval's figures as tables of text, which each format then draws in its own way."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pytest_evals.analysis.gate import pass_rate_bar
from pytest_evals.analysis.metrics import AT_MAX_TURNS, SPENDING_METRICS
from pytest_evals.analysis.recorded import FIRST_TOKEN, figure_names, gap_name
from pytest_evals.reports import figures, wording
from pytest_evals.reports.text import one_line
from pytest_evals.store.records import EvalResult, Group, Run

# An eval, as its one result or as a result for each variant.
Variants = Sequence[EvalResult]

_LONGEST_LABEL = 40
_MOST_ROWS = 20
_MOST_KS = 8
_NOT_THERE = "-"
_USER_TOKENS = ("user_input_tokens", "user_output_tokens")


class Table(NamedTuple):
    headers: list[str]
    rows: list[list[str]]
    # How many columns hold words, on the left. The rest hold numbers.
    labels: int = 1
    note: str = ""

    @property
    def sides(self) -> list[str]:
        """The side to which each column is aligned."""
        return ["left"] * self.labels + ["right"] * (len(self.headers) - self.labels)


class Confusion(NamedTuple):
    labels: list[str]
    # A row for each expected label, a column for each output.
    matrix: list[list[int]]


def by_eval(run: Run) -> list[list[EvalResult]]:
    """The run's results, with the variants of each eval together."""
    together: dict[tuple[str, str], list[EvalResult]] = {}
    for result in run.evals:
        together.setdefault((result.file, result.name), []).append(result)
    return list(together.values())


def label(value: object) -> str:
    return one_line(value, _LONGEST_LABEL)


def eval_tables(variants: Variants, *, widest: int) -> list[Table]:
    """Every table that the eval has something to put in, its counts aside."""
    tables = [_figures_table(variants, widest), repeats_table(variants)]
    tables += [_groups_table(variants, field) for field in group_fields(variants)]
    for result in variants:
        if found := confusion(result):
            tables.append(_confusion_table(result, found, widest))
    return [table for table in tables if table.rows]


def counts_table(run: Run, results: Variants, *, titled: bool = False) -> Table:
    """A row for each result, led by its title if `titled`, or else by its variant if any."""
    columns = {}
    if titled:
        titles = run.titles()
        columns["eval"] = [one_line(titles[result.key]) for result in results]
    elif results[0].variant is not None:
        columns["variant"] = [label(result.variant) for result in results]
    labels = len(columns)
    columns["cases"] = [f"{result.total:,}" for result in results]
    for status in ("passed", "failed", "errored", "undecided", "skipped"):
        counts = [getattr(result, status) for result in results]
        if any(counts) or status not in ("undecided", "skipped"):
            columns[status] = [f"{count:,}" for count in counts]
    columns["pass rate"] = [wording.pass_rate(run, result) for result in results]
    columns["95% interval"] = [figures.interval(result.interval) for result in results]
    bars = [pass_rate_bar(run, result) for result in results]
    if any(bar is not None for bar in bars):
        columns["needs"] = [_NOT_THERE if bar is None else figures.bar(bar) for bar in bars]
    return Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)], labels)


def scorer_names(variants: Variants) -> list[str]:
    """Declared scorers too, so that one that never gave a score is seen to be missing."""
    return _union([*result.declaration.scorer_names, *result.mean_scores] for result in variants)


def _figures_table(variants: Variants, widest: int) -> Table:
    """Variants go side by side if that fits in `widest` characters, or else one under another."""
    rows = [
        [label(name), *(wording.mean_score(result, name) for result in variants)]
        for name in scorer_names(variants)
    ]
    rows += metrics_table(variants).rows + spending_table(variants).rows
    headers = ["score or metric", *_headers(variants, "value")]
    width = sum(max(map(len, column)) + 2 for column in zip(headers, *rows, strict=True))
    if width <= widest or len(variants) == 1:
        return Table(headers, rows, len(headers))
    stacked = [[row[0], *pair] for row in rows for pair in zip(headers[1:], row[1:], strict=True)]
    return Table([headers[0], "variant", "value"], stacked, 3)


def metrics_table(variants: Variants) -> Table:
    """The metrics that have no table of their own."""
    recorded = _union(map(wording.recorded_names, variants))
    elsewhere = {
        *SPENDING_METRICS,
        *_USER_TOKENS,
        *wording.USAGE_GAPS,
        AT_MAX_TURNS,
    }
    elsewhere.update(figure for name in recorded for figure in figure_names(name))
    elsewhere.update(map(gap_name, recorded))
    if any(confusion(result) for result in variants):
        elsewhere.add("confusion")
    repeats = variants[0].declaration.repeats
    if repeats > 1:
        elsewhere.update(f"pass{sign}{k}" for sign in "@^" for k in range(1, repeats + 1))
    rows = [
        [label(name), *(wording.metric(result, name) for result in variants)]
        for name in _union(result.metrics for result in variants)
        if name not in elsewhere
    ]
    rows += [_recorded_row(variants, name) for name in recorded if name != FIRST_TOKEN]
    return Table(["metric", *_headers(variants, "value")], rows)


def _recorded_row(variants: Variants, name: str) -> list[str]:
    return [label(name), *(wording.recorded(result, name) for result in variants)]


def spending_table(variants: Variants) -> Table:
    """Time, tokens and money. Beyond latency and tokens, only what the eval has is listed."""
    rows = [["latency", *map(wording.latency, variants)]]
    if any(FIRST_TOKEN in wording.recorded_names(result) for result in variants):
        rows.append(_recorded_row(variants, FIRST_TOKEN))
    rows.append(["tokens", *map(wording.tokens, variants)])
    if any(map(_judged, variants)):
        rows.append(["judge tokens", *(wording.tokens(result, "judge_") for result in variants)])
    if any(map(has_simulated_user, variants)):
        rows.append(["user tokens", *(wording.tokens(result, "user_") for result in variants)])
    if any("cost_usd" in result.metrics for result in variants):
        rows.append(["cost", *(wording.metric(result, "cost_usd") for result in variants)])
    return Table(["", *_headers(variants, "")], rows)


def _judged(result: EvalResult) -> bool:
    counted = result.metrics.get("judge_input_tokens") is not None
    return counted or any(case.judge_replies for case in result.cases)


def has_simulated_user(result: EvalResult) -> bool:
    """A scripted user spends no tokens, which is not the same as spending an unknown number."""
    if result.metrics.get(_USER_TOKENS[0]) is not None:
        return True
    trials = (trial for case in result.cases for trial in case.all_trials)
    return any(trial.user_usage or trial.user_usage_unknown for trial in trials)


def repeats_table(variants: Variants) -> Table:
    repeats = variants[0].declaration.repeats
    if repeats == 1:
        return Table([], [])
    # With many repeats, a few evenly spaced values of k are enough to show the trend.
    ks = sorted({1, *range(repeats, 0, -math.ceil(repeats / _MOST_KS))})
    rows = []
    for name in ("pass@", "pass^"):
        for result in variants:
            cells = [wording.metric(result, f"{name}{k}") for k in ks]
            rows.append([f"{_prefix(result)}{name}k", *cells])
    return Table(["trials", *(f"k={k}" for k in ks)], rows)


def group_fields(variants: Variants) -> list[str]:
    return _union(result.groups for result in variants)


def group_values(variants: Variants, field: str, most: int) -> tuple[list[str], str]:
    """The values to show, and a note if there were too many for all of them."""
    groups = [result.groups.get(field, {}) for result in variants]
    values = _union(groups)
    if len(values) <= most:
        return values, ""
    values.sort(key=lambda value: min(each[value].pass_rate for each in groups if value in each))
    return values[:most], f"The {most} lowest of {len(values):,} groups."


def _groups_table(variants: Variants, field: str) -> Table:
    values, note = group_values(variants, field, _MOST_ROWS)
    leading = [label(field)]
    if variants[0].variant is not None:
        leading.append("variant")
    rows = []
    for value in values:
        for result in variants:
            if group := result.groups.get(field, {}).get(value):
                labels = [label(name) for name in (value, result.variant) if name is not None]
                rows.append(labels + group_cells(group))
    return Table([*leading, "passed", "pass rate", "95% interval"], rows, len(leading), note)


def group_cells(group: Group) -> list[str]:
    share = f"{group.passed:,} of {group.total:,}"
    return [share, figures.percent(group.pass_rate), figures.interval(group.interval)]


def confusion(result: EvalResult) -> Confusion | None:
    match result.metrics.get("confusion"):
        case {"labels": list(labels), "matrix": list(matrix)}:
            return Confusion([label(each) for each in labels], matrix)
    return None


def _confusion_table(result: EvalResult, found: Confusion, widest: int) -> Table:
    """The matrix if it fits in `widest` characters, or else its commonest mistakes."""
    labels, matrix = found
    prefix = _prefix(result)
    corner = f"{prefix}expected \\ output"
    if max(map(len, [corner, *labels])) + sum(len(each) + 4 for each in labels) <= widest:
        rows = [[name, *(f"{n:,}" for n in row)] for name, row in zip(labels, matrix, strict=True)]
        return Table([corner, *labels], rows)
    mistakes = [
        (labels[row], labels[column], count)
        for row, counts in enumerate(matrix)
        for column, count in enumerate(counts)
        if count and row != column
    ]
    mistakes.sort(key=lambda mistake: mistake[2], reverse=True)
    rows = [[expected, output, f"{count:,}"] for expected, output, count in mistakes[:_MOST_ROWS]]
    note = f"The commonest confusions among {len(labels):,} labels."
    unit = "trials" if result.declaration.repeats > 1 else "cases"
    return Table([f"{prefix}expected", "output", unit], rows, 2, note)


def _prefix(result: EvalResult) -> str:
    return "" if result.variant is None else f"{label(result.variant)}: "


def _headers(variants: Variants, unnamed: str) -> list[str]:
    return [unnamed if result.variant is None else label(result.variant) for result in variants]


def _union(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))
