"""`Eval.evaluate()`: a whole run from Python, with no pytest."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_evals.declare.eval import Eval
from pytest_evals.declare.options import Options, check_option
from pytest_evals.declare.plan import Plan, make_plans
from pytest_evals.engine.inputs import InputWatcher
from pytest_evals.engine.interrupts import interrupts
from pytest_evals.engine.launcher import Launcher, concurrency_hint
from pytest_evals.engine.progress import Progress
from pytest_evals.engine.recorder import RunRecorder, Selection
from pytest_evals.engine.settings import (
    RunSettings,
    ignored_variables_in_ini,
    in_shard,
    parse_shard,
)
from pytest_evals.engine.sweep import Sweep
from pytest_evals.errors import DeclarationError, suggestion
from pytest_evals.report import Report
from pytest_evals.store.records import Inputs, Scope
from pytest_evals.store.runs import DEFAULT_FOLDER, project_root
from pytest_evals.values.secrets import Secrets

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_RUN_KEYWORDS = (
    *("name", "tags", "notes", "eval_dir", "resume", "rescore"),
    *("resume_from", "force_resume", "ignore_env", "overlap"),
    *("baseline", "fail_on_regression", "shard", "progress"),
)


class Evaluation:
    def __init__(self, cls: type[Eval], keywords: dict[str, Any]) -> None:
        chosen = {name: keywords.pop(name) for name in _RUN_KEYWORDS if name in keywords}
        _check_keywords(keywords)
        self._stream = sys.stderr if chosen.pop("progress", True) else None
        settings = _settings(chosen)
        self._watcher = InputWatcher()
        try:
            self._watcher.report_to(self._saw, settings)
            self._watcher.report_caller()
            self._begin(cls, keywords, settings)
        except BaseException:
            self._watcher.stop()
            raise

    def _saw(self, inputs: Inputs) -> None:
        # What is seen before the run begins reaches its header through EarlierResults.
        if hasattr(self, "_recorder"):
            self._recorder.saw(inputs)

    def _begin(self, cls: type[Eval], keywords: dict[str, Any], settings: RunSettings) -> None:
        secrets = Secrets()
        plans = make_plans(cls, keywords, settings.root, secrets)
        _refuse_fixtures(plans[0], rescoring=bool(settings.rescore))
        self._cases = [case for case in plans[0].cases if in_shard(case.id, settings.shard)]
        self._ids = [case.id for case in self._cases]
        selections = [Selection(plan.result, self._ids) for plan in plans]
        self._sweeps: list[Sweep] = []
        scope = Scope(paths=[plans[0].result.node_id], collected=[plan.key for plan in plans])
        self._recorder = RunRecorder(
            settings,
            selections,
            secrets,
            watcher=self._watcher,
            scope=scope,
            on_store_error=self._stop,
        )
        self._launcher = Launcher(self._recorder, secrets)
        self._plans = plans

    def run(self) -> Report:
        self._prepare(None)
        with interrupts.watching_ctrl_c():
            return self._run()

    async def run_async(self) -> Report:
        import asyncio

        from pytest_evals.engine.threads import DaemonPool

        self._prepare(asyncio.get_running_loop())
        pool = DaemonPool()
        running = pool.submit(self._run)
        try:
            report: Report = await asyncio.wrap_future(running)
            return report
        except asyncio.CancelledError:
            for sweep in self._sweeps:
                sweep.halt()
            if running.cancel():
                self._finish("The run was interrupted.")
            else:
                running.exception()  # It returns once the run is stored.
            raise
        finally:
            pool.shutdown()

    def _prepare(self, loop: "AbstractEventLoop | None") -> None:
        self._sweeps = [self._launcher.sweep(plan, plan.concurrency, loop) for plan in self._plans]

    def _run(self) -> Report:
        recorder = self._recorder
        progress = Progress(recorder.tally, self._stream, recorder.sync, mid_line=False)
        problem: str | None = "The run was interrupted."
        try:
            for sweep in self._sweeps:
                briefing = recorder.briefing(sweep.plan.key, self._ids, ordered=False)
                sweep.run_all(self._cases, briefing)
                sweep.close()
            problem = None
        finally:
            progress.close()
            self._finish(problem)
        self._hint()
        return Report(recorder.run, recorder.path, recorder.baseline)

    def _finish(self, problem: str | None) -> None:
        recorder = self._recorder
        for sweep in self._sweeps:
            sweep.halt()
        self._watcher.stop()
        recorder.seal()
        if problem:
            recorder.note_problem(problem)
        for results in recorder.results.values():
            for result in results.values():
                recorder.record(result)
        recorder.conclude()
        recorder.save()

    def _stop(self) -> None:
        for sweep in self._sweeps:
            sweep.stop()

    def _hint(self) -> None:
        for sweep in self._sweeps:
            hint = concurrency_hint(sweep.plan.result, sweep.idle_seconds)
            if hint and self._stream and sweep.plan.options.concurrency is None:
                print(hint, file=self._stream)


def _check_keywords(keywords: dict[str, Any]) -> None:
    for name, value in keywords.items():
        if name not in Options.__struct_fields__:
            choices = (*Options.__struct_fields__, *_RUN_KEYWORDS)
            raise DeclarationError(
                f"evaluate() has no keyword {name!r}. {suggestion(name, choices)}"
            )
        check_option(name, value, name)


def _settings(chosen: dict[str, Any]) -> RunSettings:
    root = project_root()
    tags = chosen.pop("tags", None) or []
    for name in ("baseline", "rescore", "resume_from"):
        if isinstance(report := chosen.get(name), Report):
            chosen[name] = report.path
    for name in ("name", "notes"):
        if chosen.get(name) is not None:
            chosen[name] = str(chosen[name])
    ignored = chosen.pop("ignore_env", None) or []
    if isinstance(ignored, str):
        ignored = ignored.split()
    return RunSettings(
        ignore_env=[*ignored_variables_in_ini(root), *ignored],
        root=root,
        eval_dir=Path(chosen.pop("eval_dir", None) or root / DEFAULT_FOLDER).absolute(),
        tags=[tags] if isinstance(tags, str) else [str(tag) for tag in tags],
        shard=parse_shard(chosen.pop("shard", None)),
        **chosen,
    )


def _refuse_fixtures(plan: Plan, *, rescoring: bool) -> None:
    if fixtures := plan.fixtures(rescoring=rescoring):
        raise DeclarationError(
            f"{plan.cls.__name__} asks for the fixture {fixtures[0]!r}, and fixtures need pytest. "
            "Run it with `pytest --evals`, or give that parameter a default."
        )
