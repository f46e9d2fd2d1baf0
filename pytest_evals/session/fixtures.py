"""An eval's fixtures. pytest has no public way to give them to an item that is not a function."""

import dataclasses
import inspect
import sys
from contextlib import suppress
from typing import Any

import pytest
from _pytest.fixtures import TopRequest

from pytest_evals.declare.plan import Plan
from pytest_evals.errors import DeclarationError

_USE_VARIANTS = "Evals are not parametrised: use Meta.variants, or a subclass for each value."
_ONE_BACKEND = 'Define a fixture of that name that returns "asyncio".'


class Fixtures:
    """Which fixtures an Eval class uses, and setting them up for one of its items.

    Attributes:
        info: pytest's description of them, as a test function has one.
        per_case: The name of a function-scoped fixture among them, if there is one.
        is_autouse: Whether that fixture applies without having been asked for.
        loop: The event loop of the async fixtures that were last set up, to which they are bound.
    """

    def __init__(self, node: pytest.Class, plan: Plan, *, rescoring: bool) -> None:
        if node.get_closest_marker("parametrize"):
            raise DeclarationError(f"It is marked with parametrize. {_USE_VARIANTS}")
        self._node = node
        asked = {name for mark in node.iter_markers("usefixtures") for name in mark.args}
        names = plan.fixtures(rescoring=rescoring)
        asked |= set(names)
        only = None if plan.options.autouse else asked
        info = self._resolve(node, names, only)
        if (
            self._async_names()
            and node.get_closest_marker("anyio")
            and "anyio_backend" not in info.names_closure
        ):
            # As anyio does for an async test: without this, it leaves async fixtures alone.
            info = self._resolve(node, ("anyio_backend", *names), only)
        for name in info.names_closure:
            if name in info.name2fixturedefs and info.name2fixturedefs[name][-1].params:
                fix = _ONE_BACKEND if name == "anyio_backend" else _USE_VARIANTS
                raise DeclarationError(f"The fixture {name!r} has params. {fix}")
        # A wider fixture cannot depend on a narrower one, so the first level tells.
        per_case = [name for name in info.initialnames if not self._is_wide(name)]
        per_case.sort(key=lambda name: name not in asked)
        self.per_case: str | None = per_case[0] if per_case else None
        self.is_autouse = self.per_case not in asked
        self.loop: Any = None
        # Without a function-scoped fixture, the first item's values serve the whole class.
        self._live: dict[str, Any] | None = None

    def _resolve(self, node: pytest.Class, names: tuple[str, ...], only: set[str] | None) -> Any:
        """With `only`, other function-scoped autouse fixtures are left out."""
        self.info = info = _fixture_info(node, names)
        if only is not None:
            asked = only.union(names)
            kept = [name for name in info.initialnames if name in asked or self._is_wide(name)]
            self.info = dataclasses.replace(info, initialnames=tuple(kept))
            self.info.prune_dependency_tree()
        return self.info

    def _async_names(self) -> set[str]:
        definitions = self.info.name2fixturedefs
        used = definitions.keys() & self.info.names_closure
        return {name for name in used if _is_async(definitions[name][-1].func)}

    def _is_wide(self, name: str) -> bool:
        definitions = self.info.name2fixturedefs.get(name)
        return bool(definitions and definitions[-1].scope != "function")

    def set_up(self, item: pytest.Item) -> None:
        """Leave the fixtures' values in `item.funcargs`."""
        attributes = vars(item)
        if self._live is not None:
            attributes["funcargs"] = self._live
            return
        attributes.pop("instance", None)  # Each try starts afresh.
        attributes["funcargs"] = {}
        if self.info.names_closure:
            request = TopRequest(item, _ispytest=True)  # type: ignore[arg-type]
            # Where fixtures and plugins look for it. pytest drops it after the item's run.
            attributes["_request"] = request
            attributes["_initrequest"] = lambda: None
            request._fillfixtures()
            self.loop = self._loop_of(request)
        if self.per_case is None:
            self._live = attributes["funcargs"]

    def _loop_of(self, request: Any) -> Any:
        """The narrowest loop that an async fixture runs on, which an async test would get too."""
        # A new loop for each case breaks SDK clients, so it takes a fixture that was asked for.
        scopes = ["function"] * (not self.is_autouse) + ["class", "module", "package", "session"]
        awaited = [one for one in request._fixture_defs.values() if _is_async(one.func)]
        anyio_runner = getattr(sys.modules.get("anyio.pytest_plugin"), "_current_runner", None)
        if anyio_runner and any(one.scope in scopes for one in awaited):
            return anyio_runner.get_loop() if hasattr(anyio_runner, "get_loop") else None
        if not request.config.pluginmanager.has_plugin("asyncio"):
            return None
        # Only the request that first ran a fixture lists its loop, so this follows pytest-asyncio.
        default = request.config.getini("asyncio_default_fixture_loop_scope")
        used = {getattr(one.func, "_loop_scope", None) or default or one.scope for one in awaited}
        for scope in (scope for scope in scopes if scope in used):
            with suppress(pytest.FixtureLookupError):
                return request.getfixturevalue(f"_{scope}_scoped_runner").get_loop()
        return None

    def are_live_under(self, current: "Fixtures") -> bool:
        """Whether pytest would go from the current class to this one and change no fixture."""
        theirs = current.info.name2fixturedefs
        for name in self.info.names_closure:
            if name != "request" and name not in current.info.names_closure:
                return False
            if self.info.name2fixturedefs.get(name) != theirs.get(name):
                return False
        # The async fixtures decide on which loop an eval runs.
        if self.per_case or self._async_names() != current._async_names():
            return False
        before, after = set(current._node.listchain()), set(self._node.listchain())
        # Each node has its own teardown among its finalizers. Any other belongs to a fixture.
        finalizers = self._node.session._setupstate.stack
        if any(len(finalizers[node][0]) > 1 for node in before - after):
            return False
        # A package runs the `setup_module` of its `__init__.py` by itself, and not as a fixture.
        return not any(map(_has_package_setup, after - before))

    def release(self) -> None:
        self._live = None


def _has_package_setup(node: object) -> bool:
    return isinstance(node, pytest.Package) and (node.path / "__init__.py").stat().st_size > 0


def _is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def _fixture_info(node: pytest.Class, names: tuple[str, ...]) -> Any:
    def wants_them() -> None: ...

    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    vars(wants_them)["__signature__"] = inspect.Signature(parameters)
    manager: Any = node.session._fixturemanager
    return manager.getfixtureinfo(node, wants_them, None)
