"""What passes between the process that records a run and the processes that run its cases.

In a serial run they are one process, and call each other. Under xdist these types cross a channel.
"""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeAlias

import pytest
from msgspec import Struct

from pytest_evals.engine.events import Event, Stopped
from pytest_evals.engine.limits import Share
from pytest_evals.engine.recorder import Selection
from pytest_evals.engine.reuse import EarlierWork
from pytest_evals.store.records import Scope

# Our keys in xdist's workerinput.
CHANNEL, VARIABLES = "evals_channel", "evals_variables"


class Listing(Struct):
    """An eval's selection, with each case's node id and position."""

    selection: Selection
    node_ids: list[str]
    positions: list[int]


class Manifest(Struct, tag=True):
    """What collection found. xdist's controller collects nothing, so a worker tells it."""

    listings: list[Listing]
    #: How many Eval classes were seen, selected or not.
    found: int
    scope: Scope
    partial: bool
    chosen_by_outcome: bool
    #: From the rootdir, each conftest.py that implements one of our hooks.
    conftests: list[str]


class Note(Struct, tag=True):
    """A line for the summary."""

    text: str


class Assignment(Struct):
    """A process's part in the run."""

    share: Share = Share()
    #: Whether the items in its queue are certain to stay its own, so that it may run them ahead.
    keeps_its_items: bool = True


class AskAssignment(Struct, tag=True):
    """The reply is an `Assignment`."""


class AskEarlierWork(Struct, tag=True):
    """The reply is a list with an `EarlierWork` for each of these evals."""

    evals: list[str]
    may_reorder: bool


class AskToRun(Struct, tag=True):
    """The reply comes when the worker may run this exclusive eval or, for None, all the rest."""

    exclusive_eval: str | None


class Reply(Struct, tag=True):
    json: str


class WorkerCrashed(Struct, tag=True):
    """Its cases are being dealt out again, so what was known of them is out of date."""


Notice: TypeAlias = Event | Note
ToController: TypeAlias = Notice | Manifest | AskAssignment | AskEarlierWork | AskToRun
ToWorker: TypeAlias = Stopped | Reply | WorkerCrashed


class Coordinator(Protocol):
    """The recording side, as a process that runs cases sees it."""

    #: If set, call this on the main thread whenever cases have finished during a wait.
    on_result: Callable[[], None] | None

    def notify(self, notice: Notice) -> None: ...

    def assignment(self) -> Assignment: ...

    def earlier_work(self, question: AskEarlierWork) -> list[EarlierWork]: ...

    def upcoming(self, item: pytest.Item) -> Iterator[pytest.Item]:
        """The items that this process will run after this one, in order."""
