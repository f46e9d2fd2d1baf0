"""What passes between the process that records a run and those that run its cases.

In a serial run they are one process and call each other; under xdist the calls cross a channel.
"""

from collections.abc import Iterator
from typing import Protocol

import msgspec
import pytest

from pytest_evals.engine.recorder import Selection
from pytest_evals.engine.reuse import Briefing
from pytest_evals.engine.sweep import Sink
from pytest_evals.store.records import Scope

# The key of our channel in xdist's workerinput.
CHANNEL = "evals_channel"


class Listing(msgspec.Struct):
    """An eval's selection, with each case's node id and position."""

    selection: Selection
    node_ids: list[str]
    positions: list[int]


class Manifest(msgspec.Struct):
    """What collection found. xdist's controller collects nothing, so it is told."""

    listings: list[Listing]
    # Eval classes seen, selected or not.
    found: int
    scope: Scope
    partial: bool
    chosen_by_outcome: bool
    # From the rootdir, each conftest.py that implements one of our hooks.
    conftests: list[str]


class Share(msgspec.Struct):
    """A process's part of the concurrency and rate limits."""

    index: int = 0
    of: int = 1
    # Items in its queue are certain to stay its own, so it may run them ahead.
    owns_queue: bool = True


class Home(Sink, Protocol):
    """The recording side."""

    def share(self) -> Share: ...
    def briefing(self, key: str, *, ordered: bool) -> Briefing: ...
    def upcoming(self, item: pytest.Item) -> Iterator[pytest.Item]:
        """The items that this process will run after this one, in order."""

    def note(self, text: str) -> None: ...
    def idled(self, key: str, seconds: float) -> None: ...
    def tell_others(self, order: str, *arguments: str) -> None:
        """Call that method of every other process's runner."""


class Crew(Protocol):
    """The running side."""

    def stop(self, reason: str) -> None:
        """Start nothing new, and end the session once the calls in flight are back."""

    def halt(self) -> None:
        """Give up at once."""
