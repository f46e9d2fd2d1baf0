"""Recording where pytest looked, so that an eval that is gone differs from one not asked for."""

import os
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_evals.session.nodes import EvalFile
from pytest_evals.store.git import relative_name
from pytest_evals.store.records import Scope


class ScopeRecorder:
    """Watches collection for the paths that pytest was given, ignored or found to skip themselves.

    An eval that the baseline has and the run lacks is a regression only if it lay in this scope.
    """

    def __init__(self, config: pytest.Config, root: Path) -> None:
        self._config = config
        self._root = root
        # The files and folders that pytest was given, as it resolved them.
        self._given: set[Path] = set()
        self._ignored: set[Path] = set()
        self._skipped: list[pytest.Collector] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_ignore_collect(
        self, collection_path: Path
    ) -> Generator[None, bool | None, bool | None]:
        is_ignored = yield
        may_hold_evals = collection_path.suffix == ".py" or collection_path.is_dir()
        if is_ignored and may_hold_evals and collection_path.name != "__pycache__":
            self._ignored.add(collection_path)
        return is_ignored

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.File | pytest.Directory):
            if collector.session.isinitpath(collector.path):
                self._given.add(collector.path)
            if report.skipped:
                self._skipped.append(collector)
        return report

    def scope(self, collected: list[str], *, skips_files: bool) -> Scope:
        """With `skips_files`, as under --lf, pytest did not open every file on its paths."""
        eval_files = {node.path for node in self._skipped if isinstance(node, EvalFile)}
        return Scope(
            paths=[] if skips_files else self._paths(),
            collected=collected,
            ignored=self._names(self._ignored),
            skipped=self._names({node.path for node in self._skipped}),
            skipped_eval_files=self._names(eval_files),
        )

    def _paths(self) -> list[str]:
        config = self._config
        here = config.invocation_params.dir
        # With no path given, the user means every eval. `testpaths` may have lost some of them.
        if config.args_source is not config.ArgsSource.ARGS:
            return self._names({here, *self._given})
        given, node_ids = set(self._given), []
        for argument in config.args:
            file, _, names = argument.partition("::")
            if names and file not in config.args:
                path = Path(os.path.abspath(here / file))
                given.discard(path)
                node_ids.append(f"{relative_name(path, self._root)}::{names}")
        return self._names(given) + node_ids

    def _names(self, paths: set[Path]) -> list[str]:
        return sorted(relative_name(path, self._root) for path in paths)
