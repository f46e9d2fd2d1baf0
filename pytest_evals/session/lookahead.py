"""Which items may start before pytest reaches them, with the results of a run in order."""

import inspect
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import pytest
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

from pytest_evals.engine.overlap import may_overlap
from pytest_evals.engine.project_files import is_library
from pytest_evals.session.nodes import CaseItem

# These marks change nothing in how a case runs, or are dealt with by other checks.
_HARMLESS_MARKS = frozenset({"evals", "skip", "skipif", "usefixtures", "xfail"})
_RUNTEST_HOOKS = ("pytest_runtest_protocol", "pytest_runtest_setup", "pytest_runtest_call")


class Batch(NamedTuple):
    """Items that are handed to the engine together. The first is the one that pytest is running."""

    items: list[CaseItem]
    #: Whether the next eval would have joined them under `--eval-overlap`.
    lacks_overlap_flag: bool = False


class Lookahead:
    """Extends the item that pytest is running into a batch.

    pytest has set up only that item, the leader. The items after it join for as long as their own
    set-up would change nothing. The batch ends at an ordinary test, and at an eval that differs
    from the leader's in any of these:

    - the target, unless `--eval-overlap` is given;
    - the time limit;
    - the fixtures that would be live, and the event loop that they give it;
    - the marks that a plugin may act on.

    Items that their marks will skip are passed over.

    A hook of the project's own around each test could tell evals apart by anything. So under one,
    evals overlap only with `--eval-overlap`, and only if all their marks are the same.
    """

    def __init__(self, config: pytest.Config, own_markers: list[str], *, overlap: bool) -> None:
        """`own_markers` is the ini option `markers`, as it was before plugins added theirs."""
        self._config = config
        self._own_markers = own_markers
        self._overlap = overlap

    def batch(self, leader: CaseItem, upcoming: Iterable[pytest.Item]) -> Batch:
        items = [leader]
        latest = leader
        for item in upcoming:
            if not isinstance(item, CaseItem) or item.job:
                break
            # The cases of one eval are alike, unless a hook has marked some of them.
            is_alike = item.plan is latest.plan and not (item.own_markers or latest.own_markers)
            if not is_alike:
                if _is_skipped(item):
                    continue
                if not self._may_join(leader, item, across_targets=self._overlap):
                    return Batch(items, self._may_join(leader, item, across_targets=True))
            items.append(item)
            latest = item
        return Batch(items)

    def _may_join(self, leader: CaseItem, item: CaseItem, *, across_targets: bool) -> bool:
        is_another_eval = item.plan is not leader.plan
        if is_another_eval and not may_overlap(
            leader.plan, item.plan, across_targets=across_targets
        ):
            return False
        if item.parent is leader.parent:
            return self._marks(leader, all_count=False) == self._marks(item, all_count=False)
        if not item.parent.fixtures.are_live_under(leader.parent.fixtures):
            return False
        leaders_hooks, hooks = project_hooks(leader), project_hooks(item)
        if hooks != leaders_hooks or (hooks and not across_targets):
            return False
        return self._marks(leader, all_count=bool(hooks)) == self._marks(
            item, all_count=bool(hooks)
        )

    def _marks(self, item: CaseItem, *, all_count: bool) -> list[tuple[str, str]]:
        # Arguments are compared as text, since some objects refuse to be compared.
        return sorted(
            (mark.name, repr((mark.args, mark.kwargs)))
            for mark in item.iter_markers()
            if mark.name not in _HARMLESS_MARKS and (all_count or mark.name in self._plugin_marks)
        )

    @cached_property
    def _plugin_marks(self) -> set[str]:
        lines = set(self._config.getini("markers")).difference(self._own_markers)
        return {line.partition(":")[0].partition("(")[0].strip() for line in lines}


def project_hooks(item: pytest.Item) -> set[str]:
    """The names of the conftest files and other project plugins with a hook around this item."""
    return {
        implementation.plugin_name
        for name in _RUNTEST_HOOKS
        for implementation in getattr(item.ihook, name).get_hookimpls()
        if not is_library(inspect.getfile(inspect.unwrap(implementation.function)))
    }


def _is_skipped(item: CaseItem) -> bool:
    """Whether the item's marks will end it at its set-up, before its case is called."""
    try:
        if evaluate_skip_marks(item):
            return True
        xfail = evaluate_xfail_marks(item)
    except (Exception, pytest.fail.Exception):  # pytest reports a faulty mark at the set-up.
        return True
    return bool(xfail and not xfail.run and not item.config.getoption("runxfail"))
