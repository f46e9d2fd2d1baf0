"""The collection tree: an eval file, its Eval classes, and one item for each case."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import pytest

from pytest_evals.declare.methods import EvalMethods
from pytest_evals.declare.plan import Plan
from pytest_evals.declare.rows import PlannedCase
from pytest_evals.engine.jobs import CaseJob
from pytest_evals.engine.tracebacks import format_error
from pytest_evals.errors import DeclarationError
from pytest_evals.session.fixtures import Fixtures
from pytest_evals.session.flags import is_debugging
from pytest_evals.store.node_ids import case_name
from pytest_evals.store.records import CaseResult


class RunsItems(Protocol):
    """What an item hands its phases to. `ItemRunner` implements it."""

    def set_up(self, item: "CaseItem") -> None: ...
    def run(self, item: "CaseItem") -> None: ...
    def describe_failure(self, item: "CaseItem", error: BaseException) -> object: ...


def is_eval_file(config: pytest.Config, path: Path) -> bool:
    return path.suffix == ".py" and any(map(path.match, config.getini("eval_files")))


class EvalFile(pytest.Module):
    """A file that matches the ini option `eval_files`."""

    # In a file that pytest would not have looked at, `test_set()` is a dataset, not a test.
    holds_tests = False

    def istestfunction(self, obj: object, name: str) -> bool:
        return self.holds_tests and super().istestfunction(obj, name)

    def istestclass(self, obj: object, name: str) -> bool:
        return self.holds_tests and super().istestclass(obj, name)


class EvalClass(pytest.Class):
    """An Eval class. It yields an item for each case of each variant."""

    # The `Collection` that makes the node sets these three.
    plans_of: Callable[["EvalClass"], list[Plan]]
    item_runner: RunsItems
    is_rescored: bool
    fixtures: Fixtures
    # pytest builds a hook proxy on each use. Once every conftest.py is loaded, one will do.
    settled_hooks: Any = None

    def collect(self) -> Iterable[pytest.Item]:
        self.add_marker("evals")
        plans = self.plans_of(self)
        self.case_keywords = dict(self.keywords)
        self._register_fixture_methods(plans[0].cls)
        self.fixtures = Fixtures(self, plans[0], rescoring=self.is_rescored)
        return [
            CaseItem.from_parent(self, plan=plan, case=case)
            for plan in plans
            for case in plan.cases
        ]

    def _register_fixture_methods(self, cls: type[EvalMethods]) -> None:
        # pytest passes over a class that has a constructor.
        self.obj = type(cls.__name__, (cls,), {"__init__": object.__init__, "__test__": True})
        self._class = cls
        try:
            super().collect()
        finally:
            self.obj = cls

    def newinstance(self) -> EvalMethods:
        return self._class()

    def istestfunction(self, obj: object, name: str) -> bool:
        return False

    def istestclass(self, obj: object, name: str) -> bool:
        return False

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], *_: Any) -> str:
        error = excinfo.value
        text = str(error) if isinstance(error, DeclarationError) else format_error(error)
        return text if text.startswith(self.obj.__name__) else f"{self.name}: {text}"

    def teardown(self) -> None:
        self.fixtures.release()

    @cached_property
    def why_serial(self) -> str | None:
        """Why its cases cannot overlap, whatever its concurrency; None if they can."""
        name = self.fixtures.per_case
        if is_debugging(self.config):
            return "the debugger is on"
        if name and self.fixtures.is_autouse:
            return (
                f"the autouse fixture {name!r} is function-scoped. Set "
                "Meta.autouse = False to leave such fixtures out"
            )
        if name:
            return (
                f"it asks for the function-scoped fixture {name!r}. Give that a wider "
                "scope (Meta.autouse = False leaves out only autouse fixtures)"
            )
        return None

    @cached_property
    def place(self) -> tuple[str, int]:
        """The file, as reports name it, and the line."""
        line = getattr(self.obj, "__firstlineno__", None)
        if line is None:
            line = _line_of_class(self.path.read_bytes(), self.obj.__name__)
        return self.nodeid.partition("::")[0], line - 1


def _line_of_class(source: bytes, name: str) -> int:
    # inspect would parse the whole file, with any dataset that is written in it.
    return source.count(b"\n", 0, max(0, source.find(f"class {name}(".encode()))) + 1


class CaseItem(pytest.Item):
    """One case of one eval or variant.

    It looks enough like a test method for fixtures and plugins to treat it as one.
    """

    parent: EvalClass
    originalname = "case"
    # Set once the engine has the case, and dropped when pytest has its report.
    job: CaseJob | None = None
    # Kept for a plugin that runs the item again, which then gets the same outcome.
    result: CaseResult | None = None
    # With function-scoped fixtures, each try is a round of set-up, call and teardown.
    has_tries_left = False
    # What a fixture raised as it was torn down between two such rounds.
    teardown_error: BaseException | None = None
    # pytest-timeout's limit.
    time_limit: float | None = None

    def __init__(self, *, parent: EvalClass, plan: Plan, case: PlannedCase) -> None:
        name = case_name(case.id, plan.variant)
        super().__init__(name, parent, nodeid=f"{parent.nodeid}::{name}")
        # Each of an item's three reports copies its keywords, and pytest's own mapping is slow.
        self.keywords = {name: True, **parent.case_keywords}
        self.plan = plan
        self.case = case

    def setup(self) -> None:
        self.parent.item_runner.set_up(self)

    def runtest(self) -> None:
        __tracebackhide__ = True
        self.parent.item_runner.run(self)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return self.parent.item_runner.describe_failure(self, excinfo.value)

    # Called for a fixture's error. pytest's own form is slow, and shows arguments such as keys.
    _repr_failure_py = repr_failure

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, self.parent.place[1], f"{self.parent.name}.{self.name}"

    @cached_property
    def location(self) -> tuple[str, int, str]:
        return (self.parent.place[0], *self.reportinfo()[1:])

    @property
    def ihook(self) -> Any:
        return self.parent.settled_hooks or super().ihook

    @property
    def _fixtureinfo(self) -> Any:
        return self.parent.fixtures.info

    @property
    def fixturenames(self) -> list[str]:
        return list(self.parent.fixtures.info.names_closure)

    @property
    def module(self) -> Any:
        return self.parent.module

    @property
    def cls(self) -> type[EvalMethods]:
        return self.plan.cls

    @cached_property
    def instance(self) -> EvalMethods:
        return self.plan.instance()

    @property
    def function(self) -> Any:
        uses_score = self.plan.score_fixtures and not self.plan.predict_fixtures
        return self.plan.cls.score if uses_score else self.plan.cls.predict

    obj = function
