"""Putting the parts together for one `pytest --evals` process."""

import gc

import pytest

from pytest_evals.engine.inputs import InputWatcher
from pytest_evals.errors import EvalsError
from pytest_evals.session.collection import Collection
from pytest_evals.session.flags import intended_root, only_looks, read_flags
from pytest_evals.session.masking import Masking
from pytest_evals.session.outputs import Outputs
from pytest_evals.session.running import CaseRunner
from pytest_evals.session.tidy import TidyReports
from pytest_evals.session.tries import FreshFixtures
from pytest_evals.values.secrets import Secrets

_WATCHER = pytest.StashKey[InputWatcher]()


def watcher_of(config: pytest.Config) -> InputWatcher:
    if _WATCHER not in config.stash:
        config.stash[_WATCHER] = InputWatcher()
        config.add_cleanup(config.stash[_WATCHER].stop)
    return config.stash[_WATCHER]


def install(config: pytest.Config) -> None:
    """A serial run has both a controller and a runner; under xdist each process has one."""
    is_worker = hasattr(config, "workerinput")
    try:
        # Before any file is removed: whether it exists is what misleads pytest.
        root = intended_root(config)
        outputs = Outputs(config)
        try:
            flags = read_flags(config, root)
        except EvalsError:
            if not (is_worker or only_looks(config)):
                outputs.clear_earlier_runs()
            raise
    except EvalsError as error:
        raise pytest.UsageError(str(error)) from None
    # The modules loaded so far will never be garbage, so full collections need not scan them.
    gc.freeze()
    config.add_cleanup(gc.unfreeze)
    secrets = Secrets()
    register = config.pluginmanager.register
    collection = Collection(config, flags, secrets)
    register(collection, "evals-collection")
    register(collection.scope, "evals-scope")
    register(collection.clashes, "evals-clashes")
    register(Masking(config, secrets), "evals-masking")
    if not only_looks(config):
        register(FreshFixtures(config), "evals-tries")
    register(TidyReports(config), "evals-tidy")
    if is_worker:
        from pytest_evals.session.worker import ControllerLink

        link = ControllerLink(config, collection)
        variables = config.workerinput["evals_variables"]  # type: ignore[attr-defined]
        watcher_of(config).report_to(link.saw, flags.settings, variables)
        link.runner = collection.runner = CaseRunner(config, link, secrets)
        register(link, "evals-link")
        register(link.runner, "evals-runner")
        return
    from pytest_evals.session.controller import Controller
    from pytest_evals.session.terminal import Terminal

    controller = Controller(config, flags, outputs, secrets, collection, watcher_of(config))
    register(controller, "evals-recorder")
    register(Terminal(config, controller), "evals-terminal")
    if _is_distributed(config):
        from pytest_evals.session.workers import Workers

        controller.crew = Workers(config, controller)
        register(controller.crew, "evals-workers")
    else:
        controller.crew = collection.runner = CaseRunner(config, controller, secrets)
        register(controller.crew, "evals-runner")
    if outputs.junit:
        from pytest_evals.session.junit import Junit

        register(Junit(outputs.junit, controller, secrets), "evals-junit")


def _is_distributed(config: pytest.Config) -> bool:
    return (
        config.getoption("dist", "no") != "no"
        and bool(config.getoption("tx", None))
        and not config.getoption("collectonly")
    )
