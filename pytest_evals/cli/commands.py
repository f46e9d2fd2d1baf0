"""What each subcommand of `pytest-evals` does."""

import os
import runpy
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from pytest_evals.analysis import compare, gate
from pytest_evals.analysis.baseline import encode_baseline
from pytest_evals.analysis.merge import merge as merge_shards
from pytest_evals.analysis.metrics import GAP_METRICS
from pytest_evals.analysis.verdict import ExtraMetrics, conclude
from pytest_evals.engine.settings import ignored_variables_in_ini
from pytest_evals.errors import EvalsError, StoreError, suggestion
from pytest_evals.report import Report
from pytest_evals.reports import terminal, wording
from pytest_evals.reports.export import write_reports
from pytest_evals.reports.figures import counted
from pytest_evals.reports.text import printable
from pytest_evals.store.files import write_atomically, write_run
from pytest_evals.store.node_ids import case_node_id
from pytest_evals.store.records import EvalResult, Run
from pytest_evals.store.runs import Store, default_directory, project_root

REPORT_KINDS = ("html", "markdown", "csv")
_HOOK = "pytest_evals_metrics"


class Outcome(NamedTuple):
    """What a command prints: `data` under --json, or else `text`. It need give only that one."""

    data: object = None
    text: str = ""
    passed: bool = True


class _Runs:
    """Opens runs, and keeps their files in `paths` so that no command writes over its input."""

    def __init__(self, options: Namespace) -> None:
        self.store = Store(options.eval_dir or default_directory(), conclude)
        self.paths: list[Path] = []

    def open(self, reference: str) -> Run:
        path = self.store.find(reference)
        self.paths.append(path)
        return self.store.load(path)

    def baseline_of(self, run: Run, given: str | None = None) -> Run | None:
        """The run `given`, or else the one that `run` was compared with if it is still stored."""
        if given:
            return self.open(given)
        try:
            return self.open(run.baseline) if run.baseline else None
        except StoreError:
            return None

    def check_outputs(self, outputs: Iterable[Path]) -> None:
        taken = set()
        for output in outputs:
            if os.path.exists(output) and any(map(output.samefile, self.paths)):
                raise EvalsError(
                    f"{output} is one of this command's inputs, or a dataset. Use another path."
                )
            if output.resolve() in taken:
                raise EvalsError(f"{output} is given twice. Each report needs a path of its own.")
            taken.add(output.resolve())


def list_runs(options: Namespace) -> Outcome:
    entries = _Runs(options).store.entries()
    if not options.json:
        return Outcome(text=terminal.render_list(entries))
    listed = [
        _without_cases(entry.summary) | {"path": str(entry.path), "in_progress": entry.in_progress}
        for entry in entries
    ]
    return Outcome(listed)


def _without_cases(run: Run) -> dict[str, Any]:
    evals = [replace(result, cases=[], unfinished=[]) for result in run.evals]
    data: dict[str, Any] = msgspec.to_builtins(replace(run, evals=evals, unselected=[]))
    for result in data["evals"]:
        del result["cases"]
    return data


def show(options: Namespace) -> Outcome:
    runs = _Runs(options)
    run = runs.open(options.run)
    if options.case is not None:
        return _show_case(run, options.case)
    if options.json:
        return Outcome(run)
    text = terminal.render_run(
        run,
        path=runs.paths[0],
        baseline=runs.baseline_of(run),
        show_failures=options.show_failures,
        color=options.color,
    )
    return Outcome(text=text)


def _show_case(run: Run, wanted: str) -> Outcome:
    found = [
        (result, case)
        for result in run.evals
        for case in result.cases
        if wanted == case.id or ("::" in wanted and wanted == case_node_id(result, case.id))
    ]
    if not found:
        ids = dict.fromkeys(case.id for result in run.evals for case in result.cases[:10_000])
        raise EvalsError(f"Run {run.uuid[:8]} has no case {wanted!r}. {suggestion(wanted, ids)}")
    return Outcome([case for _, case in found], terminal.render_cases(run, found))


def diff(options: Namespace) -> Outcome:
    runs = _Runs(options)
    before, after = runs.open(options.before), runs.open(options.after)
    _compare(after, before)
    after.fail_on_regression = options.fail_on_regression
    after.gate = gate.judge(after, regressions_only=True)
    if options.json:
        return Outcome(_diff_data(after, before), passed=after.gate.passed)
    text = terminal.render_diff(after, before, show_all=options.all, color=options.color)
    if after.fail_on_regression:
        verdict = "passed" if after.gate.passed else "failed"
        text += f"\n\nGate {verdict} (--fail-on-regression {after.fail_on_regression})"
        for reason in after.gate.reasons + wording.skips(after):
            text += f"\n  - {printable(reason)}"
    return Outcome(text=text, passed=after.gate.passed)


def _compare(run: Run, baseline: Run) -> None:
    compare.compare_runs(run, baseline)
    for result in run.evals:
        if compare.shares_nothing(result):
            raise EvalsError(f"{run.title(result)}: {compare.NOTHING_IN_COMMON}.")


