"""Hooks for a conftest.py or a plugin. All are called in the controlling process's main thread."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from collections.abc import Mapping

    from pytest_evals.report import Report
    from pytest_evals.store.records import CaseResult, Run


@pytest.hookspec
def pytest_evals_score(result: CaseResult, name: str, value: float) -> None:
    """Called once for each score of each case, before `pytest_evals_case_finished`."""


@pytest.hookspec
def pytest_evals_case_finished(result: CaseResult) -> None:
    """Called once for each case that has a result, whatever its status."""


@pytest.hookspec
def pytest_evals_metrics(report: Report) -> Mapping[str, Any] | None:
    """Return further metrics for one eval. They are stored, and `Meta.gates` can name them."""


@pytest.hookspec
def pytest_evals_run_finished(run: Run) -> None:
    """Called once, with the verdict, after the run is stored. An interrupted run counts too."""
