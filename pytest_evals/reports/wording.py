"""The sentences that every format shares. Each is printable and on one line."""

from collections.abc import Callable, Iterator, Sequence

from pytest_evals.analysis.bounds import lost_score
from pytest_evals.analysis.changes import listed
from pytest_evals.analysis.compare import only_in_baseline
from pytest_evals.analysis.gate import met
from pytest_evals.analysis.recorded import figure_names, gap_name
from pytest_evals.reports import figures
from pytest_evals.reports.figures import counted
from pytest_evals.reports.text import one_line
from pytest_evals.store.records import Comparison, EvalResult, Run

_TESTS = {"mcnemar": "exact McNemar", "sign-flip": "sign-flip test"}
USAGE_GAPS = {
    "trials_without_usage": "target",
    "trials_without_judge_usage": "judge",
    "trials_without_user_usage": "simulated user",
}
# The figures that an eval gains for each recorded metric, as NAME_mean and so on.
_LONGEST_REASON = 1000
_IDS_LISTED = 5


def short_id(uuid: str) -> str:
    return one_line(uuid[:8])


def run_label(run: Run) -> str:
    return f"{one_line(run.name, 60)} ({short_id(run.uuid)})" if run.name else short_id(run.uuid)


def started(run: Run) -> str:
    """Empty for a committed baseline, which records no time."""
    if run.started.startswith("1970"):
        return ""
    return one_line(run.started[:16].replace("T", " "))


def run_facts(run: Run) -> dict[str, str]:
    """What identifies a run and where it came from."""
    commit = ""
    if run.git and run.git.commit:
        commit = short_id(run.git.commit) + (" (dirty)" if run.git.dirty else "")
    facts = {
        "run": run_label(run),
        "started": started(run) and f"{started(run)} UTC",
        "took": figures.seconds(run.duration) if run.duration else "",
        "commit": commit,
        "tags": one_line(", ".join(run.tags)),
        "baseline": short_id(run.baseline or ""),
        "resumed from": short_id(run.resumed_from or ""),
        "rescored from": short_id(run.rescored_from or ""),
        "merged from": counted(len(run.merged_from), "shard") if run.merged_from else "",
        "notes": one_line(run.notes or "", _LONGEST_REASON),
    }
    return {label: text for label, text in facts.items() if text}


def verdict(run: Run) -> str:
    """One word. A shard's gates are left to `merge`, so at best its verdict is deferred."""
    if not run.gate.passed:
        return "failed"
    return "deferred" if run.shard else "passed"


def verdict_reasons(run: Run) -> list[str]:
    reasons = met(run) if run.gate.passed else run.gate.reasons
    return [one_line(reason, _LONGEST_REASON) for reason in (*reasons, *skips(run))]


def skips(run: Run) -> list[str]:
    """A sentence for each eval or file that was skipped whole, unless it failed the gate."""
    titles = run.titles()
    failed_for_it = {reason.partition(": every case was skipped")[0] for reason in run.gate.reasons}
    said = [
        f"{titles[result.key]}: every case was skipped, so nothing was measured."
        for result in run.evals
        if result.is_wholly_skipped and titles[result.key] not in failed_for_it
    ]
    for file in run.scope.skipped_eval_files if run.scope else ():
        said.append(f"{file} was skipped, so none of its evals was measured.")
    return said


def caveats(run: Run) -> list[str]:
    """Why the figures do not speak for the whole suite."""
    total = sum(result.total for result in run.evals)
    selected = sum(result.selected for result in run.evals)
    available = sum(result.available for result in run.evals)
    said = []
    if run.status == "incomplete":
        share = (
            f": results for {total:,} of {counted(selected, 'case')}" if total < selected else ""
        )
        said.append(f"Incomplete run{share}.")
    if run.partial:
        share = f" ({selected:,} of {available:,})" if selected < available else ""
        said.append(f"Partial run: judged only on the cases selected{share}.")
    if run.shard:
        said.append(f"Shard {run.shard[0]} of {run.shard[1]}: the figures cover only its cases.")
    if run.resumed_despite:
        changes = one_line(listed(run.resumed_despite), _LONGEST_REASON)
        said.append(f"Resumed by force: it holds outputs from before a change to {changes}.")
    return said


