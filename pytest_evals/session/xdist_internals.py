"""Everything private to xdist and execnet that we rely on. Tests fail here when they change."""

import threading
from collections.abc import Sequence
from itertools import takewhile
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

    def send_in_turn(*args: Any, **kwargs: Any) -> None:
        with lock:
            send(*args, **kwargs)

    gateway._send = send_in_turn


def deal_concurrent_evals(scheduler: Any, eval_of: dict[str, str]) -> None:
    """Make a LoadScheduling deal out all of an eval's cases at once when it reaches the first.

    It keeps workers' queues short, and a worker can only run ahead on what is in its queue.
    `eval_of` holds the key of each concurrent case's eval, by node id.
    """
    send_tests = scheduler._send_tests

    def key_at(index: int) -> str | None:
        return eval_of.get(scheduler.collection[index])

    def deal(first: Any, block: Sequence[int]) -> int:
        others = [
            node
            for node in scheduler.nodes
            if node is not first and node in scheduler.node2collection and not node.shutting_down
        ]
        nodes = [first, *others]
        for turn, node in enumerate(nodes):
            if hand := list(block[turn :: len(nodes)]):
                scheduler.node2pending[node].extend(hand)
                node.send_runtest_some(hand)
        return len(block[:: len(nodes)])

    def send_or_deal(node: Any, count: int) -> None:
        pending = scheduler.pending
        while count > 0 and pending:
            if key := key_at(pending[0]):
                block = list(takewhile(lambda index: key_at(index) == key, pending))
                del pending[: len(block)]
                count -= deal(node, block)
            else:
                ordinary = list(takewhile(lambda index: not key_at(index), pending[:count]))
                send_tests(node, len(ordinary))
                count -= len(ordinary)

    scheduler._send_tests = send_or_deal
