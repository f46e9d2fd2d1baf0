"""`Eval.evaluate()`: a whole run from Python, with no pytest."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_evals.declare.methods import EvalMethods
from pytest_evals.declare.options import Options, check_option
from pytest_evals.declare.plan import Plan
from pytest_evals.declare.planning import make_plans
from pytest_evals.engine.events import KeptApart
from pytest_evals.engine.inputs import InputWatcher
from pytest_evals.engine.interrupts import interrupts
from pytest_evals.engine.jobs import CaseJob
from pytest_evals.engine.overlap import may_overlap
from pytest_evals.engine.progress import Progress
from pytest_evals.engine.recorder import RunRecorder, Selection
from pytest_evals.engine.reuse import make_job
from pytest_evals.engine.runner import Runner
from pytest_evals.engine.settings import (
    RunSettings,
    ignored_variables_in_ini,
    in_shard,
    parse_shard,
)
from pytest_evals.engine.stopping import INTERRUPTED
from pytest_evals.errors import DeclarationError, suggestion
from pytest_evals.report import Report
from pytest_evals.reports.text import printable
from pytest_evals.store.records import Scope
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
    """One run of one Eval class and its variants. Making it checks all that can be checked."""

    def __init__(self, cls: type[EvalMethods], keywords: dict[str, Any]) -> None:
        chosen = {name: keywords.pop(name) for name in _RUN_KEYWORDS if name in keywords}
        _check_keywords(keywords)
        self._stream = sys.stderr if chosen.pop("progress", True) else None
        self._settings = _settings(chosen)
        secrets = Secrets()
        self._watcher = InputWatcher()
        self._recorder = RunRecorder(self._settings, secrets, self._watcher)
        self._runner = Runner(self._recorder.watch, secrets)
        self._recorder.on_stop = self._runner.stop
        try:
            self._watcher.report_caller()
            self._plans = make_plans(cls, keywords, self._settings.root, secrets)
            self._begin()
        except BaseException:
            self._watcher.stop()
            raise

    def _begin(self) -> None:
        first = self._plans[0]
        _refuse_fixtures(first, rescoring=bool(self._settings.rescore))
        self._cases = [case for case in first.cases if in_shard(case.id, self._settings.shard)]
        ids = [case.id for case in self._cases]
        scope = Scope(paths=[first.result.node_id], collected=[plan.key for plan in self._plans])
        self._recorder.begin([Selection(plan.result, ids) for plan in self._plans], scope)

    def run(self) -> Report:
        with interrupts.watching_ctrl_c():
            return self._run(None)

    async def run_async(self) -> Report:
        """Wait for the run in a thread, so that the caller's loop is free to run its trials."""
        # A sync eval is spared the import of asyncio.
        import asyncio

        from pytest_evals.engine.threads import DaemonPool

        pool = DaemonPool()
        running = pool.submit(self._run, asyncio.get_running_loop())
        try:
            report: Report = await asyncio.wrap_future(running)
            return report
        except asyncio.CancelledError:
            self._recorder.stop(INTERRUPTED)
            if running.cancel():
                self._recorder.finish()
            # The loop has to go on until the run is stored, as environments are torn down on it.
            while not running.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(0.01)
            raise
        finally:
            pool.shutdown()

    def _run(self, loop: "AbstractEventLoop | None") -> Report:
        recorder = self._recorder
        progress = Progress(recorder.tally, self._stream, recorder.sync, mid_line=False)
        try:
            for batch in self._batches():
                self._runner.run_all(self._jobs(batch, loop))
        except BaseException:
            recorder.stop(INTERRUPTED)
            raise
        finally:
            self._runner.close()
            progress.close()
            recorder.finish()
        if self._stream:
            for hint in recorder.hints.lines(recorder.run):
                print(printable(hint), file=self._stream)
        return Report(recorder.run, recorder.path, recorder.baseline)

    def _batches(self) -> Iterator[list[Plan]]:
        """The variants, in groups that may overlap."""
        batch = self._plans[:1]
        for plan in self._plans[1:]:
            if may_overlap(batch[0], plan, across_targets=self._settings.overlap):
                batch.append(plan)
                continue
            if may_overlap(batch[0], plan, across_targets=True):
                self._runner.publish(KeptApart(tuple(member.key for member in batch)))
            yield batch
            batch = [plan]
        yield batch

    def _jobs(self, batch: list[Plan], loop: "AbstractEventLoop | None") -> Iterator[CaseJob]:
        for plan in batch:
            setup = self._runner.set_up(plan, loop=loop)
            earlier = self._recorder.earlier_work(plan.key, may_reorder=True)
            for case in self._cases:
                yield make_job(setup, case, earlier)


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