def eval_notes(result: EvalResult) -> list[str]:
    """What a reader should know before trusting an eval's figures."""
    said = []
    if result.unreadable:
        replies = counted(result.unreadable, "judge reply", "judge replies")
        said.append(f"{replies} unreadable, counted as 0.")
    if cut_short := _count_at_limit(result):
        were = "was scored as it" if cut_short == 1 else "were scored as they"
        said.append(f"{counted(cut_short, 'conversation')} hit the turn limit, and {were} stood.")
    if reused := sum(case.reused for case in result.cases):
        said.append(f"{counted(reused, 'result')} reused from an earlier run.")
    if result.declaration.repeats > 1:
        declared = result.declaration
        said.append(f"{declared.repeats} trials a case, of which {declared.min_passes} must pass.")
    for gap, spender in USAGE_GAPS.items():
        if missing := result.metrics.get(gap):
            trials = counted(missing, "trial")
            said.append(f"The {spender}'s totals leave out {trials} of unknown usage.")
    if result.new:
        said.append("New: the baseline lacks this eval.")
    return said


def _count_at_limit(result: EvalResult) -> int:
    return sum(trial.ended == "max_turns" for case in result.cases for trial in case.all_trials)


def notes(variants: Sequence[EvalResult]) -> list[str]:
    return _for_variants(eval_notes, variants)


def setup(variants: Sequence[EvalResult]) -> list[str]:
    """The options that change how an eval's figures are to be read, where it has any."""
    return _for_variants(_setup_lines, variants)


def _setup_lines(result: EvalResult) -> list[str]:
    declared = result.declaration
    named = {"Environment": declared.environment, "User": declared.user}
    said = [f"{option}: {one_line(value, 85)}" for option, value in named.items() if value]
    if declared.opentelemetry:
        said.append("Traces: read from OpenTelemetry spans")
    if isinstance(declared.threshold, dict):
        bars = [f"{name} {figures.threshold(bar)}" for name, bar in declared.threshold.items()]
        has_others = not result.mean_scores.keys() <= declared.threshold.keys()
        others = "; other scores are only reported" if has_others else ""
        said.append(f"Thresholds: {one_line(', '.join(bars), _LONGEST_REASON)}{others}")
    return said


def _for_variants(
    lines_of: Callable[[EvalResult], list[str]], variants: Sequence[EvalResult]
) -> list[str]:
    """Every variant's lines. One that holds for all of them is said once."""
    each = [lines_of(result) for result in variants]
    shared = [note for note in each[0] if all(note in own for own in each)]
    said = list(shared)
    for result, own in zip(variants, each, strict=True):
        said += [f"{one_line(result.variant)}: {note}" for note in own if note not in shared]
    return said


def description(result: EvalResult) -> str:
    """The first paragraph of the eval's docstring."""
    return one_line(" ".join(result.description.strip().split("\n\n")[0].split()), 400)


def pass_rate(run: Run, result: EvalResult) -> str:
    bars = [run.min_pass_rate or 0, result.declaration.min_pass_rate or 0]
    return figures.percent(result.pass_rate, bars + _metric_bars(result, "pass_rate"))


def _metric_bars(result: EvalResult, name: str) -> list[float]:
    """The limits that the eval's gates set on this figure."""
    gates = [gate for gate in result.declaration.gates if gate.metric == name]
    return [bar for gate in gates for bar in (gate.minimum, gate.maximum) if bar is not None]


def mean_score(result: EvalResult, name: str) -> str:
    """A scorer's mean, with the count behind it."""
    behind = f"{result.score_counts.get(name, 0):,} of {result.total - result.skipped:,} scored"
    trials = [trial for case in result.cases for trial in case.trials or ()]
    if lost := sum(lost_score(trial, name) for trial in trials):
        behind += f", on {len(trials) - lost:,} of {len(trials):,} trials"
    mean = result.mean_scores.get(name)
    return f"{figures.metric('', mean, _metric_bars(result, name))} ({behind})"


def metric(result: EvalResult, name: str) -> str:
    return figures.metric(name, result.metrics.get(name), _metric_bars(result, name))


def recorded_names(result: EvalResult) -> list[str]:
    """The metrics of which the eval has a mean and both percentiles."""
    names = [name.removesuffix("_mean") for name in result.metrics if name.endswith("_mean")]
    return [
        name for name in names if all(figure in result.metrics for figure in figure_names(name))
    ]


