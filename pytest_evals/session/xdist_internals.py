"""Everything private to xdist and execnet that we rely on. Tests fail here when they change."""

import threading
from collections.abc import Callable, Container, Sequence
from itertools import cycle, takewhile
from typing import Any

import pytest


def queued_indices(config: pytest.Config) -> list[int]:
    """On a worker: the positions in `session.items` that it will run after the current item."""
    for plugin in config.pluginmanager.get_plugins():
        # Its module is run from source, so the class cannot be imported and compared.
        if type(plugin).__name__ == "WorkerInteractor":
            interactor: Any = plugin
            with interactor.torun.lock() as queue:
                entries = [interactor.nextitem_index, *queue]
            return list(takewhile(lambda entry: isinstance(entry, int), entries))
    return []


def serialise_sends(gateway: Any) -> None:
    """Two threads sending large messages over one socket would interleave their bytes."""
    lock, send = threading.RLock(), gateway._send

    def send_alone(*args: Any, **kwargs: Any) -> None:
        with lock:
            send(*args, **kwargs)

    gateway._send = send_alone


def call_on_main_thread(config: pytest.Config, callback: Callable[[], None]) -> None:
    """On the controller: have xdist's loop make this call, as it does for a worker's event."""
    session = config.pluginmanager.get_plugin("dsession")
    assert session is not None
    session.worker_evals_call = lambda callback: callback()
    session.queue.put(("evals_call", {"callback": callback}))


def deal_concurrent_cases(scheduler: Any, node_ids: Container[str]) -> None:
    """Make a LoadScheduling deal out a whole stretch of concurrent cases when it reaches the first.

    By itself it keeps workers' queues short, and a worker can only run ahead on its own queue.
    """
    send_tests = scheduler._send_tests

    def is_concurrent(index: int) -> bool:
        return scheduler.collection[index] in node_ids

    def deal(first: Any, stretch: Sequence[int]) -> int:
        """Return how many cases the first node got."""
        others = [
            node
            for node in scheduler.nodes
            if node is not first and node in scheduler.node2collection and not node.shutting_down
        ]
        nodes = [first, *others]
        for offset, node in enumerate(nodes):
            if indices := list(stretch[offset :: len(nodes)]):
                scheduler.node2pending[node].extend(indices)
                node.send_runtest_some(indices)
        return len(stretch[:: len(nodes)])

    def send_or_deal(node: Any, count: int) -> None:
        pending = scheduler.pending
        while count > 0 and pending:
            if stretch := list(takewhile(is_concurrent, pending)):
                del pending[: len(stretch)]
                count -= deal(node, stretch)
            else:
                ordinary = list(takewhile(lambda index: not is_concurrent(index), pending[:count]))
                send_tests(node, len(ordinary))
                count -= len(ordinary)

    scheduler._send_tests = send_or_deal


def deal_ungrouped_cases(scheduler: Any, node_ids: Container[str]) -> None:
    """Do the same for a LoadGroupScheduling, to which an ungrouped item is a unit of work."""
    reschedule = scheduler._reschedule

    def deal_and_reschedule(node: Any) -> None:
        ready = [one for one in scheduler.registered_collections if one in scheduler.assigned_work]
        for taker in cycle(one for one in ready if not one.shutting_down):
            if next(iter(scheduler.workqueue), None) not in node_ids:
                break
            scheduler._assign_work_unit(taker)
        reschedule(node)

    scheduler._reschedule = deal_and_reschedule
