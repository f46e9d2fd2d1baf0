"""What a run tells its listeners: the journal, progress, hooks, stop policies and other workers.

Events are tagged Structs, so they cross xdist's channel as JSON and arrive as the same type.
Listeners tell them apart by `type(event) is`, as `isinstance` is six times as slow on a Struct.
"""

from collections.abc import Callable
from typing import Literal, TypeAlias

from msgspec import Struct

from pytest_evals.store.records import CaseResult, Inputs, Stage


class CaseStarted(Struct, tag=True, gc=False):
    """The first trial of a case has begun."""

    eval: str
    id: str


class OutputReady(Struct, tag=True, gc=False):
    """A trial has an output, and perhaps some scores, but no verdict yet.

    The record is errored in its scorers, which is what the trial is if the run ends here.
    """

    record: CaseResult


class TrialFinished(Struct, tag=True, gc=False):
    """A trial has finished, and its case has others to come."""

    record: CaseResult


class CaseFinished(Struct, tag=True, gc=False, omit_defaults=True):
    result: CaseResult
    #: For a case that ran on the main thread, the time in which the process was not computing.
    idle_seconds: float = 0.0


class CallRefused(Struct, tag=True):
    """A provider did not serve a call of a target or a judge."""

    eval: str
    id: str
    stage: Stage
    #: If not, the failure is one that may pass, such as a rate limit.
    is_key_or_quota: bool
    #: Seconds until the call is tried again; 0 if it is not.
    wait: float


class Stopped(Struct, tag=True, frozen=True):
    """An order to do less. Whoever gives it, every process of the run obeys it.

    `what` is one of:

    - "running ahead": a case starts only when it is waited for;
    - "new trials": none starts, and those in flight get some time to finish;
    - "everything": the trials in flight are given up too.
    """

    what: Literal["running ahead", "new trials", "everything"]
    #: The key of the one eval that the order is for. None stands for all.
    eval: str | None = None
    #: What went wrong, if the run is to fail for it.
    problem: str | None = None


class KeptApart(Struct, tag=True, frozen=True):
    """These evals ran together, and the next would have joined them under `--eval-overlap`."""

    evals: tuple[str, ...]


class InputsSeen(Struct, tag=True):
    """Users' code has imported or opened these files, on which a resume then depends."""

    inputs: Inputs


class ModuleClash(Struct, tag=True):
    """Two modules turned out to share a name, which fails the run."""

    text: str


Event: TypeAlias = (
    CaseStarted
    | OutputReady
    | TrialFinished
    | CaseFinished
    | CallRefused
    | Stopped
    | KeptApart
    | InputsSeen
    | ModuleClash
)
# A listener may be called from any thread.
Listener: TypeAlias = Callable[[Event], None]