def _diff_data(after: Run, before: Run) -> dict[str, object]:
    shown = ("name", "file", "variant", "new", "comparison")
    return {
        "baseline": before.uuid,
        "uuid": after.uuid,
        "gate": after.gate,
        "evals": [{field: getattr(result, field) for field in shown} for result in after.evals],
        "pooled": after.pooled,
        "only_in_baseline": [result.key for result in compare.only_in_baseline(after, before)],
    }


def merge(options: Namespace) -> Outcome:
    runs = _Runs(options)
    shards = [runs.open(reference) for reference in options.shards]
    run = merge_shards(shards, project_root(), ignored_variables_in_ini(project_root()))
    if options.min_pass_rate is not None:
        run.min_pass_rate = gate.check_rate(options.min_pass_rate, "--min-pass-rate")
    run.fail_on_regression = options.fail_on_regression or run.fail_on_regression
    baseline = runs.baseline_of(shards[0], options.baseline)
    if run.fail_on_regression and baseline is None:
        raise EvalsError(
            f"--fail-on-regression {run.fail_on_regression}, given here or to the shards, "
            "needs the run to compare with. Add --baseline RUN."
        )
    runs.check_outputs([options.output])
    conclude(run, baseline, _metric_hooks(options.plugins, run))
    write_run(options.output, run)
    _mention_lost_metrics(run, shards)
    text = terminal.render_run(run, path=options.output, baseline=baseline, color=options.color)
    return Outcome(_without_cases(run) | {"path": str(options.output)}, text, run.gate.passed)


def _metric_hooks(plugins: Sequence[str], run: Run) -> ExtraMetrics | None:
    hooks = [_load_hook(plugin) for plugin in plugins]

    def extra_metrics(result: EvalResult) -> dict[str, Any]:
        report = Report(replace(run, evals=[result]))
        return {name: value for hook in hooks for name, value in (hook(report) or {}).items()}

    return extra_metrics if hooks else None


def _load_hook(plugin: str) -> Callable[[Report], Any]:
    is_file = plugin.endswith(".py")
    sys.path.insert(0, os.getcwd())
    if is_file:
        sys.path.insert(0, os.path.dirname(os.path.abspath(plugin)))
    try:
        names = runpy.run_path(plugin) if is_file else vars(import_module(plugin))
    except Exception as error:
        raise EvalsError(f"Cannot import {plugin}: {type(error).__name__}: {error}") from None
    if not callable(names.get(_HOOK)):
        raise EvalsError(f"{plugin} has no function {_HOOK}(report), so -p has nothing to load.")
    hook: Callable[[Report], Any] = names[_HOOK]
    return hook


def _mention_lost_metrics(run: Run, shards: Sequence[Run]) -> None:
    had = {name for shard in shards for result in shard.evals for name in result.metrics}
    has = {name for result in run.evals for name in result.metrics}
    if lost := sorted(had - has - set(GAP_METRICS.values())):
        note = f"{', '.join(lost)} came from {_HOOK}. To have it here, add -p conftest.py."
        print(f"pytest-evals: note: {printable(note)}", file=sys.stderr)


def baseline(options: Namespace) -> Outcome:
    runs = _Runs(options)
    run = runs.open(options.run)
    runs.check_outputs([options.output])
    write_atomically(options.output, encode_baseline(run))
    totals = Report(run)
    text = f"Wrote {options.output}: {totals.total:,} cases, {totals.passed:,} of them passing."
    if totals.errored:
        text += f" {totals.errored:,} errored, and no regression can show in those."
    counts = {"total": totals.total, "passed": totals.passed, "errored": totals.errored}
    return Outcome({"path": str(options.output), "from": run.uuid, **counts}, printable(text))


def report(options: Namespace) -> Outcome:
    paths = {kind: getattr(options, kind) for kind in REPORT_KINDS if getattr(options, kind)}
    if not paths:
        raise EvalsError("Say what to write: --html PATH, --markdown PATH or --csv PATH.")
    runs = _Runs(options)
    run = runs.open(options.run)
    earlier = runs.baseline_of(run, options.baseline)
    if earlier is not None and earlier.uuid != run.baseline:
        _compare(run, earlier)
        run.gate = gate.judge(run)
    datasets = (project_root() / one.dataset_file for one in run.evals if one.dataset_file)
    runs.paths += filter(Path.is_file, datasets)
    runs.check_outputs(paths.values())
    entries = runs.store.entries() if "html" in paths else []
    history = [entry.summary for entry in reversed(entries)]
    write_reports(run, baseline=earlier, history=history, **paths)
    text = "\n".join(printable(f"Wrote {path}") for path in paths.values())
    return Outcome({kind: str(path) for kind, path in paths.items()}, text)


def prune(options: Namespace) -> Outcome:
    if options.keep < 0:
        raise EvalsError(f"--keep must be 0 or more, not {options.keep}.")
    store = _Runs(options).store
    deleted = store.prune(options.keep)
    text = f"Deleted {counted(len(deleted), 'run')} from {store.directory}."
    return Outcome({"deleted": [entry.summary.uuid for entry in deleted]}, printable(text))
