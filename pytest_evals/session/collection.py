"""Finding evals, and working out which of their cases this run selected."""

from collections.abc import Generator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import pytest

from pytest_evals.declare.meta import is_abstract
from pytest_evals.declare.methods import EvalMethods
from pytest_evals.declare.plan import Plan
from pytest_evals.declare.planning import make_plans
from pytest_evals.engine.recorder import Selection
from pytest_evals.engine.settings import in_shard
from pytest_evals.reports.text import printable
from pytest_evals.session.flags import Flags
from pytest_evals.session.messages import Listing, Manifest
from pytest_evals.session.module_clashes import ModuleClashes
from pytest_evals.session.nodes import CaseItem, EvalClass, EvalFile, RunsItems, is_eval_file
from pytest_evals.session.scope import ScopeRecorder
from pytest_evals.store.git import relative_name
from pytest_evals.values.secrets import Secrets


class Collection:
    """Turns Eval classes into pytest's nodes, and lists what was selected in a `Manifest`."""

    item_runner: RunsItems

    def __init__(self, config: pytest.Config, flags: Flags, secrets: Secrets) -> None:
        self.scope = ScopeRecorder(config, flags.settings.root)
        self.clashes = ModuleClashes(config)
        self._config = config
        self._flags = flags
        self._secrets = secrets
        # Each Eval class, and the node id under which it was first seen.
        self._found: dict[type[EvalMethods], str] = {}
        self._plans: dict[str, list[Plan]] = {}
        # Evals that lost cases to --eval-shard: a shard lists them even if it has none.
        self._sharded: set[str] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
        nodes = yield
        is_taken = any(type(node).collect is pytest.Module.collect for node in nodes)
        if not is_taken and is_eval_file(self._config, file_path):
            return [*nodes, self._eval_file(file_path, parent, holds_tests=False)]
        return nodes

    def pytest_pycollect_makemodule(
        self, module_path: Path, parent: pytest.Collector
    ) -> EvalFile | None:
        if is_eval_file(self._config, module_path):
            return self._eval_file(module_path, parent, holds_tests=True)
        return None

    def _eval_file(self, path: Path, parent: pytest.Collector, *, holds_tests: bool) -> EvalFile:
        node = EvalFile.from_parent(parent, path=path)
        node.holds_tests = holds_tests
        return node

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Module | pytest.Class, name: str, obj: Any
    ) -> list[EvalClass] | None:
        # Not isinstance(), which would wake lazy proxies among a module's globals.
        if not (issubclass(type(obj), type) and issubclass(obj, EvalMethods)):
            return None
        # A class made by a function belongs to the file that gives it a name.
        is_imported = obj.__module__ != collector.module.__name__
        if is_abstract(obj) or (is_imported and "<locals>" not in obj.__qualname__):
            return []
        node = EvalClass.from_parent(collector, name=name)
        node.plans_of, node.item_runner = self._plans_of, self.item_runner
        node.is_rescored = bool(self._flags.settings.rescore)
        return [node] if self._found.setdefault(obj, node.nodeid) == node.nodeid else []

    def _plans_of(self, node: EvalClass) -> list[Plan]:
        # pytest collects a class once for each argument that names it.
        if node.nodeid not in self._plans:
            root = self._flags.settings.root
            plans = make_plans(node.obj, self._flags.overrides, root, self._secrets)
            for plan in plans:
                result = plan.result
                result.name, result.file = node.getmodpath(), relative_name(node.path, root)
                result.node_id = f"{result.file}::{node.nodeid.partition('::')[2]}"
                plan.key = result.key
            self._plans[node.nodeid] = plans
        return self._plans[node.nodeid]

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.failed:
            self._secrets.refresh()
            text = str(report.longrepr)
            if (masked := self._secrets.mask(text)) != text or isinstance(collector, EvalClass):
                report.longrepr = printable(masked)
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        shard = self._flags.settings.shard
        kept, elsewhere, seen = [], [], set()
        for item in items:
            if not isinstance(item, CaseItem):
                kept.append(item)
            elif not in_shard(item.case.id, shard):
                elsewhere.append(item)
                self._sharded.add(item.plan.key)
            elif item.nodeid not in seen:  # Named twice, a case is still paid for once.
                seen.add(item.nodeid)
                kept.append(item)
        # If a plugin has shuffled the variants together, no case could run ahead of the next.
        siblings = groupby(kept, key=lambda item: item.parent)
        items[:] = [item for _, group in siblings for item in sorted(group, key=_variant_number)]
        if elsewhere:
            self._config.hook.pytest_deselected(items=elsewhere)

    def manifest(self, items: Sequence[pytest.Item]) -> Manifest:
        chosen: dict[str, list[CaseItem]] = {key: [] for key in self._sharded}
        for item in items:
            if isinstance(item, CaseItem):
                chosen.setdefault(item.plan.key, []).append(item)
                item.parent.settled_hooks = item.ihook
        plans = [plan for plans in self._plans.values() for plan in plans]
        listings = [self._listing(plan, chosen[plan.key]) for plan in plans if plan.key in chosen]
        shard = self._flags.settings.shard
        whole = sum(in_shard(case.id, shard) for plan in plans for case in plan.cases)
        lacks_cases = sum(map(len, chosen.values())) < whole
        reruns_failures = self._reruns_failures()
        skips_passed_cases = lacks_cases and self._config.getoption("stepwise", False)
        return Manifest(
            listings,
            found=len(self._found),
            scope=self.scope.scope([plan.key for plan in plans], skips_files=reruns_failures),
            partial=lacks_cases or len(self._plans) < len(self._found) or reruns_failures,
            chosen_by_outcome=reruns_failures or skips_passed_cases,
            conftests=self._conftests(),
        )

    def _conftests(self) -> list[str]:
        relay = self._config.pluginmanager.hook
        hooks = [hook for name, hook in vars(relay).items() if "pytest_evals_" in name]
        names = {one.plugin_name for hook in hooks for one in hook.get_hookimpls()}
        paths = sorted(Path(name) for name in names if name.endswith("conftest.py"))
        return [relative_name(path, self._config.rootpath) for path in paths]

    def _listing(self, plan: Plan, items: list[CaseItem]) -> Listing:
        if items and items[0].parent.why_serial:
            plan.result.concurrency = 1
        return Listing(
            Selection(plan.result, [item.case.id for item in items]),
            node_ids=[item.nodeid for item in items],
            positions=[item.case.position for item in items],
        )

    def _reruns_failures(self) -> bool:
        # --lf does not even collect files without failures.
        config = self._config
        return bool(config.getoption("lf", False) and config.cache.get("cache/lastfailed", None))


def _variant_number(item: pytest.Item) -> int:
    if not isinstance(item, CaseItem) or item.plan.variant is None:
        return 0
    return list(item.plan.options.variants).index(item.plan.variant)
