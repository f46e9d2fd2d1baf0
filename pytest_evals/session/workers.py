"""The controller's side of xdist: hearing from workers, scheduling them, surviving crashes."""

import os
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import pytest
from xdist.scheduler import (
    LoadFileScheduling,
    LoadGroupScheduling,
    LoadScheduling,
    LoadScopeScheduling,
)
from xdist.workermanage import WorkerController

from pytest_evals.engine.events import CaseFinished, CaseStarted, Stopped
from pytest_evals.engine.limits import Share
from pytest_evals.session.controller import Controller
from pytest_evals.session.crashes import Crashes
from pytest_evals.session.exclusive import ExclusiveEvals
from pytest_evals.session.messages import (
    CHANNEL,
    VARIABLES,
    AskAssignment,
    AskEarlierWork,
    AskToRun,
    Assignment,
    Manifest,
    Reply,
    ToController,
    ToWorker,
    WorkerCrashed,
)
from pytest_evals.session.xdist_internals import (
    call_on_main_thread,
    deal_concurrent_cases,
    deal_ungrouped_cases,
    serialise_sends,
)

_decode = msgspec.json.Decoder(ToController).decode


class WorkerLink:
    """The controller's end of one worker's channel.

    Attributes:
        index: Which share of the limits the worker has. One that replaces it takes that over.
        in_flight: The cases that it has started and not finished, by eval key and id.
        manifest: What it collected, until that has been checked.
    """

    manifest: Manifest | None = None

    def __init__(self, node: WorkerController, index: int) -> None:
        self.channel = node.gateway.newchannel()
        self.index = index
        self.in_flight: set[tuple[str, str]] = set()

    def send(self, message: ToWorker) -> None:
        with suppress(OSError):  # xdist reports a worker's death.
            self.channel.send(msgspec.json.encode(message))

    def reply(self, answer: object) -> None:
        self.send(Reply(msgspec.json.encode(answer).decode()))


