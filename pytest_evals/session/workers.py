"""The controller's side of xdist: hearing from workers, scheduling them, surviving crashes."""

import os
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import pytest
from xdist.scheduler import LoadFileScheduling, LoadScheduling, LoadScopeScheduling

from pytest_evals.session.controller import Controller
from pytest_evals.session.crashes import Crashes
from pytest_evals.session.protocol import CHANNEL, Manifest, Share
from pytest_evals.session.xdist_internals import deal_concurrent_evals, serialise_sends
from pytest_evals.store.records import CaseResult, Inputs

_decode_result = msgspec.json.Decoder(CaseResult).decode


class Peer:
    """One worker."""

    manifest: Manifest | None = None

    def __init__(self, channel: Any, index: int) -> None:
        self.channel = channel
        self.index = index
        self.in_flight: set[tuple[str, str]] = set()

    def send(self, *message: object) -> None:
        with suppress(OSError):  # xdist reports a worker's death.
            self.channel.send(message)


class Workers:
    def __init__(self, config: pytest.Config, controller: Controller) -> None:
        if config.getoption("dist") == "each":
            raise pytest.UsageError("--dist each would pay for every case on every worker.")
        self._config = config
        self._controller = controller
        self._crashes = Crashes(controller)
        self._peers: dict[Any, Peer] = {}
        self._count = 1
        self._scheduler: Any = None
        self._manifest: Manifest | None = None
        self._eval_of_concurrent: dict[str, str] = {}
        # Orders that a worker started later must hear too.
        self._standing: list[tuple[str, ...]] = []

    def pytest_configure_node(self, node: Any) -> None:
        serialise_sends(node.gateway)
        self._count = node.workerinput["workercount"]
        taken = {peer.index for peer in self._peers.values()}
        index = min(set(range(len(taken) + 1)) - taken)
        peer = self._peers[node] = Peer(node.gateway.newchannel(), index)
        peer.channel.setcallback(lambda message: self._receive(peer, *message))
        node.workerinput[CHANNEL] = peer.channel
        node.workerinput["evals_variables"] = self._controller.watcher.variables

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_make_scheduler(self) -> Generator[None, Any, Any]:
        self._scheduler = yield
        if type(self._scheduler) is LoadScheduling:
            deal_concurrent_evals(self._scheduler, self._eval_of_concurrent)
        return self._scheduler

    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        peer = self._peers[node]
        manifest, peer.manifest = peer.manifest, None
        if manifest is None:
            raise pytest.UsageError(
                f"Worker {node.gateway.id} has no pytest-evals. Install it there."
            )
        for order in self._standing:
            peer.send(*order)
        if self._manifest is not None:
            _check_same_cases(self._manifest, manifest)
            return
        self._manifest = self._crashes.manifest = manifest
        for name in manifest.conftests:
            _load_conftest(self._config, name)
        self._controller.begin(manifest)
        for listing in manifest.listings:
            result = listing.selection.result
            if result.concurrency > self._count:
                self._eval_of_concurrent.update(dict.fromkeys(listing.node_ids, result.key))

    def _receive(self, peer: Peer, kind: str, *arguments: Any) -> None:
        """Runs on that worker's receiving thread, so results are stored as they come."""
        controller = self._controller
        if kind == "started":
            peer.in_flight.add(arguments)
            controller.started(*arguments)
        elif kind == "finished":
            result = _decode_result(*arguments)
            peer.in_flight.discard((result.eval, result.id))
            controller.finished(result)
        elif kind == "spare":
            controller.spare(_decode_result(*arguments))
        elif kind == "saw":
            controller.saw(msgspec.json.decode(*arguments, type=Inputs))
        elif kind == "manifest":
            peer.manifest = msgspec.json.decode(*arguments, type=Manifest)
        elif kind == "share":
            peer.send("reply", msgspec.json.encode(self._share(peer)))
        elif kind == "briefing":
            briefing = controller.briefing(arguments[0], ordered=arguments[1])
            self._crashes.add_to(briefing, arguments[0])
            peer.send("reply", msgspec.json.encode(briefing))
        elif kind == "tell_others":
            self._order(*arguments)
        else:
            getattr(controller, kind)(*arguments)

    def _share(self, peer: Peer) -> Share:
        kind = type(self._scheduler)
        is_only_eval = self._manifest and len(self._manifest.listings) == 1
        if is_only_eval and kind in (LoadFileScheduling, LoadScopeScheduling):
            return Share()  # It stays on one worker, and no other is busy with cases.
        never_moves_items = issubclass(kind, LoadScheduling | LoadScopeScheduling)
        return Share(peer.index, self._count, owns_queue=never_moves_items)

    def _order(self, *order: str) -> None:
        if order not in self._standing:
            self._standing.append(order)
            self._broadcast(*order)

    def _broadcast(self, *order: str) -> None:
        for peer in list(self._peers.values()):
            peer.send(*order)

    def stop(self, reason: str) -> None:
        self._order("stop", reason)

    def halt(self) -> None:
        self._order("halt")

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        peer = self._peers.pop(node, None)
        if peer and error and self._controller.has_run:
            if error == "keyboard-interrupt":
                raise KeyboardInterrupt
            self._crashes.blame(peer.in_flight, node.gateway.id)
            self._broadcast("forget_briefings")

    @pytest.hookimpl(tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any, sched: Any) -> bool | None:
        if not self._crashes.deserves_another_turn(crashitem, report):
            return None
        # Schedulers that lack this put the item back by themselves.
        with suppress(NotImplementedError):
            sched.mark_test_pending(crashitem)
        # xdist logs this report regardless; a passed set-up shows nowhere.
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
