"""The files that flags ask for: checked and cleared before a run, and written after it."""

import os
import re
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path

import pytest

from pytest_evals.engine.recorder import RunRecorder
from pytest_evals.errors import EvalsError, StoreError
from pytest_evals.reports.export import is_step_summary, write_reports
from pytest_evals.store.files import write_run
from pytest_evals.store.runs import is_in_a_store

_RUNS_IN_HISTORY = 200
# How our outputs begin. Any other file may yet turn out to be a dataset.
_OURS = re.compile(
    rb'\{\s*"format":|\xef\xbb\xbf"file","eval",|\s*<!doctype html>|## \S+ Evals: '
    rb"|<\?xml[^>]*>\s*<testsuite"
)


class Outputs:
    """The report files of a run.

    A run that is killed or refused must not leave an earlier run's file in place of its own. So
    files that look like our output are removed at once, and any others after collection has shown
    that none of them is a dataset.

    Attributes:
        junit: The file that pytest itself writes for --junitxml, if any.
    """

    def __init__(self, config: pytest.Config) -> None:
        here = config.invocation_params.dir

        def path_of(option: str) -> Path | None:
            text = config.getoption(f"eval_{option}")
            return here / os.path.expanduser(text) if text else None

        kinds = ("json", "html", "markdown", "csv")
        self._paths = {kind: path for kind in kinds if (path := path_of(kind))}
        junit = config.getoption("xmlpath", None)
        self.junit = here / os.path.expanduser(os.path.expandvars(junit)) if junit else None
        taken = {f"--eval-{flag}'s file": path_of(flag) for flag in ("baseline", "rescore")}
        taken["--eval-resume-from's file"] = path_of("resume_from")
        for kind, path in self._paths.items():
            if path.is_dir() or path.suffix == ".py" or path.name == "-" or is_in_a_store(path):
                raise EvalsError(f"--eval-{kind} needs the path of a file to write, not {path}.")
            _refuse_clash(kind, path, taken)
            taken[f"--eval-{kind}'s file"] = path

    def clear_earlier_runs(self) -> None:
        """Remove the files that are plainly an earlier run's output."""
        paths = [*self._paths.values(), self.junit]
        self._remove(path for path in paths if path and _is_ours(path))

    def clear_all(self, datasets: Mapping[str, Path | None]) -> None:
        """Remove every file that will be written, but refuse to if one is among `datasets`."""
        for kind, path in self._paths.items():
            _refuse_clash(kind, path, datasets)
        self._remove(self._paths.values())

    def _remove(self, paths: Iterable[Path]) -> None:
        for path in paths:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                # A step summary holds other steps' text too.
                if path.is_file() and not is_step_summary(path):
                    path.resolve().unlink()
            except OSError as error:
                raise StoreError(f"Cannot write {path}: {error.strerror}.") from None

    def write(self, recorder: RunRecorder) -> list[str]:
        """Write every file that can be written, and return what went wrong."""
        errors = []
        for kind, path in self._paths.items():
            try:
                if kind == "json":
                    write_run(path, recorder.run)
                    continue
                recent = islice(recorder.store.newest_first(), _RUNS_IN_HISTORY * (kind == "html"))
                history = [entry.summary for entry in recent][::-1]
                write_reports(
                    recorder.run, baseline=recorder.baseline, history=history, **{kind: path}
                )
            except EvalsError as error:
                errors.append(str(error))
        return errors


def _refuse_clash(kind: str, path: Path, others: Mapping[str, Path | None]) -> None:
    for what, other in others.items():
        if other and os.path.realpath(other) == os.path.realpath(path):
            raise EvalsError(f"--eval-{kind} would overwrite {what}. Use another path.")


def _is_ours(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return bool(_OURS.match(file.read(64)))