class Workers:
    """Stands between the `Controller` and xdist's workers.

    Each worker's events are passed to the controller on that worker's receiving thread, so they are
    stored as they come. An order to stop goes to all workers, also to those that start later.
    """

    def __init__(
        self, config: pytest.Config, controller: Controller, variables: dict[str, str]
    ) -> None:
        if config.getoption("dist") == "each":
            raise pytest.UsageError("--dist each would pay for every case on every worker.")
        self._config = config
        self._controller = controller
        self._variables = variables
        self._crashes = Crashes(controller)
        self._links: dict[WorkerController, WorkerLink] = {}
        self._exclusive: ExclusiveEvals[WorkerLink] = ExclusiveEvals(lambda link: link.reply(True))
        self._worker_count = 1
        self._scheduler: object = None
        self._manifest: Manifest | None = None
        self._concurrent_node_ids: set[str] = set()
        self._orders: list[Stopped] = []
        controller.wake_main_thread = partial(call_on_main_thread, config)

    def pytest_configure_node(self, node: WorkerController) -> None:
        serialise_sends(node.gateway)
        self._worker_count = node.workerinput["workercount"]
        taken = {link.index for link in self._links.values()}
        link = self._links[node] = WorkerLink(node, min(set(range(len(taken) + 1)) - taken))
        link.channel.setcallback(partial(self._receive, link))
        node.workerinput.update({CHANNEL: link.channel, VARIABLES: self._variables})

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_make_scheduler(self) -> Generator[None, object, object]:
        self._scheduler = yield
        if type(self._scheduler) is LoadScheduling:
            deal_concurrent_cases(self._scheduler, self._concurrent_node_ids)
        elif type(self._scheduler) is LoadGroupScheduling:
            deal_ungrouped_cases(self._scheduler, self._concurrent_node_ids)
        return self._scheduler

    def pytest_xdist_node_collection_finished(self, node: WorkerController) -> None:
        link = self._links[node]
        manifest, link.manifest = link.manifest, None
        if manifest is None:
            raise pytest.UsageError(
                f"Worker {node.gateway.id} has no pytest-evals. Install it there."
            )
        for order in self._orders:
            link.send(order)
        if self._manifest is not None:
            _check_same_cases(self._manifest, manifest)
            return
        self._manifest = self._crashes.manifest = manifest
        for name in manifest.conftests:
            _load_conftest(self._config, name)
        self._controller.begin(manifest)
        for listing in manifest.listings:
            if listing.selection.result.concurrency > self._worker_count:
                self._concurrent_node_ids.update(listing.node_ids)

    def _receive(self, link: WorkerLink, data: bytes) -> None:
        message = _decode(data)
        match message:
            case Manifest():
                link.manifest = message
            case AskAssignment():
                link.reply(self._assignment(link))
            case AskEarlierWork():
                earlier_work = self._controller.earlier_work(message)
                for key, earlier in zip(message.evals, earlier_work, strict=True):
                    self._crashes.add_to(earlier, key)
                link.reply(earlier_work)
            case AskToRun():
                self._exclusive.ask(link, message.exclusive_eval)
            case Stopped():
                self._controller.recorder.stop(message)
            case _:
                if isinstance(message, CaseStarted):
                    link.in_flight.add((message.eval, message.id))
                elif isinstance(message, CaseFinished):
                    link.in_flight.discard((message.result.eval, message.result.id))
                self._controller.notify(message)

    def _assignment(self, link: WorkerLink) -> Assignment:
        kind = type(self._scheduler)
        is_only_eval = self._manifest and len(self._manifest.listings) == 1
        if is_only_eval and kind in (LoadFileScheduling, LoadScopeScheduling):
            # The eval stays on one worker and no other has cases, so it gets the whole limits.
            return Assignment()
        never_moves_items = issubclass(kind, LoadScheduling | LoadScopeScheduling)
        return Assignment(Share(link.index, self._worker_count), never_moves_items)

    def stop(self, order: Stopped) -> None:
        if order not in self._orders:
            self._orders.append(order)
            self._broadcast(order)

    def _broadcast(self, message: ToWorker) -> None:
        for link in list(self._links.values()):
            link.send(message)

    def pytest_testnodedown(self, node: WorkerController, error: object) -> None:
        link = self._links.pop(node, None)
        if link is None:
            return
        self._exclusive.leave(link)
        if error and self._controller.has_run:
            if error == "keyboard-interrupt":
                raise KeyboardInterrupt
            self._crashes.blame(link.in_flight, node.gateway.id)
            self._broadcast(WorkerCrashed())

    @pytest.hookimpl(tryfirst=True)
    def pytest_handlecrashitem(
        self, crashitem: str, report: pytest.TestReport, sched: Any
    ) -> bool | None:
        if not self._crashes.should_run_again(crashitem, report):
            return None
        # Schedulers that lack this put the item back by themselves.
        with suppress(NotImplementedError):
            sched.mark_test_pending(crashitem)
        # xdist logs this report regardless, and a passed set-up shows nowhere.
        report.when, report.outcome, report.longrepr = "setup", "passed", None
        return True


def _load_conftest(config: pytest.Config, name: str) -> None:
    """The controller collects nothing, so it lacks a subfolder's conftest.py and its hooks."""
    path = Path(os.path.normpath(config.rootpath / name))
    if not path.is_file():
        raise pytest.UsageError(f"{name} has eval hooks, so the controller needs that file too.")
    config.pluginmanager._importconftest(
        path,
        config.getoption("importmode"),
        config.rootpath,
        consider_namespace_packages=config.getini("consider_namespace_packages"),
    )


def _check_same_cases(first: Manifest, other: Manifest) -> None:
    theirs = {listing.selection.result.key: listing.node_ids for listing in other.listings}
    for listing in first.listings:
        result = listing.selection.result
        if theirs.get(result.key) != listing.node_ids:
            raise pytest.UsageError(
                f"{result.label}: workers collected different cases, or in a different order. Each "
                "worker reads the dataset for itself, so seed any shuffle or sample in it, as in "
                "random.Random(0).shuffle(rows), and sort what comes from a set. If an input "
                "holds a time or a random value, set Meta.case_id_field."
            )
