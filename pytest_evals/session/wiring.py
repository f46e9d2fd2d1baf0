"""Putting the parts together for one `pytest --evals` process."""

import pytest

from pytest_evals.engine.events import InputsSeen
from pytest_evals.engine.inputs import InputWatcher
from pytest_evals.engine.recorder import RunRecorder
from pytest_evals.errors import EvalsError
from pytest_evals.session.collection import Collection
from pytest_evals.session.controller import Controller
from pytest_evals.session.flags import Flags, intended_root, only_looks, read_flags
from pytest_evals.session.item_runner import ItemRunner
from pytest_evals.session.lookahead import Lookahead
from pytest_evals.session.masking import Masking
from pytest_evals.session.messages import VARIABLES, Coordinator
from pytest_evals.session.outputs import Outputs
from pytest_evals.session.reporter_load import ReporterLoad
from pytest_evals.session.terminal import Terminal
from pytest_evals.session.tries import FreshFixtures
from pytest_evals.session.worker import ControllerLink
from pytest_evals.values.secrets import Secrets


class Wiring:
    """Makes our plugins and registers them.

    A serial run has both a `Controller`, which records the run, and an `ItemRunner`, which runs its
    cases. Under xdist the controller's process has the first, and each worker has the second.

    Make it before any conftest.py loads, as one may read a prompt or set a variable.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._watcher = InputWatcher()
        self._own_markers = list(config.getini("markers"))
        config.add_cleanup(self._watcher.stop)

    def install(self) -> None:
        config, register = self._config, self._config.pluginmanager.register
        is_worker = hasattr(config, "workerinput")
        try:
            self._flags, outputs = _read_command_line(config, is_worker=is_worker)
        except EvalsError as error:
            raise pytest.UsageError(str(error)) from None
        self._secrets = Secrets()
        self._collection = collection = Collection(config, self._flags, self._secrets)
        register(collection, "evals-collection")
        register(collection.scope, "evals-scope")
        register(collection.clashes, "evals-clashes")
        register(Masking(config, self._secrets), "evals-masking")
        if not only_looks(config):
            register(FreshFixtures(config), "evals-tries")
        register(ReporterLoad(config), "evals-reporter-load")
        if is_worker:
            self._install_worker()
        else:
            self._install_controller(outputs)

    def _install_worker(self) -> None:
        link = ControllerLink(self._config, self._collection)
        self._config.pluginmanager.register(link, "evals-link")
        self._collection.clashes.listener = link.notify
        link.item_runner = self._install_item_runner(link)
        variables = self._config.workerinput[VARIABLES]  # type: ignore[attr-defined]
        self._watcher.report_to(
            lambda inputs: link.notify(InputsSeen(inputs)), self._flags.settings, variables
        )

    def _install_controller(self, outputs: Outputs) -> None:
        config, register = self._config, self._config.pluginmanager.register
        flags, secrets = self._flags, self._secrets
        recorder = RunRecorder(flags.settings, secrets, self._watcher)
        controller = Controller(config, flags, outputs, secrets, self._collection, recorder)
        register(controller, "evals-controller")
        self._collection.clashes.listener = controller.notify
        register(Terminal(config, controller), "evals-terminal")
        # A run is spared the imports of xdist's schedulers and of XML unless it needs them.
        if _is_distributed(config):
            from pytest_evals.session.workers import Workers

            workers = Workers(config, controller, self._watcher.variables)
            register(workers, "evals-workers")
            recorder.on_stop = workers.stop
        else:
            recorder.on_stop = self._install_item_runner(controller).stop
        if outputs.junit:
            from pytest_evals.session.junit import Junit

            register(Junit(outputs.junit, controller, secrets), "evals-junit")

    def _install_item_runner(self, coordinator: Coordinator) -> ItemRunner:
        config = self._config
        lookahead = Lookahead(config, self._own_markers, overlap=self._flags.settings.overlap)
        item_runner = ItemRunner(config, coordinator, lookahead, self._secrets)
        self._collection.item_runner = item_runner
        config.pluginmanager.register(item_runner, "evals-item-runner")
        return item_runner


def _read_command_line(config: pytest.Config, *, is_worker: bool) -> tuple[Flags, Outputs]:
    # This comes before any file is removed, because whether one exists is what misleads pytest.
    root = intended_root(config)
    outputs = Outputs(config)
    try:
        return read_flags(config, root), outputs
    except EvalsError:
        if not (is_worker or only_looks(config)):
            outputs.clear_earlier_runs()
        raise


def _is_distributed(config: pytest.Config) -> bool:
    return (
        config.getoption("dist", "no") != "no"
        and bool(config.getoption("tx", None))
        and not config.getoption("collectonly")
    )
