"""Which items may start before pytest reaches them, with the results of a run in order."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import pytest

from pytest_evals.engine.overlap import may_overlap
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
    - the fixtures that would be live;
    - the marks that a plugin may act on.

    A `conftest.py` with its own hook around each test could tell evals apart by anything. So under
    one, evals overlap only with `--eval-overlap`, and only if all their marks are the same.
    """

    def __init__(self, config: pytest.Config, own_markers: list[str], *, overlap: bool) -> None:
        """`own_markers` is the ini option `markers`, as it was before plugins added theirs."""
        self._config = config
        self._own_markers = own_markers
        self._overlap = overlap

    def batch(self, leader: CaseItem, upcoming: Iterable[pytest.Item]) -> Batch:
        items = [leader]
        joined = {leader.plan}
        for item in upcoming:
            if not isinstance(item, CaseItem) or item.was_looked_at:
                break
            if item.plan not in joined:
                if not self._may_join(leader, item, across_targets=self._overlap):
                    return Batch(items, self._may_join(leader, item, across_targets=True))
                joined.add(item.plan)
            item.was_looked_at = True
            # The marks of the leader's class have let the leader run, so they let this item too.
            marks = item.own_markers if item.parent is leader.parent else item.iter_markers()
            if not any(map(_may_skip, marks)):
                items.append(item)
        return Batch(items)

    def _may_join(self, leader: CaseItem, item: CaseItem, *, across_targets: bool) -> bool:
        if not may_overlap(leader.plan, item.plan, across_targets=across_targets):
            return False
        if item.parent is leader.parent:
            return True
        if not item.parent.fixtures.are_live_under(leader.parent.fixtures):
            return False
        leaders_hooks, hooks = _conftest_hooks(leader), _conftest_hooks(item)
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


def _conftest_hooks(item: pytest.Item) -> set[str]:
    """The path of each conftest.py that has a hook around this item."""
    hooks = (getattr(item.ihook, name) for name in _RUNTEST_HOOKS)
    plugins = {
        implementation.plugin_name for hook in hooks for implementation in hook.get_hookimpls()
    }
    return {name for name in plugins if name.endswith("conftest.py")}


def _may_skip(mark: pytest.Mark) -> bool:
    if mark.name == "skipif":
        conditions = mark.args or (mark.kwargs.get("condition", True),)
        # A condition in a string is evaluated only when the item is set up.
        return any(conditions)
    return mark.name == "skip" or (mark.name == "xfail" and not mark.kwargs.get("run", True))