def recorded(result: EvalResult, name: str) -> str:
    """A recorded metric's figures, with the count behind them if some trials did not record it."""
    keys = {key.removeprefix(f"{name}_"): key for key in figure_names(name)}
    if all(result.metrics.get(key) is None for key in keys.values()):
        return figures.UNKNOWN
    said = []
    for figure, key in keys.items():
        value = result.metrics.get(key)
        if isinstance(value, int | float):
            said.append(f"{figure} {figures.recorded(name, value, _metric_bars(result, key))}")
        else:
            said.append(f"{figure} {metric(result, key)}")
    behind = ""
    if isinstance(missing := result.metrics.get(gap_name(name)), int):
        trials = (trial for case in result.cases for trial in case.all_trials)
        count = sum(name in (trial.metrics or ()) for trial in trials)
        behind = f" ({count:,} of {count + missing:,} trials)"
    return ", ".join(said) + behind


def latency(result: EvalResult) -> str:
    if result.metrics.get("latency_p50") is None:
        return figures.UNKNOWN
    return f"p50 {metric(result, 'latency_p50')}, p95 {metric(result, 'latency_p95')}"


def tokens(result: EvalResult, prefix: str = "") -> str:
    names = (f"{prefix}input_tokens", f"{prefix}output_tokens")
    if result.metrics.get(names[0]) is None:
        return figures.UNKNOWN
    return f"{metric(result, names[0])} in, {metric(result, names[1])} out"


def comparison_lines(comparison: Comparison, *, every_id: bool = False) -> list[str]:
    """A comparison, most important first."""
    change = figures.change(comparison.before, comparison.after, figures.percent)
    rates = f"; pass rate {change}" if comparison.paired else ""
    counts = f"{len(comparison.broke):,} broke, {len(comparison.fixed):,} fixed"
    lines = [f"{counts}{rates} on {counted(comparison.paired, 'paired case')}"]
    for kind, ids in (("broke", comparison.broke), ("fixed", comparison.fixed)):
        if ids:
            lines.append(f"{kind}: {_id_list(ids, every_id=every_id)}")
    return lines + evidence_lines(comparison, every_id=every_id)


def evidence_lines(comparison: Comparison, *, every_id: bool = False) -> list[str]:
    """Whether the change is more than noise, what may have caused it, and what was left out."""
    if comparison.p_value is None:
        lines = ["no test of significance, as the cases were chosen by their earlier outcome"]
    else:
        lines = [f"{figures.p_value(comparison.p_value)} ({_TESTS[comparison.test]}, two-sided)"]
    if comparison.too_small:
        lines.append("too few paired cases to tell a real drop from noise")
    for name, moved in comparison.score_changes.items():
        change = figures.change(moved.before, moved.after)
        lines.append(f"{one_line(name)} {change} ({moved.count:,} scored on both sides)")
    for option, (old, new) in comparison.declaration_changes.items():
        lines.append(f"{one_line(option)} changed: {one_line(old)} -> {one_line(new)}")
    for kind in ("added", "removed", "edited"):
        if ids := getattr(comparison, kind):
            lines.append(f"{len(ids):,} {kind}, not paired: {_id_list(ids, every_id=every_id)}")
    if ids := comparison.edited_broke:
        lines.append(f"edited, and no longer passing: {_id_list(ids, every_id=every_id)}")
    return lines


def comparisons(
    variants: Sequence[EvalResult], *, every_id: bool = False
) -> Iterator[tuple[str, list[str]]]:
    """A title and lines for each comparison: with the first variant, and with the baseline."""
    for result in variants:
        subject = "Against" if result.variant is None else f"{one_line(result.variant)} against"
        if found := result.variant_comparison:
            yield f"{subject} {one_line(found.against)}", comparison_lines(found, every_id=every_id)
        if found := result.comparison:
            title = f"{subject} baseline {short_id(found.against)}"
            yield title, comparison_lines(found, every_id=every_id)


def first_of(lines: list[str], most: int) -> list[str]:
    """The first lines, and then a count of the rest."""
    if len(lines) <= most:
        return lines
    return [*lines[:most], f"and {len(lines) - most:,} more"]


def _id_list(ids: list[str], *, every_id: bool = False) -> str:
    listed = ids if every_id else ids[:_IDS_LISTED]
    more = f" and {len(ids) - len(listed):,} more" if len(listed) < len(ids) else ""
    return ", ".join(one_line(case_id, 60) for case_id in listed) + more


def missing_evals(run: Run, baseline: Run | None) -> list[str]:
    """A sentence about the baseline's evals that this run lacks, if there are any."""
    if baseline is None or run.partial:
        return []
    titles = baseline.titles()
    names = [titles[old.key] for old in only_in_baseline(run, baseline)]
    return [f"Only in the baseline: {_id_list(names)}."] if names else []
